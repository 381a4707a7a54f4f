import shutil

import pytest

from tests.support.world import sql

pytestmark = pytest.mark.clients


def rollout(world, chat):
    (path,) = world.home.glob(f".codex/*sessions/**/*{chat}.jsonl")
    return path


def assert_whole(codex, chat, *prompts):
    assert codex.shown(chat) == list(prompts)
    assert codex.resume(chat) == list(prompts)


@pytest.mark.parametrize("how", ["by Codex", "with the whole folder"])
def test_deleted_chats_are_listed_by_name_and_resume(world, codex, project, how):
    parent = codex.start("The parent é", "one [shell]", "two")
    fork = codex.fork(parent, "The fork", "three")
    boss = codex.start("Delegated", "Survey it [agent]")
    reverted = codex.start("Reverted", "kept", "dropped")
    codex.revert(reverted, "instead")
    legacy = codex.start("Legacy", "old [shell]", historyMode="legacy")
    archived = codex.start("Put away", "later")
    codex.run("archive", archived)
    names = codex.listed()
    assert len(names) == 6
    world.snapshot()
    assert {chat["project"] for chat in world.chats().values()} == {str(project)}

    if how == "by Codex":
        names[codex.start("Newer", "new")] = "Newer"
        for chat in (fork, parent, boss, reverted, legacy, archived):
            codex.run("delete", "--force", chat)
        assert list(codex.listed().values()) == ["Newer"]
    else:
        shutil.rmtree(world.home / ".codex")
    assert sorted(world.changes().values()).count("vanished") == 7

    assert world.restore("--chat", fork) == {fork: "restore", parent: "restore"}
    assert len(world.restore()) == 5
    assert (codex.listed(), codex.listed(archived=True)) == (names, {archived: "Put away"})
    assert_whole(codex, fork, "one [shell]", "two", "three")
    assert_whole(codex, parent, "one [shell]", "two")
    assert_whole(codex, boss, "Survey it [agent]")
    assert_whole(codex, reverted, "kept", "instead")
    assert_whole(codex, legacy, "old [shell]")
    codex.run("unarchive", archived)
    assert_whole(codex, archived, "later")
    assert world.lost() == {}


def test_a_rolled_back_file_is_extended_and_the_window_follows(world, codex):
    chat = codex.start("Rolled back", "one")
    earlier = rollout(world, chat).read_bytes()
    codex.say("two", chat)
    world.snapshot()
    rollout(world, chat).write_bytes(earlier)
    assert world.changes() == {chat: "shrunk"}
    assert world.restore() == {chat: "restore"}
    assert_whole(codex, chat, "one", "two")


def test_overwriting_with_an_older_version_clears_the_newer_turns_from_the_window(world, codex):
    chat = codex.start("Overwritten", "one")
    world.snapshot()
    codex.say("two", chat)
    assert world.restore("latest", "--chat", chat, "--overwrite") == {chat: "restore"}
    assert codex.shown(chat) == ["one"]
    world.undo()
    assert_whole(codex, chat, "one", "two")


def test_a_parent_that_went_on_differently_and_its_lost_fork_both_come_back(world, codex):
    parent = codex.start("Two ways", "one")
    earlier = rollout(world, parent).read_bytes()
    codex.say("two", parent)
    fork = codex.fork(parent, "The fork", "three")
    world.snapshot()
    codex.run("delete", "--force", fork)
    rollout(world, parent).write_bytes(earlier)
    codex.say("not two", parent)
    assert world.restore() == {parent: "copy", fork: "restore"}
    (copy,) = world.chats().keys() - {parent, fork}
    assert codex.listed() == {parent: "Two ways", copy: "Two ways (restored copy)", fork: "The fork"}
    assert_whole(codex, copy, "one", "two")
    assert_whole(codex, fork, "one", "two", "three")
    assert codex.resume(parent) == ["one", "not two"]
    assert world.lost() == {}


def test_a_chat_that_no_snapshot_has_a_row_for_is_listed(world, codex):
    chat = codex.start("Never indexed", "one")
    sql(world.home / ".codex/state_5.sqlite", "DELETE FROM threads")
    world.snapshot()
    rollout(world, chat).unlink()
    world.restore()
    assert codex.listed() == {chat: "Never indexed"}
    assert_whole(codex, chat, "one")


def test_the_migration_of_a_legacy_chat_is_no_loss(world, codex):
    chat = codex.start("Legacy", "one [shell]", "two", historyMode="legacy")
    world.snapshot()
    before = rollout(world, chat).read_bytes()
    codex.run("migrate-rollouts", "--apply")
    assert not rollout(world, chat).read_bytes().startswith(before)
    assert world.changes() == {}


def test_an_exact_restore_gives_an_index_that_codex_opens(world, codex):
    chat = codex.start("Kept", "one")
    snapshot = world.snapshot()["id"]
    codex.start("Newer", "two")
    world.restore(snapshot, "--exact")
    assert codex.listed() == {chat: "Kept"}
    assert_whole(codex, chat, "one")


def test_the_daemon_stops_a_restore_until_the_advice_is_followed(world, codex):
    chat = codex.start("Gone", "one")
    world.snapshot()
    codex.run("delete", "--force", chat)
    refused, restored = codex.around_the_daemon(str(world.repo), "restore", "--yes")
    assert refused["code"] == 12
    assert "codex app-server daemon stop" in refused["error"]["hint"]
    assert (restored["code"], codex.listed()) == (0, {chat: "Gone"})
