"""What an interrupted command leaves for later ones to cope with."""

import shutil

import pytest

from tests.offsite.conftest import PASSPHRASE
from tests.support.world import write


def test_a_garbled_lock_file_needs_no_clearing(world, claude):
    claude.chat("c")
    world.snapshot()
    write(world.repo / "lock", "not empty, and no database" * 100)
    world.snapshot()
    world.run("prune")


@pytest.mark.slow
def test_another_command_does_not_pass_an_interrupted_one_off_as_finished(world, claude):
    claude.chat("c")
    world.snapshot()
    world.run("relink", "/p/api", "/q", "--yes")
    next(world.repo.glob("undo/*.done.json")).unlink()
    world.restore()
    assert "`chatbak relink` did not finish" in world.run("snapshots").err
    world.run("relink", "/p/api", "/q", "--yes")
    assert world.run("snapshots").err == ""


@pytest.mark.slow
def test_prune_removes_the_marks_of_a_journal_that_is_gone(world, claude):
    claude.chat("c")
    world.run("relink", "/p/api", "/q", "--yes")
    world.snapshot()
    next(world.repo.glob("undo/" + "?" * 16 + ".json")).unlink()
    world.run("prune")
    assert list(world.repo.glob("undo/*")) == []


@pytest.mark.slow
def test_the_recovery_key_is_shown_even_if_the_first_push_stopped_short_of_it(world, claude, monkeypatch):
    monkeypatch.setenv("CHATBAK_PASSPHRASE", PASSPHRASE)
    claude.chat("c")
    world.snapshot()
    key = world.json("push", world.folder / "first")["recovery_key"]
    shutil.copytree(world.folder / "first/keys", world.folder / "second/keys")
    assert world.json("push", world.folder / "second")["recovery_key"] == key
