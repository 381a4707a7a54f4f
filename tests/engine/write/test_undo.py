import errno
import shutil

import pytest

from tests.support.cursor import CursorHome, line
from tests.support.world import dump, mostly_slow, write


@pytest.fixture(params=mostly_slow("DABC"))
def restored(request, world):
    """Two chats that were lost and have just been restored."""
    cursor = CursorHome(world.home, request.param)
    for chat_id in ("other", "one", "two"):
        cursor.chat(chat_id)
    world.snapshot()
    cursor.delete("one")
    cursor.delete("two")
    world.restore()
    return cursor


def on_disk(world):
    return {chat_id: chat["damage"] for chat_id, chat in world.chats("--snapshot", "now").items()}


def test_a_chat_that_went_on_is_kept_whole_and_reported(world, restored):
    restored.say("one", "newer work")
    assert {chat["id"]: chat["action"] for chat in world.undo(code=3)["chats"]} == {
        "one": "conflict",
        "two": "undo",
    }
    assert on_disk(world) == {"other": None, "one": None}
    assert set(restored.sidebar()) == {"other", "one"}
    assert world.texts("one") == ["question one", "answer one", "newer work"]


def test_a_new_chat_keeps_its_entry_and_the_blobs_that_it_shares(world, restored):
    restored.chat("fork", "question one", "answer one", "forked")
    world.undo()
    assert on_disk(world) == {"other": None, "fork": None}
    assert set(restored.sidebar()) == {"other", "fork"}
    assert not any(b"answer two" in (row[3] or b"") for row in dump(restored.database)["cursorDiskKV"])


def test_restores_are_undone_last_first(world, cursor):
    cursor.chat("one")
    cursor.chat("two")
    world.snapshot()
    cursor.delete("one")
    cursor.delete("two")
    states = []
    for chat_id in ("one", "two"):
        states.append(world.state())
        world.restore("--chat", chat_id)
    after = world.state()
    assert world.json("undo", "--dry-run")["actions"]
    assert world.state() == after
    while states:
        world.undo()
        assert world.state() == states.pop()
    assert world.undo()["actions"] == []


def test_a_created_database_that_is_now_in_use_stays(world, cursor):
    cursor.chat("old")
    world.snapshot()
    shutil.rmtree(cursor.data)
    world.restore()
    cursor.chat("new")
    world.undo()
    assert list(cursor.sidebar()) == ["new"]
    assert cursor.get("composer.composerHeaders.migratedToTable") == 1


def test_a_file_is_put_back_with_its_time_unless_it_has_grown(world, cursor):
    for name in ("still", "grown"):
        write(cursor.transcript(name), line("user", name) + line("assistant", "ok"))
    world.snapshot()
    for name in ("still", "grown"):
        write(cursor.transcript(name), line("user", name))
    cut_at = cursor.transcript("still").stat().st_mtime_ns
    world.restore()
    write(cursor.transcript("grown"), cursor.transcript("grown").read_text() + line("user", "more"))
    world.undo(code=3)
    assert (world.texts("still", "--snapshot", "now"), world.texts("grown")) == (
        ["still"],
        ["grown", "ok", "more"],
    )
    assert cursor.transcript("still").stat().st_mtime_ns == cut_at


def test_a_subagent_stays_with_a_parent_that_went_on(world, cursor):
    cursor.chat("parent")
    cursor.chat("child", subagentInfo={"parentComposerId": "parent"})
    world.snapshot()
    cursor.delete("parent")
    cursor.delete("child")
    world.restore()
    cursor.say("parent", "more")
    world.undo(code=3)
    assert on_disk(world) == {"parent": None, "child": None}


@pytest.mark.slow
def test_a_file_that_cannot_be_read_is_not_taken_for_one_that_is_gone(world, claude, monkeypatch):
    def fail(_stream):
        raise OSError(errno.EIO, "Input/output error")

    claude.chat("c")
    note = write(claude.root / "projects/-p-api/memory/note.md", "first")
    snapshot = world.snapshot()["id"]
    write(note, "second")
    world.run("restore", snapshot, "--exact", "--yes")
    write(note, "NEWER")
    monkeypatch.setattr("backup_tool.engine.views.live.digest_of", fail)
    assert world.undo(code=1)["error"]["code"] == "unreadable"
    assert note.read_text() == "NEWER"


@pytest.mark.slow
def test_nothing_is_undone_if_what_the_journal_saved_is_damaged(world, claude):
    claude.chat("a")
    claude.chat("b")
    snapshot = world.snapshot()["id"]
    claude.say("a", "newer")
    earlier = set(world.repo.glob("packs/*/*"))
    world.snapshot()
    (with_newer,) = set(world.repo.glob("packs/*/*")) - earlier
    claude.say("b", "newer too")
    world.restore(snapshot, "--chat", "a", "--chat", "b", "--overwrite")
    with_newer.unlink()
    before = world.state()
    assert "error" in world.undo(code=1)
    assert world.state() == before
    assert "did not finish" not in world.run("snapshots").err
