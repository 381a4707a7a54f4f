"""The snapshots that tell whether a chat is of an erased project arrive in separate pulls."""

import pytest

from tests.engine.erase.conftest import erase, holders, ids
from tests.engine.erase.test_remains import REPLY
from tests.engine.privacy.test_unlisted import desktop_of
from tests.support.client_project import CLIENT

pytestmark = pytest.mark.slow
OWN = "/p/own"


@pytest.fixture
def arrive(world, cursor, drive, clock):
    """Save the desktop's chat in each of some projects, erase `CLIENT` here, and pull one by one."""
    other, desktop = desktop_of(world)

    def arrive(*projects, pulled=None):
        stages = []
        for number, project in enumerate(projects):
            if number:
                other.delete("theirs")
            other.chat(
                "theirs", REPLY, "two", project=project or CLIENT, listed=bool(project), transcript=False
            )
            world.snapshot(*desktop)
            clock.wait(0.01)
            if pulled is None or number < pulled:
                stages.append(drive.with_name(f"drive {number}"))
                world.run("push", stages[-1], "--no-encrypt", *desktop)
        cursor.chat("known", project=CLIENT)
        world.snapshot()
        erase(world, "--project", CLIENT)
        for stage in stages:
            world.run("pull", stage)
        return other, desktop

    return arrive


def holders_in(world, repo):
    return [name for name in holders(world, "Initech") if name.startswith(str(repo))]


@pytest.mark.parametrize("projects", [(None, CLIENT), (CLIENT, None), (OWN, CLIENT), (CLIENT, OWN, CLIENT)])
def test_it_goes_from_all_of_them(world, arrive, projects):
    arrive(*projects)
    assert holders_in(world, world.repo) == []
    assert "was interrupted" not in world.run("status", code=None).out
    world.run("verify", "--deep")


def test_one_that_turns_out_to_have_moved_out_stays(world, arrive):
    _, desktop = arrive(CLIENT, OWN, None)
    erase(world)
    _, moved, unlisted = ids(world, *desktop)
    for snapshot in (moved, unlisted):
        assert world.texts("theirs", "--snapshot", snapshot) == [REPLY, "two"]


@pytest.mark.parametrize("is_saved_since", [True, False])
def test_its_own_machine_goes_on_protecting_one_that_has_moved_out(world, arrive, drive, is_saved_since):
    other, desktop = arrive(CLIENT, OWN, pulled=1) if is_saved_since else arrive(CLIENT)
    if not is_saved_since:
        other.delete("theirs")
        other.chat("theirs", REPLY, "two", project=OWN, transcript=False)
    world.run("push", drive, "--no-encrypt")
    world.run("pull", drive, *desktop)
    erase(world, *desktop)
    if not is_saved_since:
        world.snapshot(*desktop)
        other.unlist("theirs")
        world.snapshot(*desktop)
    other.delete("theirs")
    assert world.restore(*desktop) == {"theirs": "restore"}
    assert world.texts("theirs", *desktop) == [REPLY, "two"]


def test_its_own_machine_does_not_store_it_again(world, arrive, drive):
    other, desktop = arrive(CLIENT)
    world.run("push", drive, "--no-encrypt")
    world.run("pull", drive, *desktop)
    erase(world, *desktop)
    other.chat("ours")
    world.snapshot(*desktop)
    assert holders_in(world, desktop[-1]) == []


@pytest.mark.parametrize("way", ["pull", "import"])
def test_one_that_has_moved_out_on_this_machine_stays(world, cursor, drive, clock, way):
    other, desktop = desktop_of(world)
    other.chat("theirs", REPLY, "two", project=CLIENT, transcript=False)
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    world.run("archive", "latest", archive := world.folder / "old.zip", *desktop)
    clock.wait(1)
    cursor.chat("theirs", REPLY, "two", "Three", "four", project=OWN, transcript=False)
    cursor.chat("known", project=CLIENT)
    world.snapshot()
    erase(world, "--project", CLIENT)
    cursor.delete("theirs")
    world.run(way, drive if way == "pull" else archive)
    assert world.restore() == {"theirs": "restore"}
    assert world.texts("theirs") == [REPLY, "two", "Three", "four"]
