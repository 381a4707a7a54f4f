"""An error, a full disk, Ctrl-C or sudden death at each system call that changes a file."""

import errno
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

import psutil
import pytest

from tests.contract.test_every_app import HOMES
from tests.reliability.scenes import SCENES
from tests.reliability.scenes.changes import AnyApp, Doctor, Merge
from tests.reliability.scenes.installing import Setup
from tests.reliability.scenes.privacy import Erase
from tests.reliability.system_calls import needs_seccomp, supervise
from tests.support.effort import chance_for, rounds
from tests.support.world import sql

pytestmark = needs_seccomp


def io_error(call, since):
    return errno.EIO if since == 0 else None


def disk_fills_up(call, since):
    takes_room = call.kind in ("write", "mkdir") or (call.kind == "create" and not call.paths[0].exists())
    return errno.ENOSPC if since == 0 or takes_room else None


def ctrl_c(call, since):
    return os.kill(call.pid, signal.SIGINT) if since == 0 else None


def kill_9(call, since):
    return os.kill(call.pid, signal.SIGKILL) if since == 0 else None


FAULTS = (io_error, disk_fills_up, ctrl_c, kill_9)


def run(scene, decide):
    work = partial(scene.world.run, *scene.command, code=None)
    return supervise(work, lambda call: None if scene.programs in call.paths[0].parents else decide(call))


def calls_of(scene):
    calls = []
    assert run(scene, calls.append).code == 0
    assert len(calls) > 3
    scene.reset()
    return calls


def strike(scene, fault, moment):
    """`fault` decides on each call from that moment on, and is told how many have passed since."""
    seen = []

    def decide(call):
        seen.append(call)
        return fault(call, len(seen) - 1 - moment) if len(seen) > moment else None

    result = run(scene, decide)
    try:
        scene.check(result, moment + FAULTS.index(fault))
    except Exception as error:
        error.add_note(f"After {fault.__name__} at call {moment}: {seen[moment : moment + 1]}, {result}")
        raise
    scene.reset()


def moments_in(calls, chance):
    """Yield the number of each call. Of a long run of writes to one file, take the ends and a few others."""
    for _, run in groupby(range(len(calls)), lambda number: (calls[number].kind, calls[number].paths)):
        run = list(run)
        yield from run if len(run) <= 8 else [*run[:2], *chance.sample(run[2:-2], 4), *run[-2:]]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", SCENES)
def test_a_fault_at_any_call(stage, kind, fault):
    scene = stage(kind)
    chance = chance_for(kind.__name__ + fault.__name__)
    moments = list(moments_in(calls_of(scene), chance))
    for moment in sorted(chance.sample(moments, rounds(2, len(moments)))):
        strike(scene, fault, moment)
    print(f"{rounds(2, len(moments))} of {len(moments)} calls")


@pytest.mark.soak
@pytest.mark.parametrize("home", HOMES)
def test_any_apps_restore_is_finished_by_the_next(stage, world, home):
    scene = stage(type("ThisApp", (AnyApp,), {"make_home": staticmethod(home[1])}))
    for number, call in enumerate(calls_of(scene)):
        if call.kind == "rename" and call.paths[1].is_relative_to(world.home):
            strike(scene, kill_9, number + 1)


def test_each_fault_in_the_middle_of_a_restore(stage):
    scene = stage(Merge)
    first_row = [call.paths[0].name for call in calls_of(scene)].index("state.vscdb-wal") + 3
    for fault in FAULTS:
        strike(scene, fault, first_row)


@pytest.mark.slow
def test_a_repair_can_be_undone_though_its_last_checkpoint_failed(stage):
    scene = stage(Doctor)
    calls = [(call.kind, call.paths[0].name) for call in calls_of(scene)]
    strike(scene, io_error, max(n for n, call in enumerate(calls) if call == ("fsync", "state.vscdb-wal")))


@pytest.mark.slow
def test_a_kill_between_two_snapshots_that_erase_rewrites(stage):
    scene = stage(Erase)
    calls = enumerate(calls_of(scene))
    commits = [n for n, call in calls if call.kind == "rename" and "snapshots" in call.paths[1].parts]
    strike(scene, kill_9, commits[1])


@pytest.mark.slow
def test_the_hooks_of_a_setup_that_was_killed_can_be_removed(stage):
    scene = stage(Setup)

    def die_after_the_first_hook(call):
        if "--hook" in (scene.world.home / ".cursor/hooks.json").read_text():
            os.kill(call.pid, signal.SIGKILL)

    assert run(scene, die_after_the_first_hook) is None
    scene.check(None, 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCENES)
def test_the_calls_would_do_on_windows_and_survive_a_power_cut(stage, kind):
    scene, calls, while_open = stage(kind), [], []

    def note(call):
        calls.append(call)
        if call.kind in ("rename", "unlink"):  # which Windows refuses for an open file
            held = {file.path for file in psutil.Process(call.pid).open_files()}
            while_open.extend(held.intersection(map(str, call.paths)))

    assert run(scene, note).code == 0
    assert [path for path in while_open if "etilqs" not in path and not path.endswith("-shm")] == []
    assert_synced_in_order(calls)


def assert_synced_in_order(calls):
    """A file is synced before it is renamed, and its folder before the command ends."""
    unsynced = set()
    for call in calls:
        if call.kind == "write" and not call.paths[0].name.endswith("-shm"):  # SQLite makes that anew
            unsynced.add(call.paths[0])
        elif call.kind in ("fsync", "unlink"):
            unsynced.discard(call.paths[0])
        elif call.kind == "rename":
            assert call.paths[0] not in unsynced
            if call.paths[1].parent.name in ("snapshots", "undo"):  # these commit all that came before
                assert not [path for path in unsynced if path.parent.name == "packs"]
            unsynced.add(call.paths[1].parent)
    assert not [path for path in unsynced if not {".cache", "tmp"} & set(path.parts[-5:])]


def test_no_way_of_writing_slips_by(tmp_path):
    def work():
        (tmp_path / "buffered").write_text("text")
        sql(tmp_path / "sqlite", "CREATE TABLE any (thing)")
        with ThreadPoolExecutor() as pool:
            pool.submit((tmp_path / "thread").write_text, "text").result()
        with tempfile.TemporaryFile(dir=tmp_path) as file:
            file.write(b"text")

    calls = []
    supervise(work, calls.append)
    written = {call.paths[0].name for call in calls if call.kind == "write"}
    assert len(written - {"buffered", "sqlite", "sqlite-journal", "thread"}) == 1
    assert len(written) == 5
