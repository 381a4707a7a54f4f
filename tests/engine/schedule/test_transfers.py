"""What happens beside the push and the sync of a scheduled run."""

import time
from dataclasses import replace

from backup_tool.engine.run_record import RunRecord
from backup_tool.repo.lock import Access, locked
from backup_tool.system.storage.folder import Folder
from tests.engine.sync.computers import Computer
from tests.support.quick import run_job

TRANSFER = "backup_tool.engine.schedule.run.transfer"


def install(world):
    far_off = time.strftime("%H:00", time.localtime(time.time() + 12 * 3600))
    world.run("schedule", "install", "--scheduler", "cron", "--at", far_off)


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
        return "The push failed.", before[1]

    claude.chat("c")
    install(world)
    monkeypatch.setattr(TRANSFER, fail_beside_another)
    assert run_job(world, programs)["alert"].startswith("The push failed. The sync failed.")


def test_a_sync_downloads_with_the_repository_free_for_snapshots(tmp_path, monkeypatch):
    here, there = Computer(tmp_path, "linux"), Computer(tmp_path, "macos")
    here.claude.start("mine", "ok")
    here.sync()
    chat = there.claude.start("theirs", "ok")
    there.sync()
    get, fetched = Folder.get, []

    def get_beside_a_snapshot(folder, name, target):
        with locked(here.repo / "lock", Access.WRITE):
            fetched.append(name)
            return get(folder, name, target)

    monkeypatch.setattr(Folder, "get", get_beside_a_snapshot)
    assert here.merged() == {chat: "restore"}
    assert any(name.endswith(".pack") for name in fetched)
