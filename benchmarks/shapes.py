"""Measure chatbak on data of unusual shapes. Name some cases, or none for all."""

import json
import random
import shutil
import sqlite3
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from measure import SETTLE_SECONDS, Program, make_home, size_mb, warm_page_cache
from versus import DATABASE, STORES, restore

RANDOM = random.Random(0)
WORDS = [RANDOM.randbytes(4).hex() for _ in range(5000)]


def records(count: int, words: int) -> Iterator[str]:
    for number in range(count):
        message = {"content": " ".join(RANDOM.choices(WORDS, k=words))}
        own = str(uuid.UUID(int=RANDOM.getrandbits(128)))
        yield json.dumps({"type": ("user", "assistant")[number % 2], "uuid": own, "message": message}) + "\n"


def write_transcript(home: Path, name: int, lines: Iterable[str]) -> None:
    path = home / f".claude/projects/p{name % 100}/{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(lines)


def snapshots(chatbak: Program) -> None:
    time.sleep(SETTLE_SECONDS)
    print("  first:", chatbak.run("snapshot", "-q"))
    print("  nothing changed:", chatbak.run("snapshot", "-q"))
    write_transcript(chatbak.home, 0, records(2, 100))
    print("  one chat grew:", chatbak.run("snapshot", "-q"))


def many_transcripts(chatbak: Program) -> None:
    """50,000 small transcripts"""
    for name in range(50_000):
        write_transcript(chatbak.home, name, records(4, 100))
    snapshots(chatbak)


def huge_transcript(chatbak: Program) -> None:
    """One transcript of 5 GB, in 250,000 messages"""
    write_transcript(chatbak.home, 0, records(250_000, 2200))
    snapshots(chatbak)


def huge_message(chatbak: Program) -> None:
    """One message of 70 MB in a transcript"""
    huge = {"type": "user", "uuid": "huge", "message": {"content": "a line of a long log\n" * 3_200_000}}
    write_transcript(chatbak.home, 0, [*records(2, 100), json.dumps(huge) + "\n", *records(2, 100)])
    for command in (["snapshot"], ["search", "log"], ["show", "claude-code:0"], ["export", "--to", "out"]):
        print(f"  {command[0]}:", chatbak.run(*command, "-q"))
    shutil.rmtree(chatbak.home / ".claude")
    print("  restore:", chatbak.run("restore", "-qy"))


def forks(chatbak: Program) -> None:
    """A transcript of 20 MB, and then 50 forks of it"""
    shared = list(records(2000, 1100))
    write_transcript(chatbak.home, 0, shared)
    print("  the first:", chatbak.run("snapshot", "-q"))
    for name in range(1, 51):
        write_transcript(chatbak.home, name, [*shared, *records(2, 100)])
    print("  the forks:", chatbak.run("snapshot", "-q"))


def spare_copy(chatbak: Program) -> None:
    """A database of 300 MB, and then yesterday's copy beside it"""
    make_home("create", chatbak.home, "--mb", 300)
    shutil.copy(chatbak.home / DATABASE, chatbak.folder / "yesterday")
    make_home("day", chatbak.home)
    print("  alone:", chatbak.run("snapshot", "-q", "--tool", "cursor"))
    (chatbak.folder / "yesterday").rename(chatbak.home / f"{DATABASE}.backup")
    print("  the copy:", chatbak.run("snapshot", "-q", "--tool", "cursor"))


def large_wal(chatbak: Program) -> None:
    """A WAL of 1.5 GB"""
    make_home("create", chatbak.home, "--mb", 100)
    with closing(sqlite3.connect(chatbak.home / DATABASE)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA wal_autocheckpoint = 0")
        with database:
            rows = ((f"checkpointId:x:{n}", text) for n, text in enumerate(records(15_000, 11_000)))
            database.executemany("INSERT INTO cursorDiskKV VALUES (?, ?)", rows)
        print("  first:", chatbak.run("snapshot", "-q", "--tool", "cursor"))


def busy_writer(chatbak: Program) -> None:
    """A writer that commits every 20 ms to a database of 1 GB"""
    make_home("create", chatbak.home, "--mb", 1000)
    for mode in ("WAL", "DELETE"):
        with (
            closing(sqlite3.connect(chatbak.home / DATABASE, timeout=60)) as database,
            ThreadPoolExecutor() as pool,
        ):
            database.execute(f"PRAGMA journal_mode = {mode}")
            running, waits = pool.submit(chatbak.run, "snapshot", "-q", "--tool", "cursor"), []
            while not running.done():
                start = time.perf_counter()
                with database:
                    database.execute("REPLACE INTO ItemTable VALUES ('tick', ?)", [start])
                waits.append(time.perf_counter() - start)
                time.sleep(0.02)
            print(f"  {mode}: the longest of {len(waits)} commits took {max(waits):.2f} s;", running.result())


def age(chatbak: Program) -> None:
    """100 nights without pruning. The database starts at 300 MB, and grows by 1 MB a day"""
    make_home("create", chatbak.home, "--mb", 300)
    for night in range(1, 101):
        make_home("day", chatbak.home, "--mb", 1)
        if night in (1, 2, 99, 100):
            time.sleep(SETTLE_SECONDS)
            warm_page_cache(chatbak.home)
        figures = chatbak.run("snapshot", "-q")
        if night in (2, 100):
            print(f"  night {night}, a home of {size_mb(chatbak.home):.0f} MB:", figures)
            print("    restore:", restore(chatbak, night))
            print("    lost:", chatbak.run("lost"))


def reduction(chatbak: Program) -> None:
    """Pruning 7 nights of 15 MB down to the last. The database starts at 1 GB"""
    make_home("create", chatbak.home, "--mb", 1000)
    for _ in range(8):
        make_home("day", chatbak.home)
        chatbak.run("snapshot", "-q")
    print("  prune:", chatbak.run("prune", "--keep-last", 1, "-q"))
    snapshots = json.loads(chatbak.run("snapshots", "--json").output)["snapshots"]
    partial = sum(snapshot["stored_bytes"] for snapshot in snapshots if snapshot["partial"])
    print(f"  the partial snapshot adds {partial / 1e6:.2f} MB, of {size_mb(chatbak.repo):.0f} MB")


def ten_times(chatbak: Program) -> None:
    """A home of 36 GB, with a database of 25 GB. It takes 40 minutes and 45 GB, so it runs only by name"""
    make_home("create", chatbak.home, "--mb", 25_000)
    time.sleep(SETTLE_SECONDS)
    print("  first:", chatbak.run("snapshot", "-q"))
    make_home("day", chatbak.home)
    time.sleep(SETTLE_SECONDS)
    print("  nightly:", chatbak.run("snapshot", "-q"))
    print("  nothing changed:", chatbak.run("snapshot", "-q"))
    print("  lost:", chatbak.run("lost"))
    for folder in STORES:  # to make room
        shutil.rmtree(chatbak.home / folder)
    print("  full restore:", restore(chatbak, 0))


CASES = (
    *(many_transcripts, huge_transcript, huge_message, forks, spare_copy),
    *(large_wal, busy_writer, age, reduction),
)

if __name__ == "__main__":
    by_name = {case.__name__: case for case in (*CASES, ten_times)}
    for case in [by_name[name] for name in sys.argv[1:]] or CASES:
        print(f"{case.__name__}: {case.__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="chatbak-benchmark-") as folder:
            case(Program("chatbak", Path(folder, "home"), Path(folder)))
