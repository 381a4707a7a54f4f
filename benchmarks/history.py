"""Measure `status`, `lost` and `diff` with 30 snapshots and with 3,000, and `doctor` with none.

Taking 3,000 snapshots would last hours. So all but the first are written directly, each with a pack of its
own, in which ten chats have another title. Every thirtieth also has a chat that the next one lacks.
Last, a copy of that repository is changed in the ways that outdate the cache of good copies.
"""

import argparse
import json
import os
import random
import shutil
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

COMMANDS = ("status", "lost", "diff")
CODES = (0, 4)  # the second says that chats are lost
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


def with_snapshots(home: Path, work: Path, total: int, like: Program | None = None) -> Program:
    """Return a program whose repository has so many snapshots. It starts from those of `like`."""
    chatbak = Program("chatbak", home, work / str(total))
    if not chatbak.repo.exists():
        if like:
            shutil.copytree(like.repo, chatbak.repo, copy_function=os.link)
        else:
            chatbak.run("snapshot", "-q")
    add_snapshots(chatbak.repo, work / "cache", total)
    return chatbak


def compare(few: Program, many: Program, command: str) -> None:
    """Print a command's times. The two repositories take turns, so that other work slows both alike."""
    first, *later = ([each.run(command, codes=CODES) for each in (few, many)] for _ in range(1 + RUNS))
    with_few, with_many = (statistics.median(run.seconds for run in own) for own in zip(*later, strict=True))
    print(f"`{command}`: {with_few:.2f} s and {with_many:.2f} s, {with_many / with_few:.2f} times", end="; ")
    print(f"the first time {first[0].seconds:.2f} s and {first[1].seconds:.2f} s", flush=True)


def after_changes(many: Program, work: Path) -> None:
    """Print the time of the first `lost` after each kind of change to a copy of the repository."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        chatbak = Program("chatbak", many.home, Path(folder))
        shutil.copytree(many.repo, chatbak.repo, copy_function=os.link)
        shutil.copytree(many.folder / ".cache", chatbak.folder / ".cache")
        lost = json.loads(chatbak.run("lost", "--json", codes=CODES).output)["chats"]
        chatbak.run("dismiss", lost[0]["id"])
        print("`lost` after a dismissal:", chatbak.run("lost", codes=CODES), flush=True)
        with Repository.open(chatbak.repo, work / "cache", Access.EXCLUSIVE) as repository:
            # As prune does, this spares the only copies of chats.
            repository.remove_snapshots(repository.manifests[1::30])
        print(
            "`lost` after every thirtieth snapshot is removed:", chatbak.run("lost", codes=CODES), flush=True
        )
        chatbak.run(
            "config", "set", "ignore", lost[1]["project"]
        )  # `ignore` would count it in every snapshot
        print("`lost` after `ignore`:", chatbak.run("lost", codes=CODES), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=2500, help="the size of Cursor's database")
    parser.add_argument("--home", type=Path, help="a home that make_home.py has made; it is only read")
    parser.add_argument("--work", type=Path, help="a folder that keeps the repositories of that home")
    parser.add_argument("--only", choices=("doctor", "commands", "changes"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="chatbak-benchmark-") as folder:
        if not (home := options.home):
            make_home("create", home := Path(folder, "home"), "--mb", options.mb)
            time.sleep(SETTLE_SECONDS)
        if options.only in (None, "doctor"):
            warm_page_cache(home)
            print("`doctor` with no snapshot:", Program("chatbak", home, Path(folder)).run("doctor"))
        if options.only == "doctor":
            return
        work = options.work or Path(folder)
        few = with_snapshots(home, work, 30)
        many = with_snapshots(home, work, 3000, like=few)
        for command in COMMANDS if options.only != "changes" else ():
            compare(few, many, command)
        if options.only != "commands":
            after_changes(many, work)


if __name__ == "__main__":
    main()
