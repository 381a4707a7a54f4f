"""Time the first index, and queries on a current one, start-up included.

    python3 scripts/run.py python benchmarks/search.py HOME WORK [--semantic]

HOME comes from `make_home.py create HOME --mb 2500`. WORK is a new folder for the index, and for the
model unless HF_HOME names another.
"""

import json
import os
import re
import statistics
import sys
from collections import Counter
from pathlib import Path

from measure import Program, size_mb, warm_page_cache

RUNS = 5


def main(home: Path, work: Path, options: list[str]) -> None:
    for_download = {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    chatbak = Program("chatbak", home, work, **for_download)
    warm_page_cache(home)
    first = chatbak.run("search", "fix", "--json", "--limit", "1", *options)
    print(
        f"first index: {first.seconds:.0f} s, {first.cpu_seconds:.0f} s of CPU, {first.peak_mb:.0f} MB peak"
    )
    print(f"cache: {size_mb(chatbak.folder):.0f} MB")
    rare = json.loads(first.output)["hits"][0]["title"].split()[1]
    hits = json.loads(chatbak.run("search", "done", "--json", "--limit", "200").output)["hits"]
    counts = Counter(word for hit in hits for word in re.findall("[a-z]{4,}", hit["snippet"]))
    question = f"what was done next to fix the {' '.join(word for word, _ in counts.most_common(5))}?"
    for query in (rare, f"{rare[:5]}{rare[6:]}", f'"fix {rare}"', "fix", "done", question):
        runs = [chatbak.run("search", query, *options) for _ in range(RUNS)]
        wall = statistics.median(run.seconds for run in runs)
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(f"{query}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:3]), sys.argv[3:])
