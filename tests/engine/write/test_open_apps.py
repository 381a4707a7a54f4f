import os
import threading
import time
from types import SimpleNamespace

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.errors import AppOpen, TargetChanged
from backup_tool.system.processes import Process, running_processes
from tests.cli.test_cli import on_a_terminal
from tests.support.world import HOLD, linux_only, tree, write

AGENT = "/home/a/.local/share/cursor-agent/versions/2026.11"
HELPER = (
    "/Applications/Cursor.app/Contents/Frameworks/Cursor Helper (GPU).app/Contents/MacOS/Cursor Helper (GPU)"
)


@pytest.mark.parametrize(
    ("tool", "name", "exe", "args"),
    [
        ("cursor", "Cursor", "/Applications/Cursor.app/Contents/MacOS/Cursor", ()),
        ("cursor", "Cursor Nightly", "/Applications/Cursor Nightly.app/Contents/MacOS/Cursor Nightly", ()),
        (
            "cursor",
            "cursor",
            "/usr/share/cursor/cursor (deleted)",
            ("/usr/share/cursor/cursor", "--no-sandbox"),
        ),
        ("cursor", "cursor", "/usr/share/cursor/cursor", ("cursor", "/src/cursor-agent/main.py")),
        ("cursor", "cursor-bin", "/opt/cursor-bin/cursor-bin", ()),
        ("cursor", ".cursor-wrapped", "/nix/store/x/bin/.cursor-wrapped", ()),
        ("cursor", "Cursor-3.1-x86_", "/home/a/Cursor-3.1-x86_64.AppImage", ()),
        ("cursor", "Cursor.exe", r"C:\Users\a\AppData\Local\Programs\cursor\Cursor.exe", ()),
        ("cursor", "Cursor.exe", "", ()),
        ("cursor-cli", "node", f"{AGENT}/node", ("agent", f"{AGENT}/index.js")),
        ("cursor-cli", "node", "/usr/bin/node", ("node", f"{AGENT}/index.js")),
        ("cursor-cli", "node.exe", r"C:\Users\a\AppData\Local\cursor-agent\versions\1\node.exe", ()),
        (None, "CursorUIViewService", "/System/Library/XPCServices/CursorUIViewService", ()),
        (None, "Cursor Helper (GPU)", HELPER, ()),
        (None, "Cursor", "/Applications/Cursor.app/Contents/Frameworks/Squirrel/Cursor", ()),
        (None, "cursor", "/home/a/.cursor-server/bin/abc/bin/remote-cli/cursor", ()),
        (None, "cursor", "/bin/sh", ("sh", "/home/a/.cursor-server/bin/abc/bin/remote-cli/cursor")),
        (None, "CursorFX.exe", r"C:\Program Files\CursorFX.exe", ()),
        (None, "vim", "/usr/bin/vim", ("vim", "cursor")),
        *(
            (None, name, f"/usr/bin/{name}", (name,))
            for name in ("agent", "ssh-agent", "gpg-agent", "UserEventAgent")
        ),
    ],
)
def test_which_app_a_process_belongs_to(tool, name, exe, args):
    process = Process(1, name, exe, args)
    assert [app.name for app in APPS.values() if app.program.is_own(process)] == ([tool] if tool else [])


@linux_only
def test_if_open(world, cursor, start_cursor):
    cursor.chat("c")
    cursor.cli_chat("d", "hi")
    editor = start_cursor()
    assert {(s["tool"], s["open"]) for s in world.json("sources")["sources"]} == {
        ("cursor", True),
        ("cursor-cli", False),
    }
    assert f"pid {editor.pid}" in world.json("snapshot", "--if-open", "fail", code=12)["error"]["message"]
    result = world.snapshot("--if-open", "skip", code=3)
    assert [tool["state"] for tool in result["tools"].values()] == ["skipped", "closed"]
    assert "--if-open live" in result["warnings"][0]
    unasked = world.run("snapshot")
    assert f"Cursor is open (cursor, pid {editor.pid})" in unasked.err
    assert "copied while open" in unasked.out
    assert world.snapshot("--if-open", "live")["tools"]["cursor"]["state"] == "live"

    def save_and_quit():
        cursor.chat("saved-at-exit")
        editor.kill()

    threading.Timer(0.3, save_and_quit).start()
    result = world.snapshot("--if-open", "wait")["tools"]["cursor"]
    assert (result["state"], result["chats"]) == ("closed", 2)


@linux_only
def test_an_editor_at_work_in_another_home_does_not_count(world, cursor, start_cursor):
    cursor.chat("c")
    neighbour = world.folder / (world.home.name + "0")
    neighbour.mkdir()
    start_cursor(neighbour)
    assert world.snapshot()["tools"]["cursor"]["state"] == "closed"


@linux_only
def test_an_editor_that_ends_after_it_was_listed_uses_no_home(world, start_cursor):
    editor = start_cursor()
    (listed,) = (process for process in running_processes() if process.pid == editor.pid)
    assert listed.may_use(world.home)
    editor.kill()
    os.waitid(os.P_PID, editor.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
    assert not listed.may_use(world.home)
    editor.wait()
    assert not listed.may_use(world.home)


@linux_only
def test_writes_are_refused_while_the_editor_is_open(world, cursor, start_cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    before, editor = tree(world.home), start_cursor()
    assert "--wait" in world.json("restore", "--yes", code=12)["error"]["hint"]
    world.run("restore", "latest", "--exact", "--yes", code=12)
    assert "Cursor is open" in world.run("restore", "--dry-run").out
    assert (tree(world.home), editor.poll()) == (before, None)
    threading.Timer(0.3, editor.kill).start()
    assert world.restore("--wait") == {"c": "restore"}
    start_cursor()
    world.run("undo", "--yes", code=12)


def test_a_skipped_tool_is_compared_with_the_last_snapshot_that_covered_it(world, cursor):
    cursor.chat("stays")
    cursor.chat("goes")
    world.snapshot()
    denies_access = Process(7, "Cursor.exe", paths_in_use=lambda: None)
    skipped = world.api(processes=lambda: [denies_access]).snapshot(if_open="skip")
    assert (skipped.partial, skipped.changes, world.changes("latest~1", "latest")) == (True, [], {})
    cursor.delete("goes")
    world.snapshot()
    assert world.changes("latest~1", "latest") == {"goes": "vanished"}


@pytest.mark.parametrize(
    ("started", "state"), [(-5, "live"), (+3600, "closed")], ids=["live", "recycled pid"]
)
def test_the_lock_file_reveals_a_renamed_editor(world, cursor, started, state):
    cursor.chat("c")
    write(cursor.data / "code.lock", "4242")
    process = Process(4242, "my-editor", started=time.time() + started)
    assert (
        world.api(other_home=False, processes=lambda: [process]).snapshot().tools["cursor"]["state"] == state
    )


@pytest.fixture
def lost_chat(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")


def test_any_program_that_has_the_database_open_stops_a_write(world, cursor, spawn, lost_chat):
    spawn(HOLD, cursor.database, "SELECT 1 FROM ItemTable")
    assert "Another program" in world.json("restore", "--yes", code=12)["error"]["message"]
    assert not cursor.transcript("c").exists()


def test_an_editor_that_starts_while_the_user_reads_the_plan(world, cursor, lost_chat):
    running, before = [], tree(world.home)
    with pytest.raises(AppOpen):
        world.api(other_home=False, processes=lambda: running).restore(
            confirm=lambda _: not running.append(Process(7, "cursor"))
        )
    assert tree(world.home) == before


def test_a_target_that_changes_while_the_user_reads_the_plan(world, cursor, lost_chat):
    with pytest.raises(TargetChanged):
        world.api().restore(confirm=lambda _: bool(cursor.chat("meanwhile")))
    assert list(cursor.sidebar()) == ["meanwhile"]


@pytest.mark.skipif(os.name == "nt", reason="the mount table is that of POSIX")
@pytest.mark.parametrize(
    ("fstype", "opts"), [("9p", "rw,aname=drvfs;path=C:\\"), ("nfs4", "rw"), ("smbfs", "rw")]
)
def test_a_home_on_another_system_can_only_be_unpacked(world, lost_chat, monkeypatch, fstype, opts):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw"),
        SimpleNamespace(mountpoint=str(world.home), fstype=fstype, opts=opts),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda **_: mounts)
    assert "--to" in world.json("restore", "--yes", code=12)["error"]["hint"]
    world.run("restore", "latest", "--to", world.folder / "out")


@linux_only
@pytest.mark.slow
def test_on_a_terminal_enter_means_live(world, cursor, start_cursor):
    cursor.chat("c")
    editor = start_cursor()
    code, shown = on_a_terminal("snapshot", typed="\n")
    assert code == 0
    assert all(piece in shown for piece in (f"pid {editor.pid}", "Which", "copied while open"))
