"""What one machine makes of the snapshots, labels and parts of another, or of its own earlier life."""

import shutil
from pathlib import Path

import pytest

from tests.engine.offsite.conftest import flip, lose_the_laptop
from tests.support.claude_code import ClaudeHome
from tests.support.world import mostly_slow, numbers, write


@pytest.fixture
def desktop(world):
    """The options that make a command run on a second machine."""
    ClaudeHome(world.folder / "desktop").chat("theirs", "three", "four")
    return "--home", world.folder / "desktop", "--repo", world.folder / "desktop repo"


@pytest.mark.parametrize("has_own_snapshot", mostly_slow([True, False]))
def test_what_another_host_lost_is_no_loss_here(world, claude, remote, desktop, has_own_snapshot):
    claude.chat("gone", "a question", "an answer")
    claude.chat("kept", "one", "two")
    world.snapshot()
    claude.delete("gone")
    world.snapshot()
    world.run("push", remote)
    if has_own_snapshot:
        world.snapshot(*desktop)
    world.run("pull", remote, *desktop)
    chats = world.chats("--all", *desktop)
    assert {name: chat["lost"] for name, chat in chats.items()} == dict.fromkeys(
        ["gone", "kept", "theirs"], False
    )
    assert [hit["lost"] for hit in world.json("search", "question", *desktop)["hits"]] == [False]
    assert "It is on " not in world.run("show", "gone", *desktop).out
    assert world.restore(chats["gone"]["snapshot"], "--chat", "gone", *desktop) == {"gone": "restore"}


@pytest.mark.slow
def test_nicknames_and_tags_travel_both_ways(world, claude, remote, desktop):
    def labels(*options):
        return {
            name: (chat["nickname"], chat["tags"]) for name, chat in world.chats("--all", *options).items()
        }

    claude.chat("ours", "one", "two")
    world.snapshot()
    world.run("nickname", "ours", "favourite")
    world.run("tag", "add", "ours", "work", "old")
    world.run("push", remote)
    world.snapshot(*desktop)
    world.run("pull", remote, *desktop)
    assert labels(*desktop)["ours"] == ("favourite", ["old", "work"])
    world.run("tag", "remove", "favourite", "old", *desktop)
    world.run("nickname", "theirs", "spare", *desktop)
    world.run("push", remote, *desktop)
    expected = {"ours": ("favourite", ["work"]), "theirs": ("spare", [])}
    world.run("pull")
    assert labels() == expected
    world.run("prune", "--keep-last", 1)
    world.run("push", "--prune")
    lose_the_laptop(world)
    world.run("pull", remote)
    assert labels() == expected


@pytest.mark.parametrize("kind", mostly_slow(["packs", "snapshots"]))
@pytest.mark.parametrize("harm", mostly_slow([flip, Path.unlink]))
def test_a_push_makes_up_for_damage_in_the_part_of_a_machine_that_is_gone(world, claude, remote, kind, harm):
    claude.chat("c", "one", "two")
    world.snapshot()
    world.run("push", remote)
    lose_the_laptop(world)
    world.run("pull", remote)
    assert world.json("push", remote)["files"] == 0
    harm(remote.objects(kind)[0])
    world.run("verify", "--remote", code=4)
    assert world.json("push")["snapshots"] == 1
    lose_the_laptop(world)
    world.run("pull", remote)
    assert world.restore() == {"c": "restore"}


@pytest.mark.slow
def test_a_snapshot_that_was_pulled_back_no_longer_counts_as_pruned(world, claude, remote):
    claude.chat("c", "one", "two")
    for _ in range(2):
        write(world.home / ".claude/plans/draft.md", numbers(100_000))
        world.snapshot()
    world.run("push", remote)
    (removed,) = world.json("prune", "--keep-last", 1)["removed"]
    world.run("pull")
    (world.repo / f"snapshots/{removed}.json").unlink()
    assert "Nothing was deleted" in world.run("push", "--prune", code=1).err


@pytest.fixture
def made_anew(world, claude, remote):
    """The destination has only the third snapshot of a repository that is gone."""
    claude.chat("c", "one", "two", "three", "four")
    claude.chat("old", "one", "two")
    for _ in range(3):
        write(world.home / ".claude/plans/draft.md", numbers(100))
        world.snapshot()
    world.run("prune", "--keep-last", 1)
    world.run("push", remote)
    shutil.rmtree(world.repo)
    return remote


@pytest.mark.slow
def test_pull_says_when_latest_is_not_the_newest(world, claude, made_anew):
    claude.say("c", "five", "six")
    world.snapshot()
    assert "made anew" in world.run("pull").err


@pytest.mark.slow
def test_prune_keeps_the_chats_of_both_lives_of_a_repository(world, claude, made_anew):
    claude.delete("old")
    claude.say("c", "five", "six")
    claude.chat("new", "one", "two")
    world.snapshot()
    texts = world.texts("c")
    world.run("pull")
    world.wipe()
    world.run("prune", "--keep-last", 1)
    world.run("push", "--prune")
    lose_the_laptop(world)
    world.run("pull", made_anew)
    assert world.restore().keys() == {"c", "old", "new"}
    assert world.texts("c", "--snapshot", "now") == texts


@pytest.mark.slow
def test_forgetting_a_chat_does_not_cover_what_a_new_repository_saves_later(world, claude, remote):
    claude.chat("c", "one", "two", "three", "four")
    claude.chat("other", "one", "two")
    for _ in range(3):
        write(world.home / ".claude/plans/draft.md", numbers(100))
        world.snapshot()
    claude.delete("c")
    claude.chat("c", "one", "two")
    world.snapshot()
    world.run("forget", "c", "--yes")
    world.run("push", remote)
    shutil.rmtree(world.repo)
    claude.say("c", "new work", "its answer")
    world.snapshot()
    texts = world.texts("c")
    claude.delete("c")
    world.run("pull")
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert world.restore() == {"c": "restore"}
    assert world.texts("c", "--snapshot", "now") == texts
