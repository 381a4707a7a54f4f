"""Time the first index, and queries on a current one, start-up included.

    python3 scripts/run.py python benchmarks/search.py HOME WORK

HOME comes from `make_home.py create HOME --mb 2500`. WORK is a new folder for the index.
"""

import json
import statistics
import sys
from pathlib import Path

from measure import Program, size_mb, warm_page_cache

RUNS = 5


def main(home: Path, work: Path) -> None:
    chatbak = Program("chatbak", home, work)
    warm_page_cache(home)
    first = chatbak.run("search", "fix", "--json", "--limit", "1")
    print(
        f"first index: {first.seconds:.0f} s, {first.cpu_seconds:.0f} s of CPU, {first.peak_mb:.0f} MB peak"
    )
    print(f"cache: {size_mb(chatbak.folder):.0f} MB")
    rare = json.loads(first.output)["hits"][0]["title"].split()[1]
    for query in (rare, f'"fix {rare}"', "fix", "done"):
        runs = [chatbak.run("search", query) for _ in range(RUNS)]
        wall = statistics.median(run.seconds for run in runs)
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(f"{query}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
