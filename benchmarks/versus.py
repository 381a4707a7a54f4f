"""Measure chatbak beside restic and borg, which must be on the PATH, and print a table.

It makes a synthetic home in a temporary folder, which needs about four times --mb of space. The peers copy
the closed database as a plain file, which is their fastest way.
"""

import argparse
import json
import shutil
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from measure import SETTLE_SECONDS, Figures, Program, make_home, warm_page_cache

STORES = (".config", ".cursor", ".claude", ".codex")
DATABASE = ".config/Cursor/User/globalStorage/state.vscdb"
SET_UP = {"chatbak": ["--version"], "restic": ["init"], "borg": ["init", "--encryption", "none"]}


def snapshot(program: Program, number: int) -> Figures:
    warm_page_cache(program.home)
    arguments = {
        "chatbak": ["snapshot", "--quiet"],
        "restic": ["backup", "--quiet", *STORES],
        "borg": ["create", "--compression", "zstd,3", f"::{number}", *STORES],
    }
    return program.run(*arguments[program.name])


def restore(program: Program, number: int) -> Figures:
    (out := program.folder / "out").mkdir()
    warm_page_cache(program.repo)
    arguments = {
        "chatbak": ["restore", "latest", "--to", ".", "--quiet"],
        "restic": ["restore", "latest", "--target", ".", "--quiet"],
        "borg": ["extract", f"::{number}"],
    }
    figures = program.run(*arguments[program.name], cwd=out)
    shutil.rmtree(out)
    return figures


def compare(programs: list[Program], days: int) -> None:
    steps: defaultdict[str, defaultdict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    rounds = ["First snapshot", *["Nightly", "Nothing changed"] * days]
    for number, step in enumerate(rounds):
        if step == "Nightly":
            make_home("day", programs[0].home)
        time.sleep(SETTLE_SECONDS)
        for program in programs:
            steps[step][program.name].append(snapshot(program, number))
    for program in programs:
        steps["Full restore"][program.name].append(restore(program, len(rounds) - 1))

    print("| Step |", " | ".join(program.name for program in programs), "| Ratio to the better peer |")
    print("|---" * (len(programs) + 2) + "|")
    for step, results in steps.items():
        for field, unit in (
            ("seconds", "s"),
            ("cpu_seconds", "CPU s"),
            ("stored_mb", "MB stored"),
            ("peak_mb", "MB peak"),
        ):
            ours, *theirs = (statistics.median(getattr(f, field) for f in runs) for runs in results.values())
            if ours >= 0.1:
                ratio = f"{ours / min(theirs):.3f}" if theirs else ""
                print(f"| {step}, {unit} |", " | ".join(f"{n:.2f}" for n in (ours, *theirs)), f"| {ratio} |")
    restore_after_a_wipe(programs[0], steps["Full restore"]["chatbak"][0])


def rescue_one_chat(chatbak: Program) -> None:
    chats = json.loads(chatbak.run("chats", "--tool", "cursor", "--sort", "messages", "--json").output)[
        "chats"
    ]
    print("\n`--help`:", chatbak.run("--help"))
    print("`diff` of two snapshots:", chatbak.run("diff", "latest~2", "latest"))
    for name, chat in (("median", chats[len(chats) // 2]), ("longest", chats[0])):
        with closing(sqlite3.connect(chatbak.home / DATABASE)) as database, database:
            database.execute("DELETE FROM cursorDiskKV WHERE key GLOB ?", [f"bubbleId:{chat['id']}:*"])
            database.execute("DELETE FROM cursorDiskKV WHERE key = ?", [f"composerData:{chat['id']}"])
        print("`lost`:", chatbak.run("lost"))
        print(
            f"Restoring the {name} Cursor chat, of {chat['messages']} messages:",
            chatbak.run("restore", "-qy"),
        )
    print("`verify --deep`:", chatbak.run("verify", "--deep", "--quiet"))


def restore_after_a_wipe(chatbak: Program, unpacking: Figures) -> None:
    """Print a row of the table. The peers have no such command, so it is compared with `restore --to`."""
    for folder in STORES:
        shutil.rmtree(chatbak.home / folder)
    warm_page_cache(chatbak.repo)
    figures = chatbak.run("restore", "-qy")
    chatbak.run("snapshot", "-q")  # for the measurements that follow
    ratio = figures.seconds / unpacking.seconds
    print(f"| Plain restore into a wiped home | {figures} | {ratio:.2f} times the full restore |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=2500, help="the size of Cursor's database")
    parser.add_argument("--seed", type=int, default=1, help="another one gives another home")
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["restic", "borg"], choices=["restic", "borg"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="chatbak-benchmark-") as folder:
        home = Path(folder, "home")
        make_home("create", home, "--mb", options.mb, "--seed", options.seed)
        programs = [Program(name, home, Path(folder)) for name in ("chatbak", *options.peers)]
        for program in programs:
            program.run(*SET_UP[program.name])
        compare(programs, options.days)
        rescue_one_chat(programs[0])


if __name__ == "__main__":
    main()
