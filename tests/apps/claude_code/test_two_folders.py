"""One id in two project folders, as after a user has copied a project's chats to its new place."""

import shutil

import pytest

from tests.support.world import write

BOTH = {"one", "two", "apple", "red", "ripe", "banana"}


@pytest.fixture
def files(claude):
    """The transcripts of a chat that went on in both folders. The first is the longer one."""
    first = claude.paths[claude.chat("c", "one", "two")]
    second = write(claude.root / "projects/-moved/c.jsonl", first.read_bytes())
    claude.say("c", "apple", "red", "ripe")
    claude.paths["c"] = second
    claude.say("c", "banana", after=2)
    write(second.with_suffix("") / "tool-results/r.txt", "of the second")
    return first, second


def test_both_branches_are_shown_and_found(world, files):
    assert world.texts("c") == ["one", "two", "apple", "red", "ripe", "banana"]
    assert (world.chats()["c"]["prompts"], world.chats()["c"]["messages"]) == (4, 6)
    for word in ("apple", "banana"):
        assert word in world.run("search", word).out


@pytest.mark.parametrize(
    ("gone", "change"),
    [pytest.param([0], "shrunk", marks=pytest.mark.soak), ([1], "shrunk"), ([0, 1], "vanished")],
)
def test_either_branch_is_missed_and_comes_back(world, files, gone, change):
    whole = world.state()
    world.snapshot()
    for number in gone:
        shutil.rmtree(files[number].parent)
    world.snapshot()
    assert (world.lost(), world.restore()) == ({"c": change}, {"c": "restore"})
    assert (world.state(), world.lost()) == (whole, {})


@pytest.mark.soak
def test_a_lost_branch_comes_back_beside_one_that_has_gone_on(world, claude, files):
    world.snapshot()
    files[0].unlink()
    claude.say("c", "yellow")
    world.snapshot()
    assert world.restore() == {"c": "restore"}
    assert (set(world.texts("c")), world.lost()) == (BOTH | {"yellow"}, {})


def test_a_mere_copy_is_neither_missed_nor_brought_back(world, claude):
    path = claude.paths[claude.chat("c", "one", "two", "three")]
    copy = write(claude.root / "projects/-a-copy/c.jsonl", path.read_bytes())
    claude.say("c", "not three", after=2)
    assert world.texts("c") == ["one", "two", "not three"]
    world.snapshot()
    copy.unlink()
    assert (world.changes(), world.restore("--chat", "c")) == ({}, {"c": "unchanged"})
    assert not copy.exists()
