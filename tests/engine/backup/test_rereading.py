"""After an upgrade, the chats that an older reader missed are lost chats like any others."""

import shutil
from contextlib import contextmanager
from unittest import mock

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup import rereading
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import NoSpace, RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from tests.support.client_project import places_with

pytestmark = pytest.mark.slow
NEWS = "that an older chatbak could not read"
KEEP_NO_PERIODS = [f"--keep-{period}=0" for period in ("hourly", "daily", "weekly", "monthly")]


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


def snapshots(world):
    return [each["id"] for each in world.json("snapshots")["snapshots"]]


@pytest.fixture
def missed(world, cursor):
    """A chat that grew, and was deleted, before a reader could see it."""
    cursor.chat("seen", "one", "two")
    with older_reader("cursor", "missed"):
        cursor.chat("missed", "the walrus", "two", transcript=False, project="/p/zoo")
        world.snapshot()
        cursor.say("missed", "three", "its tusks")
        world.snapshot()
        cursor.delete("missed")
        cursor.say("seen", "three", "four")
        world.snapshot()
        assert world.lost() == {}


def test_it_is_reported_once_and_comes_back_whole(world, missed):
    before = snapshots(world)
    assert NEWS in "".join(world.snapshot()["warnings"])
    assert world.lost() == {"missed": "vanished"}
    assert (len(snapshots(world)), len(set(before) - set(snapshots(world)))) == (4, 1)
    assert len(world.texts("missed", "--snapshot", before[1])) == 4  # its old id still names it
    with mock.patch.object(rereading, "list_chats", side_effect=AssertionError):
        assert world.snapshot()["warnings"] == []
    world.run("prune", "--keep-last", 1)
    world.run("verify", "--deep")
    assert world.restore() == {"missed": "restore"}
    assert world.texts("missed", "--snapshot", "now") == ["the walrus", "two", "three", "its tusks"]


def test_its_project_can_be_erased(world, missed):
    world.snapshot()
    world.run("erase", "--project", "/p/zoo", "--yes")
    world.snapshot()
    assert (world.lost(), places_with(world, "the walrus")) == ({}, [])


def test_a_project_that_was_erased_before_does_not_come_back(world, cursor, missed):
    cursor.chat("known", project="/p/zoo")
    world.run("erase", "--project", "/p/zoo", "--yes")
    warnings = "".join(world.snapshot()["warnings"])
    assert (world.lost(), NEWS in warnings, "`chatbak erase`" in warnings) == ({}, False, True)
    world.run("erase", "--yes")
    assert places_with(world, "the walrus") == []


def test_an_ignored_project_stays_hidden_and_can_be_erased(world, missed):
    world.run("ignore", "/p/zoo")
    assert (world.snapshot()["warnings"], world.lost()) == ([], {})
    world.run("erase", "--project", "/p/zoo", "--yes")
    assert places_with(world, "the walrus") == []


def test_prune_lets_go_of_it_once_it_is_forgotten(world, missed):
    world.snapshot()
    world.run("prune", "--keep-last", 1, *KEEP_NO_PERIODS)
    assert places_with(world, "its tusks")
    world.run("forget", "missed", "--yes")
    world.run("prune", "--keep-last", 1, *KEEP_NO_PERIODS)
    assert places_with(world, "its tusks") == []


def test_what_the_user_had_overwritten_is_no_loss(world, claude):
    claude.chat("c", "one", "two")
    with older_reader("claude-code", "missed"):
        first = world.snapshot()["id"]
        claude.say("c", "three", "four")
        claude.chat("missed")
        world.restore(first, "--chat", "c", "--overwrite")
    claude.delete("missed")
    world.snapshot()
    assert world.lost() == {"missed": "vanished"}


def test_two_apps_in_one_snapshot_and_a_pushed_copy(world, claude, cursor, tmp_path):
    claude.chat("a"), claude.chat("b"), cursor.chat("c", transcript=False), cursor.chat("d")
    with older_reader("claude-code", "a"), older_reader("cursor", "c"):
        world.snapshot()
    world.run("push", tmp_path / "away", "--no-encrypt")
    claude.delete("a"), cursor.delete("c")
    world.snapshot()
    world.run("push", "--prune")
    shutil.rmtree(world.repo)
    world.run("pull", tmp_path / "away")
    assert (world.lost(), len(snapshots(world))) == ({"a": "vanished", "c": "vanished"}, 2)


def test_a_lost_cache_changes_no_snapshot_again(world, missed):
    world.snapshot()
    before = snapshots(world)
    (marks,) = world.folder.rglob("reread")
    shutil.rmtree(marks)
    assert (world.snapshot()["warnings"], snapshots(world)[:-1]) == ([], before)


def test_a_damaged_snapshot_does_not_hide_those_before_it(world, missed):
    damaged, files = snapshots(world)[-1], SnapshotTables.files

    def failing(tables, manifest, tool):
        if manifest.id == damaged:
            raise RepositoryDamaged("A pack is missing.")
        return files(tables, manifest, tool)

    with mock.patch.object(
        rereading, "SnapshotTables", type("Damaged", (SnapshotTables,), {"files": failing})
    ):
        assert "could not be read again" in "".join(world.snapshot()["warnings"])
    assert world.lost() == {"missed": "vanished"}


def test_one_damaged_snapshot_is_named_once_for_all_its_apps(world, claude, codex):
    claude.chat("c")
    codex.chat("d")
    world.snapshot()
    for path in world.repo.glob("snapshots/*"):
        fields = read_document(path)
        for tool in fields["tools"].values():
            tool["reader"] = 1
        write_document(path, fields)
    errors = [RepositoryDamaged(f"Frame {number} is missing.") for number in (1, 2)]
    with mock.patch.object(rereading._Rereader, "reread", side_effect=errors):
        assert "".join(world.snapshot()["warnings"]).count("could not be read again") == 1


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
    before = snapshots(world)
    assert (world.snapshot()["warnings"], snapshots(world)[:-1]) == ([], before)


@pytest.mark.parametrize("winner", ["0", "f"])
def test_another_machine_erases_from_the_same_snapshot(world, claude, winner):
    """Both replace it, and the ids decide which replacement counts."""
    drive = world.folder / "drive"
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    (world.home / "desktop").mkdir()
    claude.chat("missed"), claude.chat("private", "the walrus has a plan"), claude.chat("other")
    with older_reader("claude-code", "missed"):
        world.snapshot()
    world.run("push", drive, "--no-encrypt")
    world.run("pull", drive, *desktop)
    world.run("erase", "private", "--yes", *desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    claude.delete("missed"), claude.delete("private")
    with mock.patch.object(rereading, "new_id", return_value=winner * 16):
        world.snapshot()
    world.run("push"), world.run("pull"), world.run("erase", "--yes"), world.snapshot(), world.run("push")
    world.run("pull", *desktop), world.run("push", *desktop)
    world.run("verify", "--deep"), world.run("verify", "--deep", *desktop)
    assert places_with(world, "the walrus") == []
    assert world.restore() == {"missed": "restore"}
