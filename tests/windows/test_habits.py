"""Where Windows differs from the other systems: its devices, permissions and open files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from backup_tool.errors import explained
from tests.support.world import sql, windows_only, write

pytestmark = windows_only

# Python's `open` lets others read and write, but not replace. The second opens with no sharing at all.
READ = "import sys; file = open(sys.argv[1]); print(flush=True); sys.stdin.read()"
MONOPOLISE = """
import ctypes, sys
assert ctypes.windll.kernel32.CreateFileW(sys.argv[1], 1, 0, None, 3, 0, None) != -1
print(flush=True)
sys.stdin.read()
"""


def test_nul_is_no_terminal_so_the_first_snapshot_asks_nothing(world, claude):
    claude.chat("a")
    done = world.run_process("snapshot", "--json", stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert done.returncode == 0
    assert json.loads(done.stdout)["tools"]["claude-code"]["chats"] == 1


def test_nul_is_no_terminal_to_confirm_on(world, claude):
    claude.chat("a")
    world.snapshot()
    claude.delete("a")
    done = world.run_process("restore", "--json", stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert done.returncode == 2
    assert b"no terminal to ask on" in done.stdout


def test_every_new_folder_inherits_its_permissions(world, claude):
    """For the mode 0o700, Python makes the owner the only user. In an elevated run, that is not the user."""
    claude.chat("a")
    made = []

    def note(event, args):
        if event == "os.mkdir" and made is not None:
            made.append(args[:2])

    sys.addaudithook(note)
    world.snapshot()
    claude.paths["a"].unlink()
    claude.paths["a"].parent.rmdir()
    world.restore()
    world.run("archive", "latest", world.folder / "chats.tar.zst")
    folders, made = dict(made), None  # a hook cannot be removed
    assert {str(world.repo), str(claude.paths["a"].parent)} <= folders.keys()
    assert any("archiving\\chatbak-" in folder for folder in folders)
    assert 0o700 not in folders.values()


@pytest.mark.parametrize("holder", [READ, MONOPOLISE], ids=["shared", "alone"])
def test_a_file_that_is_held_open_is_named_as_such_and_kept(world, claude, spawn, monkeypatch, holder):
    monkeypatch.setattr("backup_tool.system.durable._WINDOWS_RETRY_DELAYS", ())
    claude.chat("a", "one", "two")
    path, earlier = claude.paths["a"], claude.paths["a"].read_bytes()
    claude.say("a", "three", "four")
    world.snapshot()
    path.write_bytes(earlier)
    with spawn(holder, path):
        result = world.run("restore", "--chat", "a", "--yes", code=None)
    assert result.code != 0
    assert "another program has it open" in result.out + result.err
    assert "ermission" not in result.out + result.err
    assert path.read_bytes() == earlier
    world.restore("--chat", "a")
    assert world.texts("a")[-1] == "four"


@pytest.mark.parametrize("tool", ["claude", "cursor"])
def test_a_snapshot_says_which_file_is_held_open_and_takes_the_rest(world, claude, cursor, spawn, tool):
    claude.chat("a")
    claude.chat("b")
    cursor.chat("c")
    held = claude.paths["a"] if tool == "claude" else cursor.database
    with spawn(MONOPOLISE, held):
        warnings = world.snapshot(code=3)["warnings"]
    assert any(f"{held} cannot be read: another program has it open" in each for each in warnings), warnings
    assert "b" in world.chats("--snapshot", "latest")


def test_a_configuration_that_is_held_open_is_named_as_such(world, spawn):
    with spawn(MONOPOLISE, write(world.config, "")):
        error = world.json("status", code=1)["error"]
    assert error["message"] == f"Cannot read {world.config}: another program has it open."
    assert error["hint"] == "Close that program and retry."


def test_an_error_that_no_code_expects_names_the_file_that_is_held_open(tmp_path, spawn):
    held = write(tmp_path / "held", "")
    with spawn(READ, held):
        with pytest.raises(PermissionError) as refused:
            write(tmp_path / "new", "").replace(held)
        assert explained(refused.value).message == f"Cannot use {held}: another program has it open."


COMMIT_ON_REQUEST = """
import apsw, sys
database = apsw.Connection(sys.argv[1])
database.execute("INSERT INTO ItemTable VALUES ('long', zeroblob(99999)); PRAGMA wal_checkpoint").fetchall()
print(flush=True)
for line in sys.stdin:
    database.execute("INSERT INTO ItemTable VALUES ('draft', ?)", [line.strip()])
    print(flush=True)
"""


@pytest.mark.parametrize("options", [[], ["--quick"]], ids=["full", "quick"])
def test_a_commit_is_saved_although_an_open_file_keeps_its_time(
    world, cursor, spawn, files_have_settled, options
):
    """Windows promises a file's new time only once it is closed, and a WAL that is reused keeps its size."""
    cursor.chat("c")
    app, wal = spawn(COMMIT_ON_REQUEST, cursor.database), Path(f"{cursor.database}-wal")
    opened = wal.stat()
    for text in ("first", "second"):
        os.write(app.stdin.fileno(), f"{text}\n".encode())
        app.stdout.readline()
        os.utime(wal, ns=(opened.st_atime_ns, opened.st_mtime_ns))
        assert wal.stat().st_size == opened.st_size
        newest = world.snapshot("--if-open", "live", *options)["id"]
    world.run("restore", newest, "--to", world.folder / "out")
    saved = world.folder / "out" / cursor.database.relative_to(world.home)
    assert sql(saved, "SELECT value FROM ItemTable WHERE key = 'draft'") == [("second",)]
