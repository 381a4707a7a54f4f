import json
import shutil
import time

import pytest

from backup_tool.engine.schedule.schedule import Schedule, Timing
from backup_tool.errors import NoSpace
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access, locked
from tests.support.canaries import leaked
from tests.support.programs import SCHEDULER
from tests.support.quick import has_later_rows, make_large, modules_loaded_by, quick_ids, run_job
from tests.support.world import PROJECT, dump

# Holds the database open as the editor does, and calls the methods that it is sent.
STAND_IN = """
import json, pathlib, sys, apsw
from tests.support.cursor import CursorHome
cursor = CursorHome(pathlib.Path(sys.argv[1]))
held = apsw.Connection(str(cursor.database))
held.execute("PRAGMA journal_mode = WAL; SELECT count(*) FROM ItemTable").fetchall()
print(flush=True)
for line in sys.stdin:
    method, *args = json.loads(line)
    getattr(cursor, method)(*args)
    print(flush=True)
"""


@pytest.fixture
def later(world, claude, clock, programs):
    """Installs the schedule. Calling it lets some minutes pass, and runs the job."""
    claude.chat("c")
    claude.chat("other")
    world.run("schedule", "install", "--scheduler", SCHEDULER, "--at", "04:30")

    def run(minutes=5):
        clock.wait(minutes=minutes)
        return run_job(world, programs)

    run(0)
    return run


def test_a_cursor_chat_that_lived_ten_minutes_is_announced_and_restored(
    world, cursor, clock, programs, spawn
):
    cursor.chat("first")
    cursor.chat("second")
    make_large(cursor)
    editor = spawn(STAND_IN, world.home, cwd=PROJECT)

    def five_minutes_after(*call):
        editor.stdin.write(json.dumps(call).encode() + b"\n")
        editor.stdin.flush()
        assert editor.stdout.readline()
        clock.wait(minutes=5)
        return run_job(world, programs)

    programs.fail("systemctl")
    world.run("setup", "--yes", code=None)
    five_minutes_after("chat", "brief", "Where is the leak?", "In the pool.")
    five_minutes_after("say", "brief", "Fix it", "Fixed.")
    rows = dump(cursor.database)
    assert (has_later_rows(world), programs.notifications()) == (True, [])
    five_minutes_after("delete", "brief")
    assert [text.startswith("Cursor lost 1 chat.") for text in programs.notifications()] == [True]
    editor.stdin.close()
    editor.wait()
    clock.wait(1)
    run_job(world, programs)

    assert world.restore() == {"brief": "restore"}
    assert dump(cursor.database)["cursorDiskKV"] == rows["cursorDiskKV"]
    assert ("brief" in cursor.sidebar(), len(programs.notifications())) == (True, 1)
    assert [each["chats"] for each in world.json("snapshots")["snapshots"] if not each["partial"]] == [2, 2]


def test_a_loss_is_announced_once_and_again_if_it_recurs(world, claude, programs, later):
    claude.chat("new")
    assert later()["alert"] is None
    for times in (1, 2):
        claude.delete("new")
        assert [bool(later(minutes)["alert"]) for minutes in (5, 5, 60)] == [True, False, False]
        assert len(programs.notifications()) == times
        world.restore()
        later()


def test_a_loss_that_a_snapshot_by_hand_saw_first_is_announced(world, claude, later):
    claude.delete("c")
    world.snapshot("--quick")
    assert later()["alert"]


def test_an_idle_run_loads_no_api_and_still_wakes_for_a_change(world, claude, programs, files_have_settled):
    claude.chat("c")
    claude.chat("other")
    far_off = time.strftime("%H:00", time.localtime(time.time() + 12 * 3600))
    command = world.json("schedule", "install", "--scheduler", SCHEDULER, "--at", far_off)["command"]
    run_job(world, programs)
    assert b"backup_tool.api" not in modules_loaded_by(*command[4:])
    claude.delete("c")
    world.snapshot("--quick")
    assert run_job(world, programs)["alert"]


def test_a_hook_that_comes_too_soon_or_meets_another_run_waits(world, claude, clock, later, monkeypatch):
    claude.chat("first")
    later()
    claude.chat("second")
    busy, pauses = locked(world.repo / "lock", Access.WRITE), []

    def sleep(seconds):
        if seconds < 1:  # the retries of a lock
            return
        pauses.append(seconds)
        if len(pauses) == 1:  # one more hook leaves its turn to the run that is waiting
            claude.chat("third")
            assert world.api(clock=clock).run_unattended(after_chat=True).snapshot is None
        else:
            busy.close()

    monkeypatch.setattr(time, "sleep", sleep)
    taken = world.json("schedule", "run", "--after-chat")["snapshot"]
    assert {change["id"] for change in taken["changes"]} == {"second", "third"}
    assert (len(pauses), sum(pauses) < 60) == (2, True)


def test_a_hook_takes_the_full_snapshot_if_no_scheduler_has(world, clock, later):
    clock.wait(1)
    world.run("schedule", "run", "--after-chat")
    assert [each["reason"] for each in world.json("snapshots")["snapshots"]] == ["scheduled", "hook"]


def test_they_are_pushed_hourly(world, claude, later):
    drive = world.folder / "drive"
    world.run("push", drive, "--no-encrypt")
    pushed = []
    for turn in range(5):
        claude.say("c", f"turn {turn}", "ok")
        later(25)
        pushed.append(len(list(drive.glob("parts/*/snapshots/*"))))
    assert pushed == [1, 1, 4, 4, 4]


def test_they_are_thinned_after_each_full_snapshot(world, claude, later):
    for day in range(2):
        claude.say("c", f"day {day}", "ok")
        later()
        assert len(quick_ids(world)) == 1
        later(24 * 60)
        assert quick_ids(world) == []


def test_they_go_on_while_the_full_snapshot_fails(world, claude, clock, programs, later, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.app_snapshot.store_tables", lambda *_: 1 / 0)
    claude.say("c", "one", "two")
    clock.wait(1)
    world.run("schedule", "run", code=1)
    assert later()["snapshot"]["id"] in quick_ids(world)
    assert [problem["kind"] for problem in world.json("status", code=4)["problems"]] == ["failing"]
    clock.wait(hours=1)
    world.run("schedule", "run", code=1)
    assert len(programs.notifications()) == 1


def test_the_hourly_job_of_the_first_release_takes_them_too(world, claude, clock, later):
    timings = [Schedule.load(PROJECT / f"fixtures/schedule-1{end}.json").timing for end in ("", "-quick")]
    assert timings == [Timing("day", 22, 30, 60), Timing("day", 22, 30, 5)]
    (path,) = world.folder.rglob("schedule.json")
    write_document(path, read_document(path) | {"timing": {"every": "day", "hour": 4, "minute": 30}})
    claude.chat("new")
    assert later(60)["snapshot"]["id"] in quick_ids(world)
    assert "every 60 minutes" in world.run("schedule", "status").out


def test_an_app_that_only_the_record_knows_does_not_make_every_run_full(world, claude, cursor, later):
    cursor.chat("c")
    world.snapshot()
    shutil.rmtree(world.repo)
    shutil.rmtree(cursor.data)
    shutil.rmtree(world.home / ".cursor")
    world.run("schedule", "install", "--scheduler", SCHEDULER, "--at", "04:30")
    assert [bool(later(minutes)["snapshot"]) for minutes in (24 * 60, 5, 65)] == [True, False, False]
    assert world.json("status")["ok"]


def test_a_hook_that_waited_leaves_out_what_was_ignored_meanwhile(world, claude, later, monkeypatch):
    claude.chat("private", "The merger with Initech", "ok", project="/p/client")
    claude.chat("new")
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: world.run("ignore", "/p/client"))
        taken = world.json("schedule", "run", "--after-chat")["snapshot"]
    assert ([change["id"] for change in taken["changes"]], leaked(world, "Initech")) == (["new"], [])


def test_a_fault_that_comes_and_goes_is_announced_at_most_hourly(world, programs, clock, later):
    away = world.folder / "away"
    for minutes, alerts in ((5, 1), (5, 1), (60, 1), (5, 2)):
        world.repo.rename(away)
        clock.wait(minutes=5)
        world.run("schedule", "run", code=10)
        away.rename(world.repo)
        assert len(programs.notifications()) == alerts
        later(minutes)


def test_the_run_after_a_failed_one_is_not_idle(world, claude, programs, files_have_settled):
    claude.chat("c")
    far_off = time.strftime("%H:00", time.localtime(time.time() + 12 * 3600))
    command = world.json("schedule", "install", "--scheduler", SCHEDULER, "--at", far_off)["command"]
    run_job(world, programs)
    away = world.repo.rename(world.folder / "away")
    world.run(*command[4:], code=10)
    away.rename(world.repo)
    run_job(world, programs)
    assert world.json("status", code=None)["problems"] == []


def test_a_chat_that_goes_on_after_a_loss_is_announced_once(world, claude, programs, later):
    claude.chat("long", *(f"message {number}" for number in range(20)))
    later()
    claude.delete("long")
    claude.chat("long", "a new start", "ok")
    for turn in range(3):
        later()
        claude.say("long", f"turn {turn}", "ok")
    later(60)
    assert len(programs.notifications()) == 1


def test_a_disk_too_full_for_the_record_gives_one_alert_an_hour(world, programs, clock, later, monkeypatch):
    def full_disk(*_):
        raise NoSpace("The disk is full.", "Free some space.")

    monkeypatch.setattr("backup_tool.engine.run_record.write_record", full_disk)
    monkeypatch.setattr("backup_tool.engine.schedule.run.take_snapshot", lambda *_, **__: full_disk())
    for minutes, alerts in ((65, 1), (5, 1), (60, 2)):
        clock.wait(minutes=minutes)
        world.run("schedule", "run", code=None)
        assert len(programs.notifications()) == alerts
