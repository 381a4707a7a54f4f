"""After an upgrade, the chats that an older reader missed are lost chats like any others."""

from contextlib import contextmanager
from unittest import mock

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup import rereading
from backup_tool.errors import NoSpace
from tests.support.client_project import places_with

pytestmark = pytest.mark.slow
NEWS = "that an older chatbak could not read"


@contextmanager
def older_reader(tool, missed):
    """It does not understand the chat `missed`. If that is None, it fails."""
    app, read = APPS[tool], APPS[tool].reader.chats

    def chats(view, reading):
        assert missed
        for chat in read(view, reading):
            if chat.id == missed:
                (root,) = (tree.root for tree in view if tree.root.key == chat.store.root)
                reading.not_understood.append(str(root.path / chat.store.path))
            else:
                yield chat

    with mock.patch.dict(vars(app), reader_version=2), mock.patch.object(app.reader, "chats", chats):
        yield


def imports(world):
    return [each for each in world.json("snapshots")["snapshots"] if each["reason"] == "imported"]


@pytest.fixture
def missed(world, cursor):
    """A chat that grew, and was deleted, before a reader could see it."""
    cursor.chat("seen", "one", "two")
    with older_reader("cursor", "missed"):
        cursor.chat("missed", "the walrus", "two", transcript=False, project="/p/zoo")
        world.snapshot()
        cursor.say("missed", "three", "four")
        world.snapshot()
        cursor.delete("missed")
        cursor.say("seen", "three", "four")
        world.snapshot()
        assert world.lost() == {}


def test_it_is_reported_once_and_comes_back_whole(world, missed):
    assert NEWS in "".join(world.snapshot()["warnings"])
    assert (world.lost(), len(imports(world))) == ({"missed": "vanished"}, 1)
    with mock.patch.object(rereading, "list_chats", side_effect=AssertionError):
        assert world.snapshot()["warnings"] == []
    world.run("prune", "--keep-last", 1)
    world.run("verify", "--deep")
    assert world.restore() == {"missed": "restore"}
    assert world.texts("missed", "--snapshot", "now") == ["the walrus", "two", "three", "four"]


def test_its_project_can_be_erased(world, missed):
    world.snapshot()
    world.run("erase", "--project", "/p/zoo", "--yes")
    world.snapshot()
    assert (world.lost(), places_with(world, "the walrus")) == ({}, [])


def test_a_failure_costs_only_a_warning_and_is_made_up_for(world, missed):
    with mock.patch.object(rereading, "store_catalogue", side_effect=NoSpace("The disk is full.", "")):
        assert "could not be read again" in "".join(world.snapshot()["warnings"])
    world.snapshot()
    assert world.lost() == {"missed": "vanished"}


def test_a_reader_that_failed(world, claude):
    claude.chat("gone"), claude.chat("there")
    with older_reader("claude-code", None):
        world.snapshot(code=3)
    claude.delete("gone")
    world.snapshot()
    assert world.restore() == {"gone": "restore"}


def test_nothing_is_added_for_a_chat_that_is_still_there(world, claude):
    claude.chat("c")
    with older_reader("claude-code", "c"):
        world.snapshot()
    claude.say("c", "three", "four")
    assert (world.snapshot()["warnings"], imports(world)) == ([], [])
