import random
import shutil
import subprocess

import pytest

from tests.repo.test_repository import HOLD_THE_LOCK
from tests.support.world import COMMAND, numbers, size_of, tree, write


@pytest.fixture
def churned(world, claude):
    """Three snapshots. The first shares a frame between a file that lasts and one that was rewritten."""
    claude.chat("c")
    write(claude.root / "plans/lasting.md", numbers(300_000, "lasting"))
    for version in range(3):
        write(claude.root / "plans/rewritten.md", numbers(300_000, version))
        world.snapshot()


def assert_restorable(world, snapshot, state):
    world.run("verify", "--deep")
    world.run("restore", snapshot, "--to", out := world.folder / "out")
    assert world.state(out) == state
    shutil.rmtree(out)


def test_space_really_comes_back(world, churned):
    files, size = tree(world.repo), size_of(world.repo)
    estimate = world.json("prune", "--keep-last", 1, "--dry-run")
    assert (len(estimate["removed"]), tree(world.repo)) == (2, files)
    result = world.json("prune", "--keep-last", 1)
    assert (
        result["freed_bytes"]
        == size - size_of(world.repo)
        == pytest.approx(estimate["freed_bytes"], rel=0.05)
    )
    assert size_of(world.repo) < size * 0.51
    assert_restorable(world, "latest", world.state())
    files = tree(world.repo)
    assert (world.json("prune", "--keep-last", 1)["freed_bytes"], tree(world.repo)) == (0, files)


@pytest.mark.parametrize("doubt", ["garbled", "newer", "oddly named", "its tables gone"])
def test_any_doubt_about_a_manifest_stops_it(world, churned, doubt):
    manifest = next(world.repo.glob("snapshots/*"))
    if doubt == "oddly named":
        shutil.copy(manifest, manifest.with_name(f"{manifest.stem} (conflicted copy).json"))
    elif doubt == "its tables gone":
        next(world.repo.glob("packs/*/*")).unlink()
    else:
        write(manifest, "{" if doubt == "garbled" else {"format": 3})
    files = tree(world.repo)
    code = world.json("prune", "--keep-last", 1, code=1)["error"]["code"]
    assert (code, tree(world.repo)) == ("newer-format" if doubt == "newer" else "repository-damaged", files)


def test_a_policy_that_keeps_nothing_is_refused(world, churned):
    world.run("prune", "--keep-daily", 0, code=2)


@pytest.mark.parametrize(("held", "command"), [("READ", "prune"), ("WRITE", "prune"), ("EXCLUSIVE", "lost")])
def test_prune_shares_the_repository_with_nobody(world, churned, spawn, held, command):
    spawn(HOLD_THE_LOCK, world.repo, held)
    world.run(command, code=11)


@pytest.mark.slow
def test_prunes_racing_snapshots_lose_nothing(world, claude, churned):
    for number in range(5):
        write(claude.root / "plans/rewritten.md", numbers(300_000, number % 2))  # what prune is about to drop
        claude.chat(f"n{number}")
        commands = random.Random(number).sample(
            [["prune", "--keep-last", "1"], ["snapshot"], ["snapshot"]], 3
        )
        runs = [subprocess.Popen([*COMMAND, "-q", *words], stderr=subprocess.DEVNULL) for words in commands]
        codes = [run.wait() for run in runs]
        assert set(codes) <= {0, 11}
        if not any(code == 0 and words == ["snapshot"] for code, words in zip(codes, commands, strict=True)):
            world.snapshot()
        assert_restorable(world, "latest", world.state())
