import os

import pytest

from tests.support.world import linux_only, posix_only

pytestmark = [posix_only, pytest.mark.slow]


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_reader_that_leaves_does_not_cut_a_restore_short(world, claude, closed_pipe):
    claude.chat("c")
    world.snapshot()
    claude.delete("c")
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    done = world.run_process("restore", "--yes", stdout=closed_pipe, env=unbuffered)
    assert (done.returncode, done.stderr, claude.listed()) == (0, b"", {"c"})


@pytest.mark.parametrize("words", [["diff", "--check"], ["diff", "--check", "--json"]])
def test_nor_does_it_hide_a_failed_check(world, claude, closed_pipe, words):
    claude.chat("c")
    world.snapshot()
    claude.delete("c")
    done = world.run_process(*words, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (4, b"")


def test_progress_that_nobody_reads_costs_no_file(world, cursor, closed_pipe):
    cursor.chat("c")
    cursor.put("composer.bulk", bytes(11_000_000))
    assert world.run_process("snapshot", stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert list(world.chats("--snapshot", "latest")) == ["c"]


@pytest.mark.parametrize("descriptor", [0, 1, 2])
def test_a_stream_that_is_closed_from_the_start(world, claude, descriptor):
    claude.chat("c")
    done = world.run_process("snapshot", preexec_fn=lambda: os.close(descriptor))
    assert (done.returncode, b"1 chat" in done.stdout) == (0, descriptor != 1)
    assert world.json("verify", "--deep")["ok"]


@linux_only
@pytest.mark.parametrize("words", [["sources"], ["sources", "--json"], ["show", "nothing", "--json"]])
def test_output_to_a_full_disk_is_a_failure(world, words):
    with open("/dev/full", "wb") as full:
        done = world.run_process(*words, stdout=full)
    assert (done.returncode, done.stderr.splitlines()[0]) == (
        1,
        b"Error: Cannot write the output: No space left on device.",
    )
