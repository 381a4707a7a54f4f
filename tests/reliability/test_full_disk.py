"""A really full disk: a small tmpfs, mounted in a private user and mount namespace."""

import os
import re
import shutil

import apsw
import pytest

from tests.reliability.scenes import SCENES
from tests.reliability.scenes.changes import ContinueInCodex
from tests.reliability.scenes.storing import Prune
from tests.reliability.system_calls import Fork, call_libc
from tests.support.effort import chance_for, rounds
from tests.support.world import linux_only, size_of, write

pytestmark = [linux_only, pytest.mark.slow]

PAGE = 4096
NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000


def enter_namespaces():
    user, group = os.getuid(), os.getgid()
    call_libc("unshare", NEW_USER_AND_MOUNT_NAMESPACES)
    for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


@pytest.fixture(autouse=True)
def needs_namespaces():
    try:
        Fork(lambda _: enter_namespaces()).result()
    except AssertionError:
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)("needs user namespaces")


def run_with_room(scene, folder, pages):
    """Run the command with `folder` on a disk that has so many pages free. What it leaves there is kept."""
    moved, filler = scene.spare / "moved", folder / ".filler"
    folder.mkdir(exist_ok=True)
    shutil.move(folder, moved)
    folder.mkdir()

    def work(_channel):
        enter_namespaces()
        call_libc(
            "mount", b"none", os.fsencode(folder), b"tmpfs", 0, f"size={size_of(moved) + (8 << 20)}".encode()
        )
        shutil.copytree(moved, folder, dirs_exist_ok=True)
        write(filler, bytes(shutil.disk_usage(folder).free - pages * PAGE))
        apsw.Connection(":memory:").pragma("temp_store_directory", os.environ["TMPDIR"])
        result = scene.world.run(*scene.command, code=None)
        filler.unlink()
        shutil.rmtree(moved)
        shutil.copytree(folder, moved)
        return result

    result = Fork(work).result()
    folder.rmdir()
    shutil.move(moved, folder)
    return result


def disks_of(scene):
    return ["folder", *(["repo"] if scene.before == scene.after else ["home", "repo"])]


@pytest.mark.parametrize("kind", SCENES)
def test_a_command_that_runs_out_of_room(stage, world, kind):
    """The disk holds the home, the repository, or everything. There is no reserve to stop it early."""
    write(world.config, "reserve_mb = 0")
    scene, chance, failures = stage(kind), chance_for(kind.__name__), 0
    cases = [(disk, pages) for disk in disks_of(scene) for pages in (0, 1, 2, 4, 7, 11, 16, 24)]
    for number, (disk, pages) in enumerate([cases[0], *chance.sample(cases[1:], rounds(1, len(cases) - 1))]):
        result = run_with_room(scene, getattr(world, disk), pages)
        names_the_cause = re.search("space|too full|disk is full", result.err + result.out)
        assert result.code == 0 or names_the_cause, (disk, pages, result)
        failures += bool(result.code)
        scene.check(result, number)
        scene.reset()
    assert failures or not scene.needs_room


def test_a_full_disk_is_named_when_sqlites_shared_memory_cannot_grow(stage, world):
    write(world.config, "reserve_mb = 0")
    result = run_with_room(stage(ContinueInCodex), world.home, 7)
    assert re.search("The disk is full: cannot write .*state_5.sqlite", result.err)


def test_prune_makes_room_on_a_disk_without_one_free_byte(stage, world):
    scene = stage(Prune, 300_000)
    before = size_of(world.repo)
    result = run_with_room(scene, world.repo, 0)
    # The snapshot that alone holds a note has to stay, as there is no room to save the note.
    assert (result.code, before - size_of(world.repo) > 300_000) == (3, True)
    scene.check(result, 0)
