"""An erasure stops when it has replaced only the snapshots that tell what the others must lose."""

from contextlib import contextmanager

import pytest

from backup_tool.errors import WriteFailed
from backup_tool.repo.repository import Repository
from tests.engine.erase.conftest import erase, holders
from tests.engine.erase.test_remains import REPLY, begin_a_reply
from tests.engine.privacy.test_unlisted import desktop_of
from tests.support.client_project import CLIENT

pytestmark = pytest.mark.slow


@contextmanager
def stopping_after_one_snapshot(monkeypatch):
    done = []

    def commit(repository, manifest, commit=Repository.commit):
        if done:
            raise WriteFailed("Stopped.", "")
        done.append(commit(repository, manifest))

    with monkeypatch.context() as patch:
        patch.setattr(Repository, "commit", commit)
        yield


@pytest.mark.parametrize("command", ["pull", "erase", "prune"])
@pytest.mark.parametrize("earlier_projects", [[None], [CLIENT, "/p/api"]])
def test_a_pulled_chat_that_came_into_the_project_late(world, cursor, monkeypatch, command, earlier_projects):
    (other, desktop), drive = desktop_of(world), world.folder / "drive"
    for project in (*earlier_projects, CLIENT):
        other.chat("theirs", REPLY, "two", project=project or CLIENT, listed=bool(project), transcript=False)
        world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    cursor.chat("known", project=CLIENT)
    world.snapshot()
    erase(world, "--project", CLIENT)
    with stopping_after_one_snapshot(monkeypatch):
        assert "Stopped." in world.run("pull", drive, code=1).err
    assert "was interrupted" in world.run("status", code=4).out
    if command == "prune":
        world.run("prune", code=3)
    world.run(*(("pull", drive) if command == "pull" else ("erase", "--yes")))
    assert [name for name in holders(world, "Initech") if name.startswith(str(world.repo))] == []
    world.run("verify", "--deep")


def test_a_blob_that_its_chat_claimed_only_later(world, cursor, monkeypatch):
    cursor.chat("ours", "one", "two", transcript=False)
    cursor.chat("private", "How much?", project=CLIENT, transcript=False)
    begin_a_reply(cursor)
    world.snapshot()
    cursor.say("private", REPLY)
    world.snapshot()
    cursor.delete("private")
    with stopping_after_one_snapshot(monkeypatch):
        assert "Stopped." in world.run("erase", "private", "--yes", code=1).err
    assert "chatbak erase" in world.run("prune", code=3).err
    erase(world)
    assert holders(world, "Initech") == []


def test_a_replaced_snapshot_that_is_damaged_does_not_stop_it(world, claude, monkeypatch):
    claude.chat("private", REPLY)
    newest = [world.snapshot()["id"] for _ in range(2)][-1]
    with stopping_after_one_snapshot(monkeypatch):
        world.run("erase", "private", "--yes", code=1)
    (world.repo / f"snapshots/{newest}.json").write_text("{")
    erase(world)
    assert holders(world, "Initech") == []
