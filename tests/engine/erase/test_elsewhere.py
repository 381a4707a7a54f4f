"""Erased text at a destination, and on other machines."""

import os
import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.system.storage.folder import Folder
from tests.engine.erase.conftest import PRIVATE, WITH_KEY, erase, holders, ids, secret_id
from tests.engine.offsite.conftest import flip
from tests.support.claude_code import ClaudeHome
from tests.support.client_project import record_erasure
from tests.support.cursor import CursorHome
from tests.support.secrets import GITHUB
from tests.support.world import PROJECT, sql, tree


@pytest.fixture
def pushed(world, claude, drive):
    claude.chat("private", *PRIVATE)
    claude.chat("other", "one", "two")
    world.snapshot()
    claude.say("other", "three", "four")
    world.snapshot()
    world.run("push", drive, "--no-encrypt")


def test_a_pull_before_the_push_brings_nothing_back(world, pushed, drive):
    assert erase(world, "private")["destinations"] == [str(drive)]
    assert "still holds erased text" in world.run("status", code=4).out
    files = tree(world.repo)
    assert world.json("pull")["files"] == 0
    assert tree(world.repo) == files
    assert world.json("push")["deleted_files"]
    assert holders(world, "Initech") == []
    world.run("status")
    elsewhere = ("--repo", world.folder / "new repo")
    world.run("pull", drive, *elsewhere)
    assert ids(world, *elsewhere) == ids(world)
    assert "begun on another machine" not in world.run("status", *elsewhere, code=None).out
    world.run("verify", "--deep", *elsewhere)


@pytest.mark.slow
def test_a_snapshot_during_a_first_pull_does_not_count_as_erased_from(world, pushed, drive, monkeypatch):
    def get_beside_a_snapshot(folder, name, target, get=Folder.get):
        if name.endswith(".pack"):
            world.snapshot(*desktop)
        return get(folder, name, target)

    erase(world, "private")
    world.run("push")
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    ClaudeHome(world.home / "desktop").chat("private", *PRIVATE)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "get", get_beside_a_snapshot)
        world.run("pull", drive, *desktop)
    assert "begun on another machine" in world.run("status", *desktop, code=4).out


@pytest.mark.soak
def test_nothing_is_deleted_until_the_replacements_read_back(world, pushed, drive, monkeypatch):
    def put_badly(self, name, path, put=Folder.put):
        put(self, name, path)
        if name.endswith(".pack"):
            flip(drive / name)

    erase(world, "private")
    old = set(tree(drive))
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", put_badly)
        assert "Nothing was deleted" in world.run("push", code=1).err
    assert old <= tree(drive).keys()
    for _ in range(3):  # each run finds, or sends again, a damaged pack
        world.run("push", code=None)
    assert holders(world, "Initech") == []


@pytest.mark.slow
def test_a_snapshot_that_is_only_at_the_destination(world, claude, drive):
    claude.chat("leaky", WITH_KEY, "ok")
    for day in range(3):
        claude.say("leaky", f"day {day}")
        world.snapshot()
    world.run("push", drive, "--no-encrypt")
    world.run("prune", "--keep-last", 1)
    (problem,) = erase(world, "--secret", secret_id(world), code=3)["not_erased"]
    assert "chatbak pull" in problem
    world.run("push")
    assert problem in [each["message"] for each in world.json("status", code=4)["problems"]]
    erase(world, code=3)

    assert len(world.json("pull")["snapshots"]) == 2
    assert [name for name in holders(world, GITHUB) if not name.startswith(str(drive))] == []
    erase(world)
    world.run("push")
    assert holders(world, GITHUB) == []
    assert len(world.texts("leaky", "--snapshot", "latest~2")) == 3
    world.run("status")
    world.run("verify", "--remote")


@pytest.mark.soak
def test_another_machine_is_named_and_finishes_it(world, pushed, drive):
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    ClaudeHome(world.home / "desktop").chat("private", *PRIVATE)
    world.snapshot(*desktop)
    world.run("pull", drive, *desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    world.run("push")
    assert erase(world, "private")["other_machines"]
    world.run("push")

    world.run("pull")
    assert [name for name in holders(world, "Initech") if name.startswith(str(world.repo))] == []
    world.run("pull", *desktop)
    assert "begun on another machine" in world.run("status", *desktop, code=4).out
    erase(world, *desktop)
    for options in (desktop, ()):
        world.run("push", *options)
    for options in (desktop, ()):
        world.run("pull", *options)
        world.run("verify", "--deep", *options)
    assert holders(world, "Initech") == []
    assert sorted(ids(world)) == sorted(ids(world, *desktop))
    assert len(ids(world)) == 3


@pytest.mark.soak
def test_an_encrypted_destination(world, claude, remote):
    claude.chat("private", *PRIVATE)
    claude.chat("other")
    world.snapshot()
    world.run("push", remote)
    old = {*remote.objects("packs"), *remote.objects("snapshots")}
    erase(world, "private")
    world.run("push")
    assert not any(path.exists() for path in old)
    world.run("verify", "--remote")


@pytest.mark.soak
def test_a_repository_of_the_first_release(world):
    shutil.copytree(PROJECT / "fixtures/repository-1-full", world.repo)
    chats = world.chats("--all")
    erase(world, min(chats))
    world.run("verify", "--deep")
    assert world.chats("--all").keys() == chats.keys() - {min(chats)}


@pytest.mark.slow
def test_replacements_from_another_machine_are_sent_before_the_originals_go(world, pushed, drive):
    (own_part,) = drive.glob("parts/*")
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    (world.home / "desktop").mkdir()
    world.run("pull", drive, *desktop)
    erase(world, "private", *desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    world.run("pull")
    erase(world)
    world.run("push")
    assert holders(world, "Initech") == []
    assert {path.stem for path in own_part.glob("snapshots/*")} == set(ids(world))


@pytest.mark.slow
def test_a_secret_that_was_cut_short_goes_on_a_machine_that_has_only_its_hash(world, claude):
    claude.chat("a-title", f"Deploy {GITHUB[:-2]}", "Done")
    claude.chat("whole", WITH_KEY, "Done")
    world.snapshot()
    record_erasure(world, secrets={"key": GITHUB.encode()})
    erase(world)
    assert holders(world, GITHUB[:-2]) == []


def test_what_a_killed_push_left_goes_too(world, pushed):
    (scratch,) = world.folder.glob("own-home/**/destinations/tmp")
    leftover = shutil.copy(max(world.repo.glob("packs/*/*")), scratch)
    erase(world, "private")
    assert not os.path.exists(leftover)


@pytest.mark.slow
def test_a_later_pull_loses_the_blobs_that_a_deleted_chat_left_on_another_machine(world, drive):
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    cursor = CursorHome(world.home / "desktop")
    cursor.chat("private", *PRIVATE)
    cursor.chat("other", "one", "two")
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    world.run("pull", drive)
    erase(world, "private", code=None)

    cursor.remove("*:private*")  # which leaves its blobs
    cursor.unlist("private")
    cursor.transcript("private").unlink()
    world.run("snapshot", *desktop, code=None)
    world.run("push", *desktop)
    (pulled,) = world.json("pull", drive)["snapshots"]
    assert [name for name in holders(world, "Initech") if name.startswith(str(world.repo))] == []
    assert world.texts("other", "--snapshot", pulled["id"]) == ["one", "two"]


@pytest.mark.slow
def test_a_push_sends_no_erased_text_that_an_interrupted_pull_left(world, pushed, drive, monkeypatch):
    def get_only_packs(folder, name, target, get=Folder.get):
        if "/snapshots/" in name:
            raise KeyboardInterrupt
        return get(folder, name, target)

    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    theirs = ClaudeHome(world.home / "desktop")
    theirs.chat("private", *PRIVATE, "And one more word on Initech")
    theirs.chat("theirs", "five", "six")
    world.snapshot(*desktop)
    erase(world, "private")
    world.run("push")
    world.run("push", drive, "--no-encrypt", *desktop)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "get", get_only_packs)
        world.run("pull", code=130)

    second = world.folder / "second drive"
    world.run("push", second, "--no-encrypt")
    assert [name for name in holders(world, "Initech") if name.startswith(str(second))] == []
    world.run("pull", drive)
    assert world.texts("theirs") == ["five", "six"]
    world.run("verify", "--deep")


@pytest.mark.slow
def test_a_restore_keeps_the_blobs_that_another_machines_erased_chat_used_too(world, cursor, drive):
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    CursorHome(world.home / "desktop").chat("private", "one", "two", *PRIVATE)
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    cursor.chat("mine", "one", "two")
    blobs, mine = cursor.keys("agentKv:*"), world.snapshot()["id"]
    world.run("pull", drive)
    erase(world, "private", code=None)

    shutil.rmtree(cursor.data)
    world.restore(mine, "--exact")
    assert cursor.keys("agentKv:*") == blobs


@pytest.mark.slow
def test_a_pulled_snapshot_that_lists_no_chats_keeps_the_blobs_known_to_be_shared(
    world, cursor, drive, monkeypatch
):
    cursor.chat("private", "one", "two", *PRIVATE)
    cursor.chat("other", "one", "two")
    world.snapshot()
    erase(world, "private")
    cursor.say("other", "three", "four")
    world.snapshot()  # which learns anew what the erased chat uses, as that is still on disk

    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    theirs = CursorHome(world.home / "desktop")
    theirs.chat("other", "one", "two")
    with monkeypatch.context() as patch:
        patch.setattr(type(APPS["cursor"].reader), "chats", lambda *_: 1 / 0)
        world.run("snapshot", *desktop, code=None)
    world.run("push", drive, "--no-encrypt", *desktop)
    (pulled,) = world.json("pull", drive)["snapshots"]
    world.run("restore", pulled["id"], "--to", world.folder / "out", "--yes")
    (database,) = (world.folder / "out").rglob("globalStorage/state.vscdb")
    stored = sql(database, "SELECT key FROM cursorDiskKV WHERE key GLOB 'agentKv:*'")
    assert {key for (key,) in stored} == theirs.keys("agentKv:*")


@pytest.mark.slow
def test_damage_that_stops_erasing_from_a_pull_does_not_stop_pushes(world, claude, pushed, drive):
    erase(world, "private")
    world.run("push")
    desktop = "--home", world.home / "desktop", "--repo", world.folder / "desktop repo"
    ClaudeHome(world.home / "desktop").chat("theirs", "five", "six")
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    claude.say("other", "seven", "eight")
    (world.repo / f"snapshots/{world.snapshot()['id']}.json").unlink()
    assert "is gone" in world.run("pull", code=None).err

    claude.say("other", "nine", "ten")
    newest = world.snapshot()["id"]
    result = world.run("push", code=None)
    assert list(drive.rglob(f"snapshots/{newest}.json*"))
    assert "may hold erased text" in result.err
