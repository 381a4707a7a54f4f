"""The IDE's format before 1.0."""

import shutil

import pytest

from tests.support.kiro import PROJECT, START, OldHome, read
from tests.support.world import mostly_slow, tree, write


def test_case_22_a_hidden_entry(world, old):
    hidden, other = old.chat("a", "one", "two"), old.chat("b", "one", "two")
    world.snapshot()
    entries = old.entries()
    entries[other]["title"] = "Renamed"
    write(old.index, [entries[hidden] | {"hidden": True}, entries[other]])
    assert world.changes() == {hidden: "unlisted", other: "renamed"}
    assert world.restore() == {hidden: "relist"}
    assert old.entries() == entries


def test_an_entry_that_no_snapshot_has_is_made_from_the_chat(world, old):
    session = old.chat("c", "one", "two")
    old.index.unlink()
    world.snapshot()
    world.restore("--chat", session)
    entry = {
        "sessionId": session,
        "title": "Chat",
        "dateCreated": str(START + 1),
        "workspaceDirectory": PROJECT,
    }
    assert read(old.index) == [entry]


@pytest.mark.parametrize("content", mostly_slow([None, '{"executionId": "']))
def test_a_lost_reply_comes_back_under_a_chat_that_went_on(world, old, content):
    session = old.chat("c", "one", "two")
    world.snapshot()
    old.rewrite(session, "one", "two", "three", "four")
    old.execution(session, 1).unlink() if content is None else write(old.execution(session, 1), content)
    write(old.execution_list, {"executions": [{"executionId": f"{session}-3"}], "version": "3"})
    assert world.changes() == {session: "damaged"}
    world.restore()
    assert world.texts(session) == ["one", "two", "three", "four"]
    assert (old.executions(), read(old.execution_list)["version"]) == ({f"{session}-1", f"{session}-3"}, "3")


def test_executions_are_found_by_what_they_say(world, old):
    session = old.chat("c", "one", "two")
    renamed = old.execution(session, 1).rename(old.execution(session, 1).with_name("0a1b-2c"))
    unnamed = write(old.execution(session, 9), {"executionId": "x", "actions": [], "chatSessionId": session})
    foreign = write(old.execution(session, 8), {"executionId": "y", "actions": [], "chatSessionId": "other"})
    world.snapshot()
    world.wipe()
    world.restore()
    assert world.texts(session) == ["one", "two"]
    assert (renamed.exists(), unnamed.exists(), foreign.exists()) == (True, True, False)


def test_the_earliest_replies_are_in_growing_chat_files(world, old):
    session = old.chat("c", "one", "two")
    old.execution(session, 1).unlink()
    turns = [
        ("human", "<identity>You are Kiro"),
        ("bot", "I will follow these instructions."),
        ("human", "one"),
    ]
    turns += [("bot", "Looking."), ("tool", "a.py"), ("bot", "Found it.")]
    for name, length in (("b", 4), ("a", 6)):
        chat = [{"role": role, "content": text} for role, text in turns[:length]]
        write(old.execution_list.with_name(f"{name}.chat"), {"executionId": f"{session}-1", "chat": chat})
    assert world.texts(session) == ["one", "Looking.", "", "Found it."]


def test_a_logged_completion_stands_in_for_a_missing_execution(world, old):
    session = old.chat("c", "one", "two")
    old.execution(session, 1).unlink()
    assert world.texts(session) == ["one"]
    document = read(old.transcript(session))
    document["history"][1]["promptLogs"] = [{"completion": "logged"}]
    write(old.transcript(session), document)
    assert world.texts(session) == ["one", "logged"]


def test_a_chat_copied_to_another_project_without_its_entry(world, old):
    session, new = old.chat("c", "one", "two"), OldHome(world.home, project="/home/dev/caf???é")
    assert new.folder.parent != old.folder.parent  # base64 has slashes
    world.snapshot()
    write(new.transcript(session), read(old.transcript(session)) | {"workspaceDirectory": new.project})
    shutil.rmtree(old.folder)
    assert world.restore() == {session: "relist"}
    assert new.entries()[session]["workspaceDirectory"] == new.project
    assert world.changes() == {session: "moved"}


@pytest.mark.slow
@pytest.mark.parametrize("was_interrupted", [False, True])
def test_a_relink_takes_every_execution_of_the_chat(world, old, was_interrupted):
    session, new = old.chat("c", "one", "two"), OldHome(world.home, project="/home/dev/zoo")
    write(old.execution(session, 9), {"executionId": "x", "actions": [], "chatSessionId": session})
    for name, length in (("a", 1), ("b", 2)):
        turns = [{"role": "bot", "content": "Looking."}] * length
        write(old.execution_list.with_name(f"{name}.chat"), {"executionId": f"{session}-1", "chat": turns})
    files = tree(old.execution_list.parent)
    if was_interrupted:
        write(new.execution(session, 1), old.execution(session, 1).read_bytes())
    world.run("relink", PROJECT, new.project, "--yes")
    assert tree(new.execution_list.parent).keys() == files.keys()
    assert (new.executions(), old.executions()) == ({f"{session}-1"}, set())


@pytest.mark.slow
def test_replies_that_are_excluded_are_not_lost(world, old):
    session = old.chat("c", "one", "two")
    world.run("config", "set", "exclude", old.execution(session, 1).parent.name)
    assert (world.chats()[session]["damage"], world.texts(session)) == (None, ["one"])
