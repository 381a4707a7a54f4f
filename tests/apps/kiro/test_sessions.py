"""The format since 1.0, and conversion to it."""

import shutil

import pytest

from backup_tool.apps.kiro.sessions import bucket_of
from backup_tool.apps.registry import APPS
from backup_tool.system.processes import Process
from tests.support.kiro import (
    PROJECT,
    CliDatabaseHome,
    CliHome,
    CurrentHome,
    OldHome,
    read_lines,
    write_lines,
)
from tests.support.world import tree, write

FOUR = ["one", "two", "three", "four"]


def test_case_22_an_empty_shell_with_the_same_id(world, current):
    other = CurrentHome(world.home, "0000000000000000")
    session = current.chat("c", "one", "two")
    other.chat("New Session", session=session)
    files = tree(world.home / ".kiro/sessions")
    world.snapshot()
    assert [(c["title"], c["messages"]) for c in world.chats().values()] == [("About c", 2)]
    world.run("restore", "latest", "--to", world.folder / "out")
    assert tree(world.folder / "out/.kiro/sessions") == files
    current.delete(session)
    assert world.changes() == {session: "vanished"}
    world.restore()
    assert tree(world.home / ".kiro/sessions") == files


def test_an_empty_shell_in_the_chats_own_place_is_filled(world, current):
    session = current.chat("c", "one", "two")
    world.snapshot()
    write_lines(current.transcript(session), [{"id": "reopened", "payload": {"type": "session_start"}}])
    assert world.restore() == {session: "restore"}
    assert world.texts(session, "--snapshot", "now") == ["one", "two"]


def test_one_id_continued_as_another_chat_in_another_bucket(world, current):
    other = CurrentHome(world.home, "0000000000000000")
    session = current.chat("c", "one", "two")
    other.chat("d", "three", "four", session=session)
    files = tree(world.home / ".kiro/sessions")
    world.snapshot()
    assert sorted(world.texts(session)) == sorted(FOUR)
    current.delete(session)
    assert world.changes() == {session: "shrunk"}
    assert world.restore() == {session: "restore"}
    assert tree(world.home / ".kiro/sessions") == files


def test_another_bucket_is_a_move(world, current):
    session = current.chat("c", "one", "two")
    world.snapshot()
    current.folder(session).parent.rename(current.root / "sessions/0000000000000000")
    assert world.changes() == {session: "moved"}
    assert world.restore("--chat", session) == {session: "unchanged"}


@pytest.mark.parametrize(
    ("make", "new_id", "is_removed"),
    [
        (OldHome, "{}", True),
        (OldHome, "sess_{}", True),
        (OldHome, "sess_{}", False),
        (CliHome, "cli_{}_1a2b", True),
        (CliDatabaseHome, "cli_{}_1a_2b", True),
    ],
)
def test_conversion_is_a_move(world, current, make, new_id, is_removed):
    earlier = make(world.home)
    session = earlier.chat("c", *FOUR)
    world.snapshot()
    current.chat("c", *FOUR, session=new_id.format(session))
    if is_removed:
        earlier.delete(session)
    assert world.changes() == {session: "moved"}
    assert world.texts(session) == FOUR
    assert world.restore("--chat", session) == {session: "unchanged"}


def test_a_conversion_that_drops_turns_is_a_loss(world, current, old):
    session = old.chat("c", *FOUR)
    world.snapshot()
    current.chat("c", "one", "two", session=session)
    old.delete(session)
    assert world.changes() == {session: "shrunk"}
    world.restore()
    assert (old.listed(), world.lost()) == ({session}, {})


def test_a_removed_line_is_answered_by_an_added_one(world, current):
    session = current.chat("c", "one", "two")
    world.snapshot()
    current.log("remove", session)
    before = write(current.index, current.index.read_bytes() + b'{"op":"add","sessi').read_bytes()
    assert world.changes() == {session: "unlisted"}
    assert world.restore() == {session: "relist"}
    assert current.index.read_bytes().startswith(before + b'\n{"op":"add"')


def test_a_bad_line_that_a_snapshot_also_holds_is_mended_for_good(world, current):
    session = current.chat("c", *FOUR)
    whole = current.transcript(session).read_bytes()
    world.snapshot()
    write(current.transcript(session), whole.replace(b'"three"', b'"thr'))
    world.snapshot()
    assert world.lost() == {session: "damaged"}
    world.restore()
    assert (current.transcript(session).read_bytes(), world.lost()) == (whole, {})


def test_a_whole_folder_comes_back_without_locks_caches_and_bulk(world, current):
    session = current.chat("c", "one", "two")
    folder = current.folder(session)
    payloads = [
        {"type": "assistant", "operationType": "Reasoning", "content": "Hmm"},
        {"type": "tool_call", "toolName": "read", "args": {"path": "a"}},
        {"type": "tool_result", "content": "text of a"},
        {"type": "usage_summary"},
    ]
    write_lines(
        folder / "sub-executions/x.jsonl", ({"id": str(n), "payload": p} for n, p in enumerate(payloads))
    )
    write(folder / "publish.cursor", "3")
    files = tree(folder.parent)
    for name in (".lock", "../.index/index.json", "snapshots/1/main.py"):
        write(folder / name, "12345")
    assert world.json("sources")["sources"][0]["not_included"] == {"kiro.snapshots": 5}
    world.snapshot()
    shutil.rmtree(folder.parent)
    assert world.restore("--chat", session) == {session: "restore", f"{session}__x": "restore"}
    assert tree(folder.parent) == files
    shown = world.json("show", f"{session}__x")
    assert shown["chat"]["parent"] == session
    assert [
        m["thinking"] or m["tools"][0]["input"] or m["tools"][0]["output"] for m in shown["messages"]
    ] == [
        "Hmm",
        '{"path":"a"}',
        "text of a",
    ]


def test_a_format_that_has_changed_is_reported(world, current):
    session = current.chat("c", "one", "two")
    write_lines(
        current.transcript(session), ({"event": line} for line in read_lines(current.transcript(session)))
    )
    assert "format may have changed" in world.snapshot()["warnings"][0]


@pytest.mark.parametrize(
    ("is_own", "name", "exe"),
    [
        (True, "Electron", "/Applications/Kiro.app/Contents/MacOS/Electron"),
        (True, "Kiro.exe", r"C:\Programs\Kiro\Kiro.exe"),
        (True, "node", "/home/a/.kiro-server/bin/1/node"),
        (True, "kiro-cli-chat", "/home/a/.local/bin/kiro-cli-chat"),
        (False, "zsh (kiro-cli-term)", "/home/a/.local/bin/kiro-cli-term"),
        (False, "shakiro", "/usr/bin/shakiro"),
    ],
)
def test_kiros_own_programs(is_own, name, exe):
    assert APPS["kiro"].program.is_own(Process(1, name, exe)) is is_own


@pytest.mark.slow
def test_a_file_that_does_not_parse_is_not_taken_for_an_empty_shell(world, current):
    session = current.chat("c", "one", "two")
    target = write(CurrentHome(world.home, bucket_of(["/new"])).transcript(session), '{"only": "he\n')
    world.run("relink", PROJECT, "/new", "--yes", code=3)
    assert target.read_text() == '{"only": "he\n'
