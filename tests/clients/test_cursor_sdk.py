"""Cursor's SDK writes the stores, and continues the chats that chatbak puts back."""

import shutil

import pytest

from tests.clients.client import KEY
from tests.clients.other_registries import PypiSandbox
from tests.support.archives import members
from tests.support.client_project import places_with
from tests.support.doctor import findings
from tests.support.world import sql

pytestmark = pytest.mark.clients


def test_its_chats_are_read_restored_and_continued(world, project):
    sdk = PypiSandbox("CursorSdk", world.home, project)
    chat, other = sdk.visit(("hold", "First é", "second"), ("say", "a private matter"))
    assert world.snapshot()["warnings"] == []
    found = world.chats()[chat]
    assert (found["title"], found["project"], found["remnant"]) == ("First é", str(project), False)
    turns = ["First é", "Mock reply to: First é", "second", "Mock reply to: second"]
    assert (world.texts(chat), findings(world)) == (turns, {})
    world.run("archive", "latest", archive := world.folder / "one.tar.zst", "--chat", chat)
    packed = b"".join(members(archive).values())
    assert (b"Mock reply to: second" in packed, b"a private matter" in packed) == (True, False)

    (index,) = world.home.rglob("index.db")
    sql(index, "DELETE FROM run_events; DELETE FROM runs; DELETE FROM agents")
    for store in world.home.rglob("store.db"):
        sql(store, "DELETE FROM blobs WHERE rowid % 2")
    assert world.texts(chat, "--snapshot", "now") == turns, "the transcript that the SDK wrote is left"
    assert set(world.lost().values()) == {"vanished"}
    assert world.restore()[chat] == "restore"
    assert sdk.resume(chat) == ["First é", "second"]

    shutil.rmtree(world.home / ".cursor")
    assert world.restore()[other] == "restore"
    assert sdk.resume(other) == ["a private matter"]


def test_an_erased_chat_and_an_ignored_project_leave_nothing(world, project):
    sdk = PypiSandbox("CursorSdk", world.home, project)
    chat, other = sdk.visit(("say", "a public matter"), ("say", "a private matter"))
    world.snapshot()
    assert places_with(world, KEY) == []
    world.run("erase", other, "--yes")
    world.snapshot()
    assert places_with(world, "a private matter") == []
    shutil.rmtree(world.home / ".cursor")
    assert world.restore() == {chat: "restore"}
    assert sdk.resume(chat) == ["a public matter"]

    world.run("ignore", project)
    sdk.visit(("say", "an ignored matter"))
    world.snapshot()
    assert places_with(world, "an ignored matter") == []
