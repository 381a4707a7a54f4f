"""SQLite databases in the folders of `roots.files`."""

import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial

import apsw
import pytest

from tests.engine.erase.conftest import erase, holders, secret_id
from tests.engine.sync.computers import Computer
from tests.support.first_release import first_release  # noqa: F401
from tests.support.secrets import GITHUB
from tests.support.world import HOLD, in_place, overwrite, sql, tree, write

pytestmark = pytest.mark.slow

START = "PRAGMA journal_mode = WAL; CREATE TABLE auth (text); INSERT INTO auth VALUES ('one')"

# SQLite's own extension for checksums. It stays loaded, so it gets a process to itself.
WITH_CHECKSUMS = """
import apsw, apsw.sqlite_extra, ctypes, sys
apsw.sqlite_extra.load(apsw.Connection(""), "cksumvfs")
database, reserved = apsw.Connection(sys.argv[1]), ctypes.c_int(8)
database.file_control("main", apsw.SQLITE_FCNTL_RESERVE_BYTES, ctypes.addressof(reserved))
database.pragma("secure_delete", "OFF")
print(*(cell for (cell,) in database.execute(sys.argv[2])))
"""


def add(text):
    return f"INSERT INTO auth VALUES ('{text}')"


def texts(database):
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]
    return [text for (text,) in sql(database, "SELECT text FROM auth")]


def with_checksums(database, statements):
    command = [sys.executable, "-c", WITH_CHECKSUMS, database, statements]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() or done.stderr


def crash(program):
    """End a program so that its last transactions stay in the WAL."""
    program.kill(), program.wait()


@pytest.fixture(params=["chats.db", "History"])
def database(world, request):
    (world.home / "notes").mkdir()
    world.run("config", "set", "roots.files", world.home / "notes")
    return world.home / "notes" / request.param


def test_half_a_transaction_is_not_stored(world, database, spawn):
    sql(database, "CREATE TABLE auth (text)")
    sql(database, "INSERT INTO auth SELECT 'old' || zeroblob(3000) FROM json_each(?)", str([0] * 200))
    spawn(HOLD, database, "PRAGMA cache_size = 5; BEGIN; UPDATE auth SET text = 'new' || zeroblob(3000)")
    assert b"new" in database.read_bytes()
    world.snapshot(code=None)
    world.run("restore", "latest", "--to", world.folder / "out")
    assert list(tree(world.folder / "out")) == [f"notes/{database.name}"]
    assert {text[:3] for text in texts(world.folder / "out/notes" / database.name)} == {"old"}


def test_closing_its_program_is_no_loss(world, database, spawn, files_have_settled):
    write(database.with_name("dream-journal"), "a note")
    program = spawn(HOLD, database, START)
    world.snapshot()
    program.communicate()
    assert world.lost() == {}
    chats = {chat["title"]: name for name, chat in world.chats("--snapshot", "latest").items()}
    assert chats.keys() == {database.name, "dream-journal"}
    assert world.restore("--chat", chats[database.name]) == {chats[database.name]: "unchanged"}


def test_a_change_that_is_only_in_the_wal_is_stored(world, database, spawn, files_have_settled):
    spawn(HOLD, database, START)
    world.snapshot()
    spawn(HOLD, database, add("two"))
    world.snapshot("--quick")
    world.snapshot()
    world.run("restore", "latest", "--to", world.folder / "out")
    assert texts(world.folder / "out/notes" / database.name) == ["one", "two"]


def test_a_quick_snapshot_has_the_whole_of_a_large_one(world, database, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)
    sql(database, f"{START}; {add('two')}; {add('three')}")
    world.snapshot()
    sql(database, f"DELETE FROM auth WHERE text = 'one'; {add('four')}")
    world.snapshot("--quick")
    database.unlink()
    world.restore()
    assert texts(database) == ["two", "three", "four"]


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_a_later_wal_is_not_replayed_onto_what_is_restored(world, database, spawn, is_deleted, exact):
    sql(database, START)
    world.snapshot()
    [chat] = world.chats()
    crash(spawn(HOLD, database, add("two")))
    if is_deleted:
        database.unlink()
    world.restore("latest", *(["--exact"] if exact else ["--chat", chat, "--overwrite"]))
    assert not database.with_name(f"{database.name}-wal").exists()
    assert texts(database) == ["one"]
    assert world.lost() == {}
    world.undo()
    assert not database.exists() if is_deleted else texts(database) == ["one", "two"]


def test_one_that_needs_its_own_program_comes_back_whole(world, database):
    with closing(apsw.Connection(str(database))) as connection:
        connection.create_collation("own", lambda a, b: (a > b) - (a < b))
        connection.execute(f"CREATE TABLE auth (text COLLATE own UNIQUE); {add(GITHUB)}")
        connection.execute(
            "PRAGMA writable_schema = ON; INSERT INTO sqlite_schema VALUES "
            "('table', 'v', 'v', 0, 'CREATE VIRTUAL TABLE v USING vec0(a)')"
        )
    before = database.read_bytes()
    world.snapshot()
    database.unlink()
    assert list(world.restore().values()) == ["restore"]
    assert database.read_bytes() == before


def test_a_corrupt_one_is_named_and_stored(world, database):
    sql(database, START)
    overwrite(database, 4096, b"\xff" * 100)
    assert "is corrupt" in world.run("snapshot", code=None).err
    assert "corrupt" in [finding["kind"] for finding in world.json("doctor", code=None)["findings"]]
    database.unlink()
    world.restore(code=None)
    assert b"one" in database.read_bytes()


def test_a_corrupt_one_keeps_what_looks_like_keys(world, database):
    sql(database, f"{START}; {add(f'{GITHUB} password=correct-horse ' + 'y' * 9000 + f' {GITHUB}')}")
    overwrite(database, 4096, b"\xff" * 10)
    before = tree(database.parent)
    world.snapshot(code=None)
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    assert tree(world.folder / "out/notes") == before


@pytest.mark.parametrize("ignores", [False, True])
@pytest.mark.parametrize("header", [b"", b"SQLite format 3\0\x10\0\2\2\x50@  "], ids=["none", "plain"])
def test_an_encrypted_one_comes_back_with_its_wal(world, database, header, ignores):
    noise = random.Random(0).randbytes
    write(database, header + noise(8192 - len(header)))
    wal = write(database.with_name(f"{database.name}-wal"), noise(8272))
    saved = tree(database.parent)
    if ignores:
        world.run("ignore", world.home / "private", "--yes")
    world.snapshot(code=None)
    database.unlink(), wal.unlink()
    world.restore(code=None)
    assert in_place(tree(database.parent)) == saved
    world.undo()
    assert (database.exists(), wal.exists()) == (False, False)


def test_an_exact_restore_gives_an_encrypted_one_its_own_wal(world, database):
    noise = random.Random(0).randbytes
    write(database, noise(8192))
    wal = write(database.with_name(f"{database.name}-wal"), noise(8272))
    saved, snapshot = tree(database.parent), world.snapshot()["id"]
    world.restore(snapshot, "--exact")
    assert tree(database.parent) == saved
    write(wal, noise(8272))
    later = tree(database.parent)
    world.restore(snapshot, "--exact")
    assert in_place(tree(database.parent)) == saved
    world.undo()
    assert tree(database.parent) == later


def test_the_checksums_of_its_pages_stay_right(world, database):
    run = partial(with_checksums, database)
    run(f"CREATE TABLE auth (text); {add('one')}; {add('y' * 20_000)}; {add('two')}; {add('three')}")
    for gone in ("two", "y"):
        run(f"DELETE FROM auth WHERE text LIKE '{gone}%'")
        world.snapshot()
    database.unlink()
    world.restore()
    statements = "PRAGMA checksum_verification; PRAGMA integrity_check; SELECT text FROM auth"
    assert run(statements) == "1 ok one three"


@pytest.mark.parametrize("restored", ["the erased snapshot", "a later snapshot", "over the original"])
def test_the_checksums_stay_right_where_a_key_is_erased(world, database, restored):
    with_checksums(database, f"CREATE TABLE auth (text); {add('one')}; {add(GITHUB)}")
    world.snapshot()
    [chat] = world.chats()
    erase(world, "--secret", secret_id(world))
    with_checksums(database, add("two"))
    if restored == "a later snapshot":
        world.snapshot()
    if restored != "over the original":
        database.unlink()
    world.restore("latest", "--chat", chat, "--overwrite")
    statements = "PRAGMA checksum_verification; PRAGMA integrity_check; SELECT text FROM auth"
    assert with_checksums(database, statements).split() == [
        *("1", "ok", "one", GITHUB if restored == "over the original" else "*~" * 20),
        *(["two"] if restored == "a later snapshot" else []),
    ]


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_it_goes_through_an_archive(world, database, options):
    sql(database, f"{START}; {add(GITHUB)}")
    world.snapshot()
    world.run("archive", "latest", world.folder / "out.zip", *options)
    shutil.rmtree(world.repo), database.unlink()
    world.run("import", world.folder / "out.zip")
    world.restore("latest")
    assert [text == GITHUB for text in texts(database)] == [False, not options]


def test_an_archive_of_some_chats_has_the_wal_of_an_encrypted_one(world, database):
    noise = random.Random(0).randbytes
    write(database, noise(8192))
    write(database.with_name(f"{database.name}-wal"), noise(8272))
    saved = tree(database.parent)
    world.snapshot()
    world.run("archive", "latest", world.folder / "out.zip", "--chat", *world.chats())
    shutil.rmtree(world.repo), shutil.rmtree(database.parent)
    world.run("import", world.folder / "out.zip")
    world.restore("latest")
    assert in_place(tree(database.parent)) == saved


@pytest.fixture
def stored_with_its_wal(request, tmp_path, first_release, spawn):  # noqa: F811
    """A computer on which 0.1.0 has stored a database whose rows were all in its WAL."""
    computer = Computer(tmp_path.resolve(), "linux")
    write(computer.config, f'[roots]\nfiles = ["{(computer.home / "notes").as_posix()}"]')
    (computer.home / "notes").mkdir(parents=True)
    program = spawn(HOLD, computer.home / "notes/chats.db", getattr(request, "param", START))
    assert not first_release(computer, "snapshot")
    program.communicate()
    return computer, computer.home / "notes/chats.db"


def test_a_wal_that_the_first_release_stored_is_never_lost(stored_with_its_wal):
    computer, database = stored_with_its_wal
    assert computer.api().lost() == []
    sql(database, add("two"))
    assert not [change for change in computer.api().snapshot().changes if change.verdict.is_loss]
    database.unlink()
    computer.api().restore()
    assert (texts(database), computer.api().lost()) == (["one", "two"], [])


def test_what_the_first_release_stored_comes_back_with_its_wal(stored_with_its_wal):
    computer, database = stored_with_its_wal
    database.unlink()
    computer.api().restore()
    assert (texts(database), computer.api().lost()) == (["one"], [])


def test_erasing_it_takes_the_wal_too(stored_with_its_wal):
    computer, _ = stored_with_its_wal
    chatbak = computer.api()
    chatbak.erase([entry.chat.id for entry in chatbak.chats() if entry.chat.title == "chats.db"])
    assert chatbak.unpack("latest", computer.folder / "out").files == []


@pytest.mark.parametrize(
    "stored_with_its_wal", [f"{START}; {add(GITHUB)}; {add('three')}"], indirect=True, ids=["key"]
)
def test_erasing_a_key_from_such_a_wal_keeps_its_transactions(stored_with_its_wal):
    computer, database = stored_with_its_wal
    [secret] = computer.api().secrets().secrets
    assert computer.api().erase(secrets=[secret.id]).not_erased == []
    database.unlink()
    computer.api().restore()
    assert texts(database) == ["one", "*~" * 20, "three"]


def test_a_key_is_erased_from_its_schema(world, database):
    sql(database, f"{START}; CREATE TABLE account (key DEFAULT '{GITHUB}'); {add(GITHUB)}")
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    sql(database, add("three"))
    world.snapshot()
    assert holders(world, GITHUB) == []
    database.unlink()
    world.restore()
    assert texts(database) == ["one", "*~" * 20, "three"]


def test_a_key_is_erased_from_a_table_that_is_named_like_logins(world, database):
    sql(database, f"{START}; {add('x' * 4040 + f' {GITHUB} ' + 'y' * 5000)}")
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    assert holders(world, GITHUB) == []
    database.unlink()
    world.restore()
    assert [text[:3] for text in texts(database)] == ["one", "xxx"]


def test_prune_keeps_a_deleted_row_of_such_a_table(world, database):
    sql(database, f"{START}; {add('Words about Initech')}")
    world.snapshot()
    sql(database, "PRAGMA secure_delete = ON; DELETE FROM auth")
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert holders(world, "Initech")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_it_gets_its_saved_mode(world, database):
    sql(database, START)
    database.chmod(0o664)
    world.snapshot()
    database.unlink()
    world.restore()
    assert database.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("later", [None, "saved", "in the WAL"])
def test_undo_removes_a_plain_copy_of_the_first_release(tmp_path, first_release, spawn, later):  # noqa: F811
    computer = Computer(tmp_path.resolve(), "linux")
    database = computer.home / "notes/chats.db"
    write(computer.config, f'[roots]\nfiles = ["{database.parent.as_posix()}"]')
    write(database.with_name("other"), "a note")
    sql(database, START)
    assert not first_release(computer, "snapshot")
    database.unlink()
    computer.api().restore()
    if later:
        sql(database, add("two")) if later == "saved" else crash(spawn(HOLD, database, add("two")))
    computer.api().undo()
    assert texts(database) == ["one", "two"] if later else list(tree(database.parent)) == ["other"]
