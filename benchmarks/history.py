"""Measure `status`, `lost` and `diff` with 30 snapshots and with 3,000, and `doctor` with none.

Taking 3,000 snapshots would last hours. So all but the first are written directly, each with a pack of its
own, in which ten chats have another title. Every thirtieth also has a chat that the next one lacks.
"""

import argparse
import random
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measure import SETTLE_SECONDS, Program, make_home, warm_page_cache

from backup_tool.engine.views.catalogue import to_line
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system import jsontext
from backup_tool.system.disks import Reserve

COMMANDS = (["status"], ["lost"], ["diff"])
RUNS = 5


def add_snapshots(repo: Path, caches: Path, total: int) -> None:
    with Repository.open(repo, caches, Access.WRITE) as repository:
        first, tables = repository.manifests[0], SnapshotTables(repository)
        chats = {tool: found for tool in first.tools if (found := tables.chats(first, tool))}
        lines = {tool: [jsontext.dumps(to_line(chat)) + b"\n" for chat in own] for tool, own in chats.items()}
        with repository.writer(Reserve(0)) as writer:
            for sequence in range(len(repository.manifests) + 1, total + 1):
                chance = random.Random(sequence)
                tool = chance.choice(list(chats))
                for place in chance.choices(range(len(chats[tool])), k=10):
                    chat = replace(chats[tool][place], title=f"Title {sequence}")
                    lines[tool][place] = jsontext.dumps(to_line(chat)) + b"\n"
                passing = [replace(chat, id=f"gone-{sequence}")] if sequence % 30 == 15 else []
                table = b"".join([*lines[tool], *(jsontext.dumps(to_line(each)) + b"\n" for each in passing)])
                last = repository.manifests[-1]
                tools = {
                    name: record if record.chats == first.tools[name].chats else first.tools[name]
                    for name, record in last.tools.items()
                }
                count = len(lines[tool]) + len(passing)
                tools[tool] = replace(first.tools[tool], catalogue=writer.store_table(table), chats=count)
                writer.publish()
                repository.commit(replace(last, id=new_id(), sequence=sequence, tools=tools))


def measure(chatbak: Program) -> list[float]:
    """Print the time of each command, and return their medians."""
    medians = []
    for command in COMMANDS:
        first, *later = (chatbak.run(*command) for _ in range(1 + RUNS))
        medians.append(statistics.median(run.seconds for run in later))
        cpu = statistics.median(run.cpu_seconds for run in later)
        print(f"  {command[0]}: {medians[-1]:.2f} s, {cpu:.2f} CPU s; the first time {first}", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=2500, help="the size of Cursor's database")
    parser.add_argument("--home", type=Path, help="a home that make_home.py has made; it is only read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="chatbak-benchmark-") as folder:
        if not (home := options.home):
            make_home("create", home := Path(folder, "home"), "--mb", options.mb)
            time.sleep(SETTLE_SECONDS)
        chatbak = Program("chatbak", home, Path(folder))
        warm_page_cache(home)
        print("`doctor` with no snapshot:", chatbak.run("doctor"))
        chatbak.run("snapshot", "-q")
        times = []
        for total in (30, 3000):
            add_snapshots(chatbak.repo, Path(folder, "cache"), total)
            print(f"{total} snapshots")
            times.append(measure(chatbak))
        print("Ratios:", ", ".join(f"{many / few:.2f}" for few, many in zip(*times, strict=True)))


if __name__ == "__main__":
    main()
