"""What happens beside the push and the sync of a scheduled run."""

import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from backup_tool.engine.run_record import RunRecord
from backup_tool.progress import Progress
from backup_tool.repo.lock import Access
from backup_tool.repo.provenance import Provenance
from backup_tool.repo.repository import Repository
from backup_tool.system.storage.folder import Folder
from tests.engine.sync.computers import Computer
from tests.support.programs import SCHEDULER
from tests.support.quick import run_job

TRANSFER = "backup_tool.engine.schedule.run.transfer"


def install(world):
    far_off = time.strftime("%H:00", time.localtime(time.time() + 12 * 3600))
    world.run("schedule", "install", "--scheduler", SCHEDULER, "--at", far_off)


def test_a_loss_during_a_push_is_announced_by_the_next_run(
    world, claude, programs, files_have_settled, monkeypatch
):
    def lose_a_chat(_context, _log, before, **_):
        claude.delete("c")
        world.snapshot("--quick")
        return before

    claude.chat("c")
    claude.chat("other")
    install(world)
    monkeypatch.setattr(TRANSFER, lose_a_chat)
    run_job(world, programs)
    assert "lost 1 chat" in run_job(world, programs)["alert"]


def test_a_failed_push_keeps_what_another_run_noted_of_its_sync(world, claude, programs, monkeypatch):
    def fail_beside_another(context, _log, before, **_):
        replace(RunRecord.load(context), sync_failure="The sync failed.").save(context)
        return replace(before, push="The push failed.")

    claude.chat("c")
    install(world)
    monkeypatch.setattr(TRANSFER, fail_beside_another)
    assert run_job(world, programs)["alert"].startswith("The push failed. The sync failed.")


@pytest.fixture
def here(tmp_path):
    """A computer for which the destination has a chat of another."""
    here, there = Computer(tmp_path, "linux"), Computer(tmp_path, "macos")
    here.claude.start("mine", "ok")
    here.sync()
    there.claude.start("theirs", "ok")
    there.sync()
    return here


@pytest.mark.parametrize("command", ["sync", "pull"])
def test_a_snapshot_can_be_taken_during_any_download(here, monkeypatch, command):
    get, fetched = Folder.get, []

    def get_beside_a_snapshot(folder, name, target):
        fetched.append(name)
        assert here.api().snapshot().manifest
        return get(folder, name, target)

    monkeypatch.setattr(Folder, "get", get_beside_a_snapshot)
    getattr(here.api(), command)(here.destination)
    assert any(name.endswith(".pack") for name in fetched)
    assert {manifest.host.os for manifest in here.api().snapshots()} == {"linux", "macos"}
    assert not here.api().verify(deep=True).problems


def test_a_pull_waits_for_a_writer_that_started_during_a_download_and_keeps_its_notes(here, monkeypatch):
    get, writer = Folder.get, ExitStack()

    def get_while_a_writer_starts(folder, name, target):
        if name.endswith(".pack"):
            opened = Repository.open(here.repo, here.folder / "cache", Access.WRITE)
            writer.enter_context(opened).provenance.note(guests=["imported meanwhile"])
        return get(folder, name, target)

    monkeypatch.setattr(Folder, "get", get_while_a_writer_starts)
    monkeypatch.setattr(Progress, "waiting", lambda _: writer.close())
    (pulled,) = here.api().pull(here.destination).snapshots
    assert Provenance(here.repo, here.repo / "tmp").guests == {pulled.host.id, "imported meanwhile"}
