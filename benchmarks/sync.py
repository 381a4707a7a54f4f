#!/usr/bin/env python3
"""Measure a sync with nothing new, between two machines that have the same large home.

    sync.py WORK [--home HOME]

WORK/home is made unless it is there or another is named. It is only read: the second machine sees the same
folder, so there is never anything to merge. That machine has its own repository, and so its own snapshots.
"""

import argparse
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from measure import SETTLE_SECONDS, Program, make_home

from backup_tool import Chatbak
from backup_tool.system.machine import Machine

RUNS = 3
PASSPHRASE = "a passphrase for the benchmark"


def prepare(chatbak: Program, home: Path, work: Path) -> None:
    """Sync both machines once. The second starts from a copy of the repository, as if it had pulled."""
    destination, other = work / "destination", work / "other repository"
    print(f"first sync: {chatbak.run('sync', destination)}", flush=True)
    shutil.copytree(chatbak.repo, other)
    os.environ.clear()
    os.environ.update(chatbak.env)
    second = Chatbak(other, machine=replace(Machine.detect(home), id="another machine"))
    second.snapshot(if_open="live")
    second.push(destination, passphrase=PASSPHRASE)
    print(f"fetching the other machine's snapshot: {chatbak.run('sync')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--only-prepare", action="store_true", help="a later run then only measures")
    args = parser.parse_args()
    work = args.work.resolve()
    home = (args.home or work / "home").resolve()
    if not home.exists():
        make_home("create", home, "--mb", 2500)
        time.sleep(SETTLE_SECONDS)
    chatbak = Program("chatbak", home, work, CHATBAK_PASSPHRASE=PASSPHRASE)
    if not chatbak.repo.exists():
        prepare(chatbak, home, work)
    for _ in range(0 if args.only_prepare else RUNS):
        print(f"nothing new: {chatbak.run('sync')}")
        print(f"status: {chatbak.run('status')}")


if __name__ == "__main__":
    main()
