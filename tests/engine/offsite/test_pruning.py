"""Deleting at the destination, and packs that prune has rewritten."""

import shutil
from pathlib import Path

import pytest

from backup_tool.repo.frames import Frames
from backup_tool.repo.provenance import Provenance
from backup_tool.system import durable
from backup_tool.system.storage.folder import Folder
from tests.engine.offsite.conftest import flip, ids, lose_the_laptop, noise
from tests.support.claude_code import ClaudeHome
from tests.support.world import PROJECT, mostly_slow, numbers, size_of, tree, write


@pytest.fixture
def churned(world, claude, remote):
    """Two snapshots, pushed. The first one's frame holds a file that only it needs."""
    claude.chat("c", "one", "two")
    for _ in range(2):
        write(world.home / ".claude/plans/draft.md", numbers(100_000))
        world.snapshot()
    world.run("push", remote)
    return remote


def test_only_push_prune_deletes_and_only_in_its_own_part(world, churned):
    desktop = ("--home", world.folder / "desktop", "--repo", world.folder / "desktop repo")
    ClaudeHome(world.folder / "desktop").chat("theirs", "one", "two")
    (ours,) = churned.path.glob("parts/*")
    world.snapshot(*desktop)
    world.run("push", churned, *desktop)
    (theirs,) = set(churned.path.glob("parts/*")) - {ours}
    their_files, our_files, size = tree(theirs), tree(ours), size_of(ours)
    assert world.json("prune", "--keep-last", 1)["removed"]
    assert world.json("push")["files"] == 1
    assert tree(ours).keys() > our_files.keys()
    assert world.json("push", "--prune")["deleted_files"] == 2
    assert size_of(ours) < 0.6 * size
    assert tree(theirs) == their_files
    lose_the_laptop(world)
    assert len(world.json("pull", churned)["snapshots"]) == 2
    assert world.json("verify", "--deep")["ok"]


@pytest.mark.slow
def test_a_part_does_not_depend_on_another(world, churned):
    desktop = ("--home", world.folder / "desktop", "--repo", world.folder / "desktop repo")
    shutil.copytree(world.home, world.folder / "desktop")
    (ours,) = churned.path.glob("parts/*")
    world.run("pull", churned, *desktop)
    assert world.snapshot(*desktop)["stored_bytes"] < 10_000  # it shares the pulled packs
    world.run("push", churned, *desktop)
    shutil.rmtree(ours)
    lose_the_laptop(world)
    assert len(world.json("pull", churned)["snapshots"]) == 1
    assert world.json("verify", "--deep")["ok"]


@pytest.mark.parametrize("lost", mostly_slow([".", "snapshots", "packs"]))
def test_a_new_or_emptied_repository_deletes_nothing(world, churned, lost):
    before = tree(churned.path).keys()
    shutil.rmtree(world.repo / lost)
    assert world.run("push", "--prune", code=None).code in (1, 10)
    world.snapshot()
    assert "Nothing was deleted" in world.run("push", "--prune", code=1).err
    assert tree(churned.path).keys() > before
    world.run("pull")
    assert len(ids(world)) == 3
    world.run("prune", "--keep-last", 1)
    assert world.json("push", "--prune")["deleted_files"]
    assert world.json("verify", "--remote")["snapshots"] == 1


def test_nothing_is_deleted_until_the_replacements_read_back(world, churned):
    before = set(churned.objects("packs"))
    world.run("prune", "--keep-last", 1)
    world.run("push")
    (replacement,) = set(churned.objects("packs")) - before
    flip(replacement)
    assert "Nothing was deleted" in world.run("push", "--prune", code=1).err
    assert set(churned.objects("packs")) > before
    assert world.json("push", "--prune")["deleted_files"] == 2
    assert world.json("verify", "--remote")["ok"]


@pytest.mark.slow
def test_an_interrupted_push_prune_is_finished_by_the_next(world, churned, monkeypatch):
    world.run("prune", "--keep-last", 1)
    delete = Folder.delete

    def once(self, name):
        delete(self, name)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", once)
        world.run("push", "--prune", code=130)
    assert len(world.json("pull", churned, "--repo", world.folder / "other")["snapshots"]) == 1
    assert world.json("push", "--prune")["deleted_files"] == 1


@pytest.mark.slow
def test_a_clone_of_this_machine_starts_a_part_of_its_own(world, claude, churned):
    for folder in (Path.home(), world.repo):
        shutil.copytree(folder, f"{folder} clone")
    claude.chat("later", "one", "two")
    world.snapshot()
    world.run("push")
    (part,) = churned.path.glob("parts/*")
    files = tree(part)
    for folder in (Path.home(), world.repo):
        shutil.rmtree(folder)
        Path(f"{folder} clone").rename(folder)
    world.run("prune", "--keep-last", 1)
    assert "a new one is started" in world.run("push", "--prune").err
    assert tree(part) == files


@pytest.fixture
def twins(world, claude, remote):
    """Two repositories with one frame, of which each has zeroed what the other needs.

    The other one has pushed. The value has each snapshot's files, by its id.
    """
    plans, other = world.home / ".claude/plans", ("--repo", world.folder / "other")
    claude.chat("c", "one", "two")
    first = {name: write(plans / name, numbers(60_000)).read_bytes() for name in ("a.md", "b.md")}
    world.snapshot()
    shutil.copytree(world.repo, world.folder / "other")
    expected = {}
    for options, stays, changes in (((), "a.md", "b.md"), (other, "b.md", "a.md")):
        write(plans / stays, first[stays])
        write(plans / changes, numbers(60_000))
        expected[world.snapshot(*options)["id"]] = tree(world.home)
        assert world.json("prune", "--keep-last", 1, *options)["removed"]
    world.run("push", remote, *other)
    return expected


def unpacked(world, snapshot):
    folder = world.folder / noise(8)
    world.run("restore", snapshot, "--to", folder)
    return tree(folder)


@pytest.mark.parametrize("removals", mostly_slow([1, 0, None]))
def test_copies_of_a_frame_are_read_as_one_and_prune_merges_them(world, remote, twins, monkeypatch, removals):
    world.run("pull", remote)
    assert Frames(world.repo / "packs", {}).twice
    assert {snapshot: unpacked(world, snapshot) for snapshot in twins} == twins
    if removals is not None:
        remove, allowed = durable.remove, iter(range(removals))

        def failing(path):
            if path.parent.parent.name == "packs" and next(allowed, None) is None:
                raise KeyboardInterrupt
            remove(path)

        with monkeypatch.context() as patch:
            patch.setattr(durable, "remove", failing)
            patch.setattr("backup_tool.repo.repack.PACK_BYTES", 1)
            world.run("prune", "--keep-last", 2, code=130)
        assert {snapshot: unpacked(world, snapshot) for snapshot in twins} == twins
    world.run("prune", "--keep-last", 2)
    assert not Frames(world.repo / "packs", {}).twice
    assert {snapshot: unpacked(world, snapshot) for snapshot in twins} == twins
    assert world.json("verify", "--deep")["ok"]


def test_a_zeroed_copy_does_not_pass_for_the_one_that_is_gone(world, remote, twins):
    ours, theirs = twins
    frames = Frames(world.repo / "packs", {})
    for pack in {frames.by_id[frame].pack for frame in frames.zeroed}:
        pack.unlink()
    world.run("pull", remote)
    assert unpacked(world, theirs) == twins[theirs]
    assert {s for problem in world.json("verify", code=4)["problems"] for s in problem["snapshots"]} == {ours}
    assert "is missing" in world.run("restore", ours, "--to", world.folder / "out", code=3).err
    write(world.home / ".claude/plans/a.md", twins[ours][".claude/plans/a.md"])
    assert unpacked(world, world.snapshot()["id"]) == tree(world.home)


@pytest.mark.slow
def test_a_whole_copy_makes_up_for_a_damaged_one(world, churned):
    world.run("prune", "--keep-last", 1)
    frames = Frames(world.repo / "packs", {})
    damaged = frames.by_id[min(frames.zeroed)]
    flip(damaged.pack, damaged.offset + 10)
    world.run("verify", "--deep", code=4)
    world.run("pull")
    assert unpacked(world, "latest") == tree(world.home)
    world.run("prune", "--keep-last", 1)
    assert world.json("verify", "--deep")["ok"]


def test_the_first_format_of_the_provenance_still_opens(tmp_path):
    shutil.copy(PROJECT / "fixtures/provenance-1.json", tmp_path / "provenance.json")
    assert {name.partition("/")[0] for name in Provenance(tmp_path, tmp_path).pruned} == {
        "packs",
        "snapshots",
    }
