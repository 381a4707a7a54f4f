"""Taking snapshots of files and databases in every state."""

import os
import random
import shutil
import socket
import sys
from contextlib import chdir
from pathlib import Path

import apsw
import pytest

from backup_tool.apps.cursor.app import CURSOR
from backup_tool.engine.backup import image_capture
from backup_tool.repo.writer import Writer
from backup_tool.sqlite import live as sqlite_live
from backup_tool.system import jsonl
from backup_tool.system.disks import Reserve
from tests.support.cursor import ONE_MORE_ROW, CursorHome, line
from tests.support.world import (
    HOLD,
    dump,
    linux_only,
    not_under_wine,
    overwrite,
    posix_only,
    size_of,
    sql,
    tree,
    write,
)


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def unpack(world, snapshot="latest"):
    folder = world.folder / "out"
    shutil.rmtree(folder, ignore_errors=True)
    world.run("restore", snapshot, "--to", folder)
    return folder


def saved_copy(world, path):
    return unpack(world) / path.relative_to(world.home)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def test_a_snapshot_holds_everything_and_leaves_no_trace(world, cursor):
    cursor.chat("c")
    cursor.cli_chat("d", "hi")
    write(cursor.transcript("empty"), "")
    before = tree(world.home)
    result = world.snapshot("--label", "first")
    assert tree(world.home) == before
    assert {tool: (facts["state"], facts["chats"]) for tool, facts in result["tools"].items()} == {
        "cursor": ("closed", 1),
        "cursor-cli": ("closed", 1),
    }
    assert result["stored_bytes"] == size_of(world.repo / "packs")
    assert world.state(unpack(world)) == world.state()
    assert (
        saved_copy(world, cursor.transcript("c")).stat().st_mtime_ns
        == cursor.transcript("c").stat().st_mtime_ns
    )


@posix_only
def test_the_repository_is_private(world, cursor):
    cursor.chat("c")
    world.snapshot()
    assert world.repo.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o077 for path in world.repo.rglob("*") if path.name != "lock"} == {0}


def test_no_repository_is_made_for_nothing_or_for_a_dry_run(world, cursor):
    assert world.json("snapshot", code=1)["error"]["code"] == "no-sources"
    cursor.chat("c")
    assert world.snapshot("--dry-run")["estimated_bytes"] > 0
    assert not world.repo.exists()


def test_a_folder_with_other_things_in_it_is_not_taken_over(world, cursor):
    cursor.chat("c")
    theirs = write(world.repo / "tmp/thesis.txt", "years of work")
    assert "not empty" in world.run("snapshot", code=10).err
    assert theirs.exists()


@pytest.mark.parametrize("crashed", [False, True])
def test_rows_in_the_wal_are_included_and_the_wal_is_left_alone(world, cursor, spawn, crashed):
    cursor.chat("c")
    app = spawn(HOLD, cursor.database, f"{ONE_MORE_ROW}; BEGIN; DELETE FROM cursorDiskKV")
    if crashed:
        app.kill()
        app.wait()
    wal = cursor.database.with_name("state.vscdb-wal")
    before = cursor.database.read_bytes(), wal.read_bytes()
    assert world.snapshot()["tools"]["cursor"]["chats"] == 1
    assert (cursor.database.read_bytes(), wal.read_bytes()) == before
    assert sql(
        saved_copy(world, cursor.database), "SELECT value FROM cursorDiskKV WHERE key = 'composer.late'"
    ) == [("1",)]


def test_a_commit_that_only_reaches_the_wal_counts_as_a_change(world, cursor, spawn, files_have_settled):
    cursor.chat("c", transcript=False)
    world.snapshot()
    spawn(HOLD, cursor.database, "DELETE FROM cursorDiskKV WHERE key = 'composerData:c'")
    assert world.changes() == {"c": "vanished"}


MOVE_MONEY = """
import apsw, random, sys, time
def connect():
    database = apsw.Connection(sys.argv[1])
    database.set_busy_timeout(2000)
    database.pragma("synchronous", "OFF")
    return database
database = connect()
print(flush=True)
while True:
    with database:
        for change in (1, -1):
            row = random.randint(1, 2000)
            database.execute("UPDATE accounts SET balance = balance + ? WHERE rowid = ?", (change, row))
    if sys.argv[2] == "reopens":
        database.close()
        time.sleep(0.04)
        database = connect()
    time.sleep(0.002)
"""


# Both end the writer with no chatbak near it: a mere `stat` of the journal does, and any second connection.
REOPENS = not_under_wine("can lock out a program that reopens a database while another reads it")
DELETES = not_under_wine("lets a deleted journal be opened while it is looked at, so SQLite replays it")


@pytest.mark.parametrize("habit", ["stays open", pytest.param("reopens", marks=[pytest.mark.slow, REOPENS])])
@pytest.mark.parametrize("journal", ["WAL", pytest.param("DELETE", marks=[pytest.mark.slow, DELETES])])
def test_a_snapshot_is_consistent_under_a_writer(world, cursor, spawn, monkeypatch, journal, habit):
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", 1 << 20)
    cursor.chat("c")
    cursor.sql(f"PRAGMA journal_mode = {journal}; CREATE TABLE accounts (balance, padding)")
    cursor.sql("INSERT INTO accounts SELECT 0, zeroblob(3000) FROM json_each(?)", str([0] * 2000))
    writer, states = spawn(MOVE_MONEY, cursor.database, habit), set()
    for _ in range(5):
        assert world.snapshot("--if-open", "live")["tools"]["cursor"]["chats"] == 1
        copy = saved_copy(world, cursor.database)
        assert sql(copy, "SELECT sum(balance) FROM accounts; PRAGMA integrity_check") == [(0,), ("ok",)]
        states.add(tuple(sql(copy, "SELECT balance FROM accounts")))
    assert len(states) > 1
    assert writer.poll() is None, "the app was locked out"


def test_a_database_that_wakes_up_while_it_is_read_is_read_again(world, cursor, monkeypatch):
    cursor.chat("c")
    real, wake_ups = image_capture.filtered_runs, [lambda: cursor.say("c", "typed just now")]

    def filtered_runs(*args, **options):
        yield from real(*args, **options)
        if wake_ups:
            wake_ups.pop()()

    monkeypatch.setattr(image_capture, "filtered_runs", filtered_runs)
    world.snapshot()
    assert world.texts("c", "--snapshot", "latest")[-1] == "typed just now"


@posix_only
@pytest.mark.slow
def test_a_locked_database_is_read_from_a_copy_and_marked(world, cursor, spawn):
    cursor.chat("c")
    spawn(HOLD, cursor.database, f"PRAGMA locking_mode = EXCLUSIVE; {ONE_MORE_ROW}")
    (warning,) = world.snapshot()["warnings"]
    assert "locked" in warning
    assert (
        len(sql(saved_copy(world, cursor.database), "SELECT 1 FROM cursorDiskKV WHERE key = 'composer.late'"))
        == 1
    )


@pytest.mark.parametrize(
    "work",
    [
        "INSERT INTO ItemTable VALUES ('grown', randomblob(900000))",
        "DELETE FROM ItemTable WHERE key = 'ballast'; VACUUM",
        f"PRAGMA journal_mode = WAL; {ONE_MORE_ROW}",
    ],
    ids=["grows", "shrinks", "changes mode"],
)
def test_an_app_in_rollback_mode_commits_while_it_is_copied(world, cursor, spawn, monkeypatch, work):
    cursor.chat("c")
    cursor.sql("PRAGMA journal_mode = DELETE; INSERT INTO ItemTable VALUES ('ballast', randomblob(900000))")
    write(cursor.database.with_name("state.vscdb-journal"), "")  # so it is not at rest
    real, commits = sqlite_live.Scratch.file, [lambda: spawn(HOLD, cursor.database, work)]

    def commit(_connection):
        if commits:
            commits.pop()()

    def file(scratch, size):  # the next connection is the one that locks the database, once it is copied
        monkeypatch.setattr(apsw, "connection_hooks", [commit])
        return real(scratch, size)

    monkeypatch.setattr(sqlite_live.Scratch, "file", file)
    world.snapshot()
    assert (commits, dump(saved_copy(world, cursor.database))) == ([], dump(cursor.database))


@pytest.mark.parametrize("beyond", [0, 4096, 700_000])
def test_a_copy_in_rollback_mode_leaves_out_only_the_lock_bytes(tmp_path, monkeypatch, beyond):
    monkeypatch.setattr(sqlite_live, "LOCK_BYTE", start := 1 << 20)
    sql(path := tmp_path / "database", "CREATE TABLE any (thing)")
    data = (path.read_bytes() + noise(start + beyond))[: start + beyond]
    scratch = sqlite_live.Scratch(tmp_path, Reserve(0))
    with sqlite_live.open_gently(write(path, data), scratch, at_rest=False) as source:
        copied = Path(source.connection.filename).read_bytes()
    assert copied == data[:start] + bytes(min(512, beyond)) + data[start + 512 :]


def test_a_hot_journal_is_rolled_back_in_a_copy_only(world, cursor, spawn):
    cursor.chat("c", "x" * 200_000)
    cursor.sql("PRAGMA journal_mode = DELETE")
    committed = dump(cursor.database)
    app = spawn(
        HOLD, cursor.database, "PRAGMA cache_size = 1; BEGIN; UPDATE cursorDiskKV SET value = upper(value)"
    )
    app.kill()
    app.wait()
    before = tree(world.home)
    assert world.snapshot()["warnings"]
    assert tree(world.home) == before
    assert dump(saved_copy(world, cursor.database)) == committed


def test_a_database_that_sqlite_refuses_is_stored_raw_with_its_wal(world, cursor, files_have_settled):
    cursor.chat("c", transcript=False)
    write(cursor.database, noise(10_001))
    wal = write(cursor.database.with_name("state.vscdb-wal"), noise(500))
    assert "raw bytes" in world.snapshot(code=3)["warnings"][0]
    assert "corrupt" in world.snapshot(code=0)["warnings"][0]  # known by now
    assert saved_copy(world, cursor.database).read_bytes() == noise(10_001)
    assert saved_copy(world, wal).read_bytes() == noise(500) == wal.read_bytes()


@pytest.mark.parametrize("large", [0, 1 << 30])
@pytest.mark.parametrize("offset", [200, 4 * 4096], ids=["schema", "index"])
def test_damage_that_the_backup_api_copies_silently_is_noticed(world, cursor, monkeypatch, large, offset):
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", large)
    cursor.chat("c")
    world.snapshot()
    overwrite(cursor.database, offset, b"\x07" * 3800)
    result = world.snapshot(code=3)
    assert "corrupt" in result["warnings"][0]
    assert [change["change"] for change in result["changes"]] == ["damaged"]


@linux_only
@pytest.mark.parametrize("has_wal", [slow(False), True])
def test_a_database_in_a_read_only_folder(world, cursor, spawn, has_wal):
    cursor.chat("c")
    if has_wal:
        app = spawn(HOLD, cursor.database, ONE_MORE_ROW)
        app.kill()
        app.wait()
        cursor.database.with_name("state.vscdb-shm").unlink()
    cursor.database.parent.chmod(0o500)
    result = world.run_process("snapshot", unprivileged=True, text=True)
    cursor.database.parent.chmod(0o700)
    assert (result.returncode, "read-only folder" in result.stderr) == (0, has_wal), result.stderr
    assert dump(saved_copy(world, cursor.database)) == dump(cursor.database)


@linux_only
@pytest.mark.parametrize("levels_up", [1, slow(0), slow(3)])
def test_what_is_denied_is_unknown_and_not_lost(world, cursor, levels_up):
    cursor.chat("c")
    cursor.chat("later-gone")
    world.snapshot()
    denied = (cursor.database, *cursor.database.parents)[levels_up]
    denied.chmod(0)
    result, lost = (world.run_process(name, unprivileged=True, text=True) for name in ("snapshot", "lost"))
    denied.chmod(0o700)
    assert (result.returncode, "Permission denied" in result.stderr, "LOST" in result.stdout) == (
        3,
        True,
        False,
    )
    assert lost.stdout == "No chat is lost.\n"
    cursor.delete("later-gone")
    assert world.changes() == {"later-gone": "vanished"}


@linux_only
def test_sockets_pipes_links_and_odd_names(world, cursor):
    cursor.chat("c")
    folder = cursor.transcript("c").parent
    names = [
        "new\nline",
        "tab\t\x1b[31m",
        " spaces é 日本 ",
        "back\\slash:*?",
        os.fsdecode(b"not-utf8-\xff"),
        "n" * 255,
    ]
    for name in names:
        write(folder / name, "content")
    write(folder / os.fsdecode(b"\xfe.jsonl"), line("user", "in a file with an undecodable name"))
    expected = world.state()
    os.mkfifo(folder / "pipe.jsonl")
    with chdir(folder), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("worker.sock")
    (folder / "loop").symlink_to(folder)
    (folder / "key.txt").symlink_to(write(world.folder / "id_rsa", "private"))
    result = world.snapshot()
    assert (result["tools"]["cursor"]["chats"], len(result["warnings"])) == (2, 2)
    assert world.state(unpack(world)) == expected
    assert world.snapshot()["warnings"] == []


@posix_only
@pytest.mark.parametrize(
    "linked",
    [".config/Cursor", slow(".cursor/projects"), slow(".config/Cursor/User/globalStorage/state.vscdb")],
)
def test_a_linked_store_is_followed_restored_through_and_unknown_when_unplugged(world, cursor, linked):
    cursor.chat("c")
    write(cursor.transcript("t"), line("user", "hi"))
    drive = world.folder / "drive"
    drive.mkdir()
    (world.home / linked).rename(drive / "real")
    (world.home / linked).symlink_to(drive / "real")
    assert world.snapshot()["tools"]["cursor"]["chats"] == 2
    cursor.delete("c")
    cursor.transcript("t").unlink()
    assert world.restore() == {"c": "restore", "t": "restore"}
    assert (world.home / linked).is_symlink()
    drive.rename(world.folder / "unplugged")
    assert not any(change["loss"] for change in world.snapshot(code=3)["changes"])
    assert world.lost() == {}


def test_files_that_vanish_or_grow_during_the_run(world, cursor, monkeypatch):
    cursor.chat("grows")
    cursor.chat("vanishes")
    first_lines, real = cursor.transcript("grows").read_bytes(), Writer.store_stream

    def store_stream(self, stream, *args):
        cursor.transcript("vanishes").unlink(missing_ok=True)
        with cursor.transcript("grows").open("ab") as file:
            file.write(b"{}\n")
        return real(self, stream, *args)

    monkeypatch.setattr(Writer, "store_stream", store_stream)
    assert world.snapshot()["warnings"] == []
    saved = saved_copy(world, cursor.transcript("grows")).read_bytes()
    assert saved.startswith(first_lines)
    assert cursor.transcript("grows").read_bytes().startswith(saved)


def test_a_reader_that_fails_costs_a_warning_and_not_the_backup(world, cursor, monkeypatch):
    cursor.chat("c")
    world.snapshot()
    cursor.say("c", "more")
    with monkeypatch.context() as patch:
        patch.setattr(CURSOR.reader, "chats", lambda *_: 1 / 0)
        result = world.snapshot(code=3)
    assert ("ZeroDivisionError" in result["warnings"][0], result["changes"]) == (True, [])
    assert world.state(unpack(world)) == world.state()
    assert world.changes() == {"c": "grown"}


def test_unchanged_files_are_not_opened(world, cursor, files_have_settled):
    cursor.chat("c")
    world.snapshot()
    opened, watching = [], [True]
    sys.addaudithook(lambda event, args: watching and event == "open" and opened.append(str(args[0])))
    result = world.snapshot()
    watching.clear()
    assert result["stored_bytes"] == 0
    assert any(path.startswith(str(world.repo)) for path in opened)
    assert [path for path in opened if path.startswith(str(world.home)) and os.path.exists(path)] == []


def test_a_change_that_keeps_size_and_time_is_seen(world, cursor):
    path = write(cursor.transcript("t"), line("user", "aaa"))
    status = path.stat()
    world.snapshot()
    write(path, line("user", "bbb"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    world.snapshot()
    assert world.texts("t", "--snapshot", "latest") == ["bbb"]


@pytest.mark.parametrize("cache", ["kept", slow("deleted"), slow("garbled")])
def test_only_what_is_new_is_stored(world, cursor, cache):
    cursor.chat("c")
    cursor.put("composer.bulk", noise(9_000_000))  # so large that the hashes of its pages are cached
    output = write(world.home / ".cursor/projects/p/agent-tools/big.txt", noise(3_000_000, seed=1))
    assert world.snapshot()["stored_bytes"] > 12_000_000
    assert world.snapshot()["stored_bytes"] < 5_000
    caches = [path for path in (world.folder / "own-home").rglob("*") if path.is_file()]
    assert len(caches) >= 2
    for path in caches if cache != "kept" else ():
        path.unlink() if cache == "deleted" else overwrite(path, path.stat().st_size // 2, noise(3000))

    cursor.say("c", "one more")
    shutil.copy(cursor.database, cursor.database.with_name("state.vscdb.backup"))
    write(output.with_name("fork.txt"), b"a new start" + output.read_bytes() + b"and a new end")
    output.rename(output.with_name("moved.txt"))
    assert world.snapshot()["stored_bytes"] < 600_000
    assert world.state(unpack(world)) == world.state()


@pytest.mark.parametrize("page_size", [512, 65536])
def test_a_database_can_change_its_page_size_and_shrink(world, cursor, page_size):
    cursor.chat("c")
    cursor.put("composer.bulk", noise(2_500_000))
    world.snapshot()
    cursor.remove("composer.bulk")
    cursor.sql(f"PRAGMA journal_mode = DELETE; PRAGMA page_size = {page_size}; VACUUM")
    assert world.snapshot()["changes"] == []
    assert world.state(unpack(world)) == world.state()


def test_the_reserve_of_free_space_is_kept(world, cursor):
    cursor.chat("c")
    world.run("config", "set", "reserve_mb", shutil.disk_usage(world.folder).total // 10**6)
    assert world.json("snapshot", code=1)["error"]["code"] == "no-space"
    assert not world.repo.exists()


def test_a_disk_that_fills_up_during_the_run_gets_its_space_back(world, cursor, monkeypatch):
    cursor.chat("c")
    cursor.put("composer.bulk", noise(12_000_000))
    usage = shutil.disk_usage(world.folder)
    world.run("config", "set", "reserve_mb", 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=7_000_000 - size_of(world.repo)))
    assert world.json("snapshot", code=1)["error"]["code"] == "no-space"
    assert size_of(world.repo) < 1000


@pytest.mark.slow
def test_extra_roots_and_other_homes(world, cursor):
    cursor.chat("own")
    portable = CursorHome(world.folder, data=world.folder / "usb/data/user-data")
    portable.chat("portable", transcript=False)
    CursorHome(world.folder / "old", layout="windows").chat("old")
    world.run("config", "set", "roots.cursor", portable.data)
    world.run("config", "set", "homes", world.folder / "old")
    assert world.snapshot()["tools"]["cursor"]["chats"] == 3
    assert len(list((unpack(world) / "outside-home").rglob("globalStorage/state.vscdb"))) == 2
    portable.delete("portable")
    assert world.restore() == {"portable": "restore"}
    assert (list(portable.sidebar()), list(cursor.sidebar())) == (["portable"], ["own"])
    shutil.rmtree(world.folder / "usb")
    shutil.rmtree(world.folder / "old")
    assert world.lost() == {}
    assert world.texts("portable") == ["question portable", "answer portable"]


def test_excluding_something_is_not_losing_it(world, cursor):
    write(cursor.transcript("private", "/p/secret"), line("user", "hush"))
    cursor.chat("c")
    world.snapshot()
    world.run("config", "set", "exclude", "projects/*-secret")
    assert (world.snapshot()["changes"], world.lost()) == ([], {})
    assert not list(unpack(world).rglob("private.jsonl"))


def test_a_wiped_home_is_reported_loudly(world, cursor):
    cursor.chat("c")
    world.snapshot()
    shutil.rmtree(world.home / ".config")
    shutil.rmtree(world.home / ".cursor")
    result = world.run("snapshot", "--quiet", code=3)
    assert "LOST: 1 chat" in result.out
    assert "chatbak restore --chat cursor:c" in result.out


def test_the_catalogue_describes_the_stored_bytes_even_if_a_file_grows_while_it_is_listed(
    world, claude, monkeypatch, files_have_settled
):
    claude.chat("c", "one", "two")
    real, wake_ups = jsonl.lines, [lambda: claude.say("c", "typed just now")]

    def lines(stream):
        if wake_ups:
            wake_ups.pop()()
        return real(stream)

    monkeypatch.setattr(jsonl, "lines", lines)
    world.snapshot()
    assert world.chats("--snapshot", "latest")["c"]["messages"] == 2


def test_files_whose_names_changed_case_are_still_stored(world, claude):
    renamed = write(world.home / ".claude/Projects/p/C.JSONL", b'{"type": "user"}\n')
    world.snapshot()
    assert saved_copy(world, renamed).read_bytes() == renamed.read_bytes()
