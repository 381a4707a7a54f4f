#!/usr/bin/env python3
"""Measure quick snapshots, while this process holds Cursor's database open and writes to it.

    quick.py turns WORK --mb 2500   nothing changed, and after each turn of a day
    quick.py month WORK --mb 250    thirty days, beside a repository with only nightly snapshots

WORK/home is made unless it is there. A turn's size is that of the rows and the ends of files that the app
wrote for it, compressed together.
"""

import argparse
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import make_home as homes
import zstandard
from measure import SETTLE_SECONDS, Program, make_home, size_mb

from backup_tool import Chatbak
from backup_tool.system.machine import Machine

TURNS_A_DAY = 96
SPARE_BYTES = 20_000


class Writer(homes.Home):
    """Adds one turn at a time, to old and new chats in the generator's proportions."""

    def __init__(self, path: Path) -> None:
        self.rows: dict[str, str | bytes] = {}
        super().__init__(path, seed=2)
        self.db.commit()
        # An earlier run may have used this home, and turns that it has stored would cost nothing.
        self.clock = self.db.execute("SELECT max(lastUpdatedAt) FROM composerHeaders").fetchone()[0] + 10**8
        self.rng.seed(self.clock)
        self._current: dict[str, homes.Chat] = {}

    def put(self, key: str, value: str | bytes) -> None:
        self.rows[key] = value
        super().put(key, value)

    def chat_in(self, tool: str) -> homes.Chat:
        if tool not in self._current or self.rng.random() < 0.2:
            old = [chat for chat in self.chats if chat.tool == tool]
            self._current[tool] = self.rng.choice(old) if self.rng.random() < 0.4 else self.new_chat(tool)
        return self._current[tool]

    def add_turn(self, chat: homes.Chat) -> None:
        getattr(self, chat.tool.replace("-", "_"))(chat, list(self.turn(chat)))

    def tools(self, turns: int) -> list[str]:
        shares = homes.SHARE_OF_CURSOR_SIZE
        return self.rng.choices(list(shares), list(shares.values()), k=turns)

    def work(self, turns: int) -> None:
        for tool in self.tools(turns):
            self.add_turn(self.chat_in(tool))

    def measured_turn(self, tool: str) -> int:
        """Add a turn, and return its compressed size."""
        chat = self.chat_in(tool)
        before, self.rows = dict(self._files_of(chat)), {}
        self.add_turn(chat)
        written = [key.encode() + (v.encode() if isinstance(v, str) else v) for key, v in self.rows.items()]
        for path, data in self._files_of(chat):
            written.append(data[len(os.path.commonprefix([data, before.get(path, b"")])) :])  # noqa: RUF071
        return len(zstandard.compress(b"".join(written), 3))

    def _files_of(self, chat: homes.Chat) -> Iterator[tuple[str, bytes]]:
        for folder, _, names in os.walk(self.path):
            paths = (f"{folder}/{name}" for name in names)
            yield from ((path, Path(path).read_bytes()) for path in paths if chat.id in path)


def measure_turns(chatbak: Program, writer: Writer) -> None:
    """Take a quick snapshot after each turn of a day, as the costs grow until the next full one."""

    def nothing_changed() -> None:
        time.sleep(SETTLE_SECONDS)
        print(f"once settled: {chatbak.run('snapshot', '--quick')}")
        print(f"nothing changed: {chatbak.run('snapshot', '--quick')}")

    time.sleep(SETTLE_SECONDS)
    print(f"full: {chatbak.run('snapshot', '--if-open', 'live')}")
    nothing_changed()
    times, shares = [], []
    for tool in writer.tools(TURNS_A_DAY):
        size, figures = writer.measured_turn(tool), chatbak.run("snapshot", "--quick")
        times.append(figures.cpu_seconds)
        shares.append(figures.stored_mb * 1e6 / (2 * size + SPARE_BYTES))
        print(f"{tool:12} turn of {size / 1000:5.1f} kB, {shares[-1]:4.0%} of its allowance: {figures}")
    nothing_changed()
    for name, values in (("CPU seconds", times), ("share of the allowance", shares)):
        over = sum(value > 1 for value in values)
        print(f"{name}: median {statistics.median(values):.2f}, most {max(values):.2f}, {over} over 1")


def measure_month(work: Path, writer: Writer, runs_a_day: int) -> None:
    """Call what the scheduler does, in this process and with a clock that ends about now."""
    programs = {name: Program("chatbak", writer.path, work / name) for name in ("nightly", "quick")}
    moment = first = datetime.now().astimezone().replace(hour=5, minute=0) - timedelta(days=29)
    machine = replace(Machine.detect(writer.path), clock=lambda: moment.timestamp())

    def open_api(name: str) -> Chatbak:
        os.environ.clear()
        os.environ.update(programs[name].env)
        return Chatbak(programs[name].repo, machine=machine)

    def run(name: str) -> None:
        result = open_api(name).run_unattended()
        if result.failure or result.alert:
            raise SystemExit(f"{name}, {moment}: {result.failure or result.alert}")

    for name in programs:
        open_api(name).configure("alert.desktop", "false")
        open_api(name).snapshot(if_open="live")
    for day in range(30):
        moment = first + timedelta(days=day)
        time.sleep(SETTLE_SECONDS)
        for name in programs:
            run(name)
        moment += timedelta(hours=4)
        runs = TURNS_A_DAY if day == 29 else runs_a_day
        for _ in range(runs if (29 - day) % 7 < 5 else 0):
            moment += timedelta(hours=8) / runs
            writer.work(TURNS_A_DAY // runs)
            run("quick")
        print(
            f"day {day + 1}:",
            *(f"{name} {size_mb(p.repo):.1f} MB" for name, p in programs.items()),
            flush=True,
        )
    for command in ("status", "lost"):
        times = [[program.run(command).cpu_seconds for program in programs.values()] for _ in range(7)]
        medians = map(statistics.median, zip(*times, strict=True))
        print(
            f"{command}:",
            *(f"{name} {median:.2f} CPU s" for name, median in zip(programs, medians, strict=True)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["turns", "month"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--mb", type=float, default=2500, help="size of Cursor's database")
    parser.add_argument(
        "--runs-a-day", type=int, default=TURNS_A_DAY, help="quick snapshots before the last day"
    )
    args = parser.parse_args()
    work = args.work.resolve()
    if not (work / "home").exists():
        make_home("create", work / "home", "--mb", args.mb)
    writer = Writer(work / "home")
    if args.action == "turns":
        measure_turns(Program("chatbak", writer.path, work), writer)
    else:
        measure_month(work, writer, args.runs_a_day)


if __name__ == "__main__":
    main()
