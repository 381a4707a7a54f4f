"""A failure, or sudden death, at every write."""

import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from backup_tool.engine import database_writes
from tests.support.world import COMMAND, in_place, overwrite, posix_only, size_of, tree

CALLS = ("write", "fsync", "replace", "unlink", "mkdir")


def at_nth_write(patch, n, fault):
    """Call `fault` in place of the nth system call that changes the disk, or the nth row written."""
    counter, struck = itertools.count(), []

    def wrap(real):
        def call(*args, **options):
            if next(counter) == n:
                struck.append(real)
                fault()
            return real(*args, **options)

        return call

    for name in CALLS:
        patch.setattr(os, name, wrap(getattr(os, name)))
    patch.setattr(database_writes.Table, "put", wrap(database_writes.Table.put))
    return struck


def failing(error):
    def run(world, n, *args):
        def fault():
            raise error

        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("CHATBAK_DEBUG")
            struck = at_nth_write(patch, n, fault)
            result = world.run(*args, code=None)
        assert "bug" not in result.err
        assert result.code in (0, 1, 3, 130)
        return bool(struck)

    return run


def killed(world, n, *args):
    pid = os.fork()
    if not pid:
        try:
            at_nth_write(pytest.MonkeyPatch(), n, lambda: os.kill(os.getpid(), signal.SIGKILL))
            world.run(*args, code=None)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


FAULTS = [
    pytest.param(failing(OSError(errno.ENOSPC, "No space left on device")), id="disk full"),
    pytest.param(failing(KeyboardInterrupt()), id="ctrl-c", marks=pytest.mark.slow),
    pytest.param(
        killed,
        id="kill -9",
        marks=[pytest.mark.slow, posix_only, pytest.mark.filterwarnings("ignore::DeprecationWarning")],
    ),
]


def each_write(world, strike, *args):
    """Yield after each way of cutting the command short, with the home and repository reset in between."""
    pristine = world.folder / "pristine"
    folders = [folder for folder in (world.home, world.repo) if folder.exists()]
    for folder in folders:
        shutil.copytree(folder, pristine / folder.name)
    for n in itertools.count():
        if not strike(world, n, *args):
            assert n > 5
            return
        yield n
        for folder in (world.home, world.repo):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in folders:
            shutil.copytree(pristine / folder.name, folder)


def assert_restorable(world, snapshot, state):
    world.run("verify", "--deep")
    out = world.folder / "out"
    world.run("restore", snapshot, "--to", out)
    assert world.state(out) == state
    shutil.rmtree(out)


@pytest.mark.parametrize("is_first", [True, False], ids=["first", "second"])
@pytest.mark.parametrize("strike", FAULTS)
def test_snapshot(world, cursor, strike, is_first):
    cursor.chat("old")
    old_state, old = world.state(), None if is_first else world.snapshot()["id"]
    cursor.chat("new")
    files, state = tree(world.home), world.state()
    for _ in each_write(world, strike, "snapshot"):
        assert tree(world.home) == files
        if old:
            assert_restorable(world, old, old_state)
        world.snapshot()
        assert_restorable(world, "latest", state)
        assert list((world.repo / "tmp").iterdir()) == []


def lose_a_chat(cursor):
    cursor.delete("c")
    cursor.chat("newer")


SCENES = {
    "merge": (lose_a_chat, []),
    "wipe": (lambda cursor: shutil.rmtree(cursor.database.parent), []),
    "exact": (lose_a_chat, ["--exact"]),
    "rebuild": (lambda cursor: (cursor.chat("newer"), overwrite(cursor.database, 0, b"garbage")), []),
}


@pytest.fixture(params=["merge", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SCENES)[1:])])
def scene(request, world, cursor):
    """Sets up a loss, and gives the command that mends it."""
    cursor.chat("c", "hi")
    harm, options = SCENES[request.param]
    snapshot = world.snapshot()["id"]
    harm(cursor)
    return ["restore", snapshot, "--yes", *options]


@pytest.mark.parametrize("strike", FAULTS)
def test_restore_can_be_undone_or_finished(world, strike, scene):
    before = world.state()
    world.run(*scene)
    after = in_place(world.state())
    world.undo()
    for n in each_write(world, strike, *scene):
        is_half_done = in_place(world.state()) not in (before, after)
        notices = world.run("snapshots").err
        assert (
            "did not finish" in notices
            or not in_place(world.state()).keys() - before.keys()
            or not is_half_done
        )
        if n % 2 or "undo` first" in world.run(*scene, code=None).err:
            world.undo()
            assert world.state() == before
            world.run(*scene)
        assert in_place(world.state()) == after
        assert (world.run("snapshots").err, list(world.home.rglob(".chatbak-new-*"))) == ("", [])


@pytest.mark.parametrize("strike", FAULTS)
def test_undo_can_be_finished(world, strike, scene):
    before = world.state()
    world.run(*scene)
    for _ in each_write(world, strike, "undo", "--yes"):
        world.undo()
        assert in_place(world.state()) == before


@posix_only
@pytest.mark.parametrize("command", ["snapshot", "restore"])
def test_kill_9_from_outside_in_the_middle_of_a_large_write(world, cursor, command):
    cursor.chat("c")
    for number in range(30):
        cursor.put(f"checkpointId:c:{number}", random.Random(number).randbytes(1_000_000))
    whole = world.state()
    watched = world.repo
    if command == "restore":
        world.snapshot()
        cursor.delete("c")
        watched = cursor.database.parent
    lost = world.state()
    enough = size_of(watched) + 4_000_000
    with subprocess.Popen(
        [*COMMAND, command, *["--yes"] * (command == "restore")], stdout=subprocess.DEVNULL
    ) as child:
        while child.poll() is None and size_of(watched) < enough:
            time.sleep(0.001)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    database = cursor.database.relative_to(world.home).as_posix()
    assert world.state()[database] in (lost[database], whole[database])
    world.snapshot() if command == "snapshot" else world.restore()
    assert world.state() == whole
    assert_restorable(world, "latest", whole)
