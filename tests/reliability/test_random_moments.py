"""kill -9 and Ctrl-C from outside, at a random moment in the life of a real process."""

import signal
import subprocess
import sys
import time

import pytest

from tests.reliability.scenes import SCENES
from tests.reliability.scenes.changes import Exact
from tests.reliability.scenes.offsite import Push
from tests.reliability.scenes.storing import LaterSnapshot, Prune
from tests.support.effort import chance_for, rounds
from tests.support.world import PROJECT, Result, posix_only

pytestmark = posix_only

# It says when its imports are done, so that the moments fall in its work.
START = """
import backup_tool.engine.archive.importing, backup_tool.engine.doctor.treatment
import backup_tool.engine.restore.restore, backup_tool.cli.program, tempfile
from backup_tool.cli import main
tempfile.gettempdir()  # Python tries the folder out with a file, which a signal can leave behind
print(flush=True)
main()
"""
BALLAST = 1_500_000


def run(scene, signal_number=None, after=None):
    """Returns how long it worked, and its result."""
    command = [sys.executable, "-c", START, *scene.command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=PROJECT, **pipes) as child:
        child.stdout.readline()
        start = time.monotonic()
        if signal_number:
            time.sleep(after)
            child.send_signal(signal_number)
        out, err = child.communicate()
    return time.monotonic() - start, Result(child.returncode, out, err)


def interruptions(scene, signal_number, count):
    """Yields the result of each run that the signal reached in time."""
    chance, (duration, result) = chance_for(type(scene).__name__), run(scene)
    assert result.code == 0
    for _ in range(count):
        scene.reset()
        while (result := run(scene, signal_number, chance.uniform(0, duration))[1]).code == 0:
            duration *= 0.8
            scene.reset()
        yield result


@pytest.mark.slow
@pytest.mark.parametrize("kind", rounds([LaterSnapshot, Exact, Prune, Push], SCENES))
def test_kill_9(stage, kind):
    scene = stage(kind, BALLAST)
    for number, result in enumerate(interruptions(scene, signal.SIGKILL, rounds(1, 11))):
        assert result.code == -signal.SIGKILL, result
        scene.check(None, number)


def test_ctrl_c_while_the_program_loads():
    start = """
import signal, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "click" and signal.raise_signal(2))
from backup_tool.cli import main
main()
"""
    result = subprocess.run([sys.executable, "-c", start], cwd=PROJECT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "Interrupted.\n")


@pytest.mark.soak
@pytest.mark.parametrize("kind", SCENES)
def test_ctrl_c(stage, kind):
    scene = stage(kind, BALLAST)
    for number, result in enumerate(interruptions(scene, signal.SIGINT, 3)):
        if result.code == -signal.SIGINT:  # it came while Python was shutting down
            assert scene.is_done(), result
        else:
            assert (result.code, "Interrupted" in result.err + result.out) == (130, True), result
        scene.check(result if result.code > 0 else None, number)
