import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from backup_tool.engine.schedule import run as unattended
from backup_tool.repo.frames import Frames
from backup_tool.system.notifications import notify
from tests.support.programs import NOTIFIERS, SCHEDULER
from tests.support.world import COMMAND, mostly_slow, overwrite, write


@pytest.fixture
def night(world, claude, clock):
    """Installs the schedule. Calling it lets a day pass, and runs what the scheduler would."""
    claude.chat("c", "a private question", "a private answer")
    world.run("schedule", "install", "--scheduler", SCHEDULER, "--at", "04:30")

    def run(code=0, days=1):
        clock.wait(days)
        return world.json("schedule", "run", code=code)

    run(days=0)
    return run


def count(world):
    return len(world.json("snapshots")["snapshots"])


def problems(world):
    return {problem["kind"] for problem in world.json("status", code=None)["problems"]}


def test_one_snapshot_a_night_and_a_missed_one_is_made_up_for(world, clock, night):
    counts = []
    for hours in (1, 22, 1, 1, 80, 1):
        clock.wait(hours=hours)
        night(days=0)
        counts.append(count(world))
    assert counts == [1, 1, 2, 2, 3, 3]


@pytest.mark.slow
def test_a_clock_that_was_set_back_does_not_stop_the_snapshots(world, clock, night):
    assert night(days=-400)["snapshot"]


def test_if_due_looks_at_nothing_when_nothing_is_due(world, claude, cursor, clock, monkeypatch):
    claude.chat("c")
    cursor.chat("c")
    assert world.snapshot("--if-due")["due"]
    clock.wait(1)
    world.snapshot("--tool", "cursor")
    assert world.snapshot("--if-due")["due"]
    shutil.rmtree(world.repo)
    assert world.run("snapshot", "--if-due").out == "No snapshot is due.\n"
    clock.wait(1)
    world.snapshot("--if-due", code=10)


@pytest.mark.slow
def test_an_open_editor_is_copied_live(world, cursor, night, start_cursor):
    cursor.chat("e")
    start_cursor()
    assert night()["snapshot"]["tools"]["cursor"]["state"] == "live"


def test_an_unplugged_drive_gets_no_repository_and_one_alert(world, programs, night):
    away = world.repo.rename(world.folder / "away")
    for _ in range(2):
        night(code=10)
    assert not world.repo.exists()
    assert ["Connect its drive" in text for text in programs.notifications()] == [True]
    assert problems(world) == {"failing"}
    away.rename(world.repo)
    night()
    assert problems(world) == set()
    shutil.rmtree(world.repo)
    night(code=10)
    assert len(programs.notifications()) == 2


def test_a_broken_configuration_is_announced(world, programs, night):
    write(world.config, "nonsense")
    night(code=1)
    assert "not valid TOML" in programs.notifications()[0]


def test_a_loss_is_announced_once_and_again_if_it_happens_again(world, claude, programs, night):
    claude.chat("other")
    night()
    claude.delete("c")
    assert [bool(night()["alert"]) for _ in range(2)] == [True, False]
    assert programs.notifications()[0].startswith("Claude Code lost 1 chat.")
    status = world.json("status")
    assert (status["lost"], status["recoverable"]) == (1, 1)
    assert status["last_alert"]["message"] == programs.notifications()[0]
    world.restore()
    night()
    claude.delete("c")
    assert night()["alert"]


@pytest.mark.slow
def test_the_age_limit_is_announced_only_the_first_time(world, claude, clock, night):
    for name in "ab":
        claude.chat(name)
    night()
    clock.now = claude.paths["a"].stat().st_mtime + 40 * 86_400
    claude.delete("a")
    assert "begun to delete old chats" in night()["alert"]
    claude.delete("b")
    assert night()["alert"] is None


@pytest.mark.slow
def test_a_dismissed_loss_is_not_announced(world, claude, night):
    claude.chat("other")
    claude.delete("c")
    world.run("dismiss", "c")
    result = night()
    assert (result["alert"], [change["id"] for change in result["snapshot"]["changes"]]) == (None, ["other"])


def test_the_command_gets_the_facts_as_data_and_the_log_gets_no_chat_text(world, claude, programs, night):
    title, out = "private $(touch owned); `id` '\"", world.folder / "facts"
    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_bytes(sys.stdin.buffer.read())"
    world.run("config", "set", "alert.command", "--", sys.executable, "-c", script, out)
    world.run("config", "set", "alert.desktop", "False")
    claude.rename("c", title)
    night()
    claude.delete("c")
    night()
    assert [chat["title"] for chat in json.loads(out.read_bytes())["lost"]] == [title]
    assert programs.notifications() == []
    log = Path(world.json("status")["log"]).read_text()
    assert "lost 1 chat" in log
    assert "private" not in log


def test_a_bug_is_announced_without_its_message(world, programs, night, monkeypatch):
    monkeypatch.setattr(unattended, "take_snapshot", lambda *_, **__: {}["private text"])
    night(code=1)
    assert "KeyError" in programs.notifications()[0]
    assert "private" not in Path(world.json("status", code=4)["log"]).read_text()


@pytest.mark.slow
def test_a_notifier_that_fails_changes_nothing(world, claude, programs, night):
    for notifier in NOTIFIERS:
        programs.fail(notifier)
    claude.delete("c")
    assert night()["alert"]


@pytest.mark.parametrize("system", mostly_slow(["macos", "windows"]))
def test_the_text_of_a_notification_is_never_part_of_a_script(world, claude, clock, programs, night, system):
    claude.delete("c")
    clock.wait(1)
    alert = world.api(os=system).run_unattended().alert
    (call,) = programs.calls("osascript", "powershell.exe")
    assert [word for word in call if "lost" in word] == [alert] * (system == "macos")


def test_a_toast_on_windows_stays_and_holds_its_text_as_text(monkeypatch):
    sent = {}
    monkeypatch.setattr("backup_tool.system.programs.run", lambda _, variables: sent.update(variables))
    notify("windows", "C:\\R&D\\</text> is corrupt.\x07")
    toast = ElementTree.fromstring(sent["CHATBAK_TOAST"])
    assert (toast.get("scenario"), len(toast.findall("actions/action"))) == ("reminder", 1)
    assert [text.text for text in toast.iter("text")] == ["chatbak", "C:\\R&D\\</text> is corrupt.\ufffd"]


@pytest.mark.slow
def test_the_log_rotates(world, night):
    log = Path(world.json("status")["log"])
    for _ in range(5):
        log.write_text("x" * 1_000_000)
        night()
    assert len(list(log.parent.glob("chatbak.log*"))) == 4
    assert log.stat().st_size < 1000


def test_stale_backups_fail_status_and_warn_other_commands(world, clock, night):
    assert (world.run("chats").err, world.json("status")["ok"]) == ("", True)
    clock.wait(3)
    assert problems(world) == {"stale"}
    assert "no snapshot for 3 days" in world.run("status", code=4).out
    assert world.run("chats").err == "Warning: Backups are stale. See `chatbak status`.\n"
    assert world.run("chats", "--json").err == ""


@pytest.mark.slow
def test_status_charts_the_chats(world, claude, night):
    for number in range(6):
        claude.chat(f"n{number}")
    night()
    shutil.rmtree(claude.root / "projects")
    night()
    assert "▂█▁" in world.run("status").out


@pytest.mark.slow
def test_a_corrupt_store_warns_once(world, cursor, programs, night):
    cursor.chat("e")
    overwrite(cursor.workspace("/p/api"), 0, b"garbage")
    night(code=3)
    night()
    assert ["state.vscdb is corrupt" in text for text in programs.notifications()] == [True]


def test_every_byte_is_read_in_a_month_and_damage_is_healed(
    world, claude, programs, night, files_have_settled
):
    world.run("config", "set", "schedule.prune", "false")
    (first,) = world.repo.glob("packs/*/*")
    claude.chat("other")
    night()
    overwrite(first, 100, b"rot")
    while not night()["alert"]:
        assert count(world) < 32
    assert problems(world) == {"damaged"}
    night()
    assert len(programs.notifications()) == 1
    claude.delete("c")
    assert world.restore() == {"c": "restore"}


@pytest.mark.slow
def test_a_night_reads_only_a_share(world, claude, night, monkeypatch):
    for number in range(5):
        claude.chat(f"n{number}")
        world.snapshot()
    checked = []
    monkeypatch.setattr(
        "backup_tool.engine.verify.verify.framing_is_intact", lambda pack: checked.append(pack) or True
    )
    night()
    assert len(checked) == 1
    world.run("config", "set", "schedule.prune", "false")
    night(days=30)
    assert set(checked) >= set(Frames(world.repo / "packs", {}).packs)


@pytest.mark.slow
def test_runs_prune_once_a_week(world, night):
    world.run("config", "set", "keep.last", "2")
    assert [night() and count(world) for _ in range(8)] == [2, 3, 4, 5, 6, 7, 2, 3]


@pytest.mark.slow
def test_two_runs_at_once_lose_nothing_and_announce_once(world, claude, programs, night):
    claude.chat("other")
    claude.delete("c")
    runs = [subprocess.Popen([*COMMAND, "schedule", "run"], stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len(programs.notifications()) == 1
    assert "other" in world.chats("--snapshot", "latest")
    world.run("verify", "--deep")


@pytest.mark.slow
def test_a_deletion_does_not_become_an_expiry(world, claude, clock, programs):
    claude.chat("c")
    claude.chat("other")
    os.utime(claude.paths["c"], (clock.now, clock.now))
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    world.run("schedule", "run")
    claude.delete("c")
    for days in (1, 31):
        clock.wait(days)
        world.run("schedule", "run")
    assert (len(programs.notifications()), world.json("lost")["chats"][0]["expired"]) == (1, False), (
        programs.notifications()
    )


@pytest.mark.slow
def test_an_alert_that_did_not_get_through_is_sent_again(world, claude, clock, programs):
    claude.chat("c")
    claude.chat("other")
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    world.run("schedule", "run")
    claude.delete("c")
    for notifier in NOTIFIERS:
        programs.fail(notifier)
    clock.wait(1)
    world.run("schedule", "run")
    for notifier in NOTIFIERS:
        (programs.folder / f"{notifier}.fails").unlink()
    clock.wait(1)
    world.run("schedule", "run")

    assert len(programs.notifications()) == 2


@pytest.mark.slow
def test_raising_the_age_limit_announces_nothing(world, claude, clock, programs):
    write(claude.root / "settings.json", {})
    for name in ("old", "a", "b", "fresh"):
        claude.chat(name)
        os.utime(claude.paths[name], (clock.now - (0 if name == "fresh" else 90 * 86400),) * 2)
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    world.run("schedule", "run")
    claude.delete("old")
    clock.wait(1)
    world.run("schedule", "run")
    write(claude.root / "settings.json", {"cleanupPeriodDays": 3650})
    clock.wait(1)
    world.run("schedule", "run")
    assert len(programs.notifications()) == 1, programs.notifications()


@pytest.mark.slow
def test_a_run_that_prunes_leaves_the_caches_filled(world, night, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.history.good_copies_cache._WORTH_CACHING", 1)
    world.run("config", "set", "keep.last", "4")
    assert [night() and count(world) for _ in range(7)][-2:] == [7, 4]
    cached = {path: path.read_bytes() for path in world.folder.rglob("good-copies-*")}
    world.run("lost")
    assert cached
    assert {path: path.read_bytes() for path in world.folder.rglob("good-copies-*")} == cached
