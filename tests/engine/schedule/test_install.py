import json
import os
import plistlib
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from backup_tool.engine.schedule.schedule import Schedule, Timing
from backup_tool.repo.documents import read_document, write_document
from tests.support.claude_code import ClaudeHome
from tests.support.programs import SCHEDULER
from tests.support.world import PROJECT, linux_only, mostly_slow, posix_only, tree, write

AWKWARD = "o'brien é 100% $HOME & co" if os.name == "nt" else """o'brien "é" 100% $HOME & co"""


@pytest.fixture
def awkward(world, monkeypatch):
    """Both the interpreter and the settings lie below a folder that needs every kind of quoting."""
    folder = world.folder / AWKWARD
    folder.mkdir()
    move_home(monkeypatch, folder)
    if os.name != "nt":  # few users may make a link there
        move_python(monkeypatch, folder)
    return folder


def move_home(monkeypatch, folder):
    for name in ("HOME", "USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(folder))


def move_python(monkeypatch, folder):
    (folder / "env").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(folder / "env" / Path(sys.executable).relative_to(sys.prefix)))


def install(world, scheduler, *args, **options):
    return world.json("schedule", "install", "--scheduler", scheduler, "--at", "03:17", *args, **options)


def assert_it_takes_a_snapshot(world, command):
    assert world.json("snapshots")["snapshots"] == []
    # Python on Windows needs the first, and the second keeps it out of the real user's folders.
    bare = {name: os.environ.get(name, "") for name in ("SYSTEMROOT", "WIN_PD_OVERRIDE_LOCAL_APPDATA")}
    subprocess.run(command, env=bare, check=True)
    assert [(s["chats"], s["reason"]) for s in world.json("snapshots")["snapshots"]] == [(1, "scheduled")]


@pytest.mark.slow
@linux_only
def test_the_systemd_units_pass_its_check_and_hold_the_command(world, claude, programs, awkward):
    if not shutil.which("systemd-analyze"):
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)("needs systemd-analyze")
    claude.chat("c")
    result = install(world, "systemd")
    assert programs.calls("systemctl")[-1] == ["systemctl", "--user", "enable", "--now", "chatbak.timer"]
    units = [shutil.copy(file["path"], world.folder) for file in result["files"]]
    check = ["systemd-analyze", "--user", "--man=no", "--recursive-errors=no", "verify", *units]
    variables = os.environ | {"XDG_RUNTIME_DIR": str(world.folder), "SYSTEMD_LOG_LEVEL": "debug"}
    report = subprocess.run(check, env=variables, capture_output=True, text=True, check=True).stdout
    assert "OnCalendar: *-*-* *:02,07,12,17,22,27,32,37,42,47,52,57:00" in report
    assert_it_takes_a_snapshot(
        world, ["/bin/sh", "-c", re.search(r"Command Line: (.*backup_tool.*)", report)[1]]
    )


@posix_only
def test_the_cron_line_runs(world, claude, programs, awkward):
    claude.chat("c")
    install(world, "cron")
    *times, command = programs.crontab.read_text().splitlines()[1].split(" ", 5)
    assert times == ["2,7,12,17,22,27,32,37,42,47,52,57", "*", "*", "*", "*"]
    assert not re.search(r"(?<!\\)%", command)
    assert_it_takes_a_snapshot(world, ["/bin/sh", "-c", command.replace("\\%", "%")])


@pytest.mark.slow
def test_the_plist_parses_back(world, claude, awkward):
    claude.chat("c")
    (file,) = install(world, "launchd")["files"]
    agent = plistlib.loads(Path(file["path"]).read_bytes())
    assert (agent["StartCalendarInterval"], agent["RunAtLoad"], agent["LowPriorityIO"]) == (
        [{"Minute": minute} for minute in range(2, 60, 5)],
        True,
        True,
    )
    assert agent["MaterializeDatalessFiles"]
    assert_it_takes_a_snapshot(world, agent["ProgramArguments"])


@pytest.mark.slow
@posix_only
def test_a_job_that_macos_denies_says_why(world, claude, monkeypatch):
    claude.chat("c")
    folder = Path.home() / "Documents"
    folder.mkdir(parents=True)
    move_python(monkeypatch, folder)
    result = install(world, "launchd", code=3)
    assert f"runs from {folder}, which macOS may deny" in " ".join(result["warnings"])
    log = Path(plistlib.loads(result["files"][0]["text"].encode())["StandardErrorPath"])
    log.write_text("PermissionError: [Errno 1] Operation not permitted: 'pyvenv.cfg'\n")
    (problem,) = world.json("schedule", "status", code=4)["problems"]
    assert "does not let the scheduled job work: PermissionError" in problem["message"]
    os.utime(log, (1, 1))
    world.run("schedule", "run")
    assert world.json("schedule", "status")["problems"] == []


def test_the_task_parses_back(world, awkward):
    result = install(world, "task-scheduler")
    data = Path(result["files"][0]["path"]).read_bytes()
    assert data.startswith(b"\xff\xfe")
    task = {element.tag.partition("}")[2]: element.text for element in ElementTree.fromstring(data).iter()}
    program, *arguments = result["command"]
    assert (task["Command"], task["Arguments"]) == (f'"{program}"', subprocess.list2cmdline(arguments))
    assert (task["StartWhenAvailable"], task["DisallowStartIfOnBatteries"]) == ("true", "false")


@pytest.mark.parametrize(
    ("scheduler", "name"),
    [("cron", "a\\b"), ("task-scheduler", "%a%"), pytest.param("systemd", "a\nb", marks=posix_only)],
)
def test_a_path_that_a_scheduler_would_garble_is_refused(world, programs, monkeypatch, scheduler, name):
    move_home(monkeypatch, world.folder / name)
    assert install(world, scheduler, code=1)["error"]["code"] == "schedule-failed"
    assert (programs.calls(), world.repo.exists()) == ([], False)


@pytest.mark.parametrize(
    "scheduler",
    mostly_slow([SCHEDULER] if os.name == "nt" else ["systemd", "cron", "launchd", "task-scheduler"]),
)
def test_install_and_remove_can_be_repeated(world, programs, scheduler):
    assert install(world, scheduler) == install(world, scheduler)
    assert world.json("schedule", "status")["scheduler"] == scheduler
    assert [world.json("schedule", "remove")["applied"] for _ in range(2)] == [True, False]
    assert not world.json("schedule", "status")["installed"]
    assert (tree(Path.home()), [job.read_text() for job in programs.folder.glob("*.job")]) in (
        ({}, []),
        ({}, [""]),
    )


def test_a_dry_run_prints_the_files_and_writes_nothing(world, programs):
    out = world.run(
        "schedule", "install", "--dry-run", "--scheduler", "systemd", "--every", "hour", "--at", ":05"
    ).out
    assert "OnCalendar=*-*-* *:00,05,10,15,20,25,30,35,40,45,50,55:00" in out
    assert "every hour at :05" in out
    assert (tree(Path.home()), world.repo.exists(), programs.calls()) == ({}, False, [])


@pytest.mark.slow
@linux_only
def test_cron_is_the_fallback_and_other_jobs_stay(world, programs):
    others = b"MAILTO=ada\n# caf\xe9\n1 2 * * * backup_tool of my own\n"
    write(programs.crontab, others.rstrip())
    programs.fail("systemctl")
    for _ in range(2):
        assert world.json("schedule", "install")["schedule"]["scheduler"] == "cron"
    assert programs.crontab.read_bytes().startswith(others)
    assert programs.crontab.read_bytes().count(b"schedule run") == 1
    install(world, "launchd")
    assert programs.crontab.read_bytes() == others


@pytest.mark.slow
def test_launchd_is_asked_again_while_it_unloads_the_old_job(world, programs, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _seconds: None)
    programs.fail_once("launchctl", "bootstrap")
    install(world, "launchd")
    assert [call[1] for call in programs.calls()] == ["bootout", "bootstrap", "bootstrap"]


@pytest.mark.slow
def test_an_install_that_fails_leaves_things_as_they_were(world, programs):
    for _ in ("with no schedule", "with one"):
        before = tree(Path.home())
        programs.fail_once("systemctl", "enable")
        world.run("schedule", "install", "--scheduler", "systemd", "--at", "05:55", code=1)
        assert tree(Path.home()) == before
        install(world, "systemd")


@posix_only
def test_a_crontab_that_cannot_be_read_is_not_replaced(world, programs):
    programs.fail("crontab", "permission denied")
    assert "permission denied" in install(world, "cron", code=1)["error"]["message"]
    assert {tuple(call) for call in programs.calls()} == {("crontab", "-l")}
    assert not world.json("schedule", "status")["installed"]


@pytest.mark.parametrize(
    "python",
    [
        pytest.param("/bin/false", marks=posix_only),
        "/nowhere/python",
        "/home/ada/.cache/uv/archive-v0/x/bin/python",
    ],
)
def test_a_command_that_would_not_start_is_not_installed(world, programs, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert str(Path(python)) in install(world, SCHEDULER, code=1)["error"]["message"]
    assert (programs.calls(), tree(Path.home())) == ([], {})


@pytest.mark.parametrize(
    "gone", ["the job"] if os.name == "nt" else mostly_slow(["the interpreter", "the job"])
)
def test_status_notices_a_schedule_that_no_longer_runs(world, claude, programs, awkward, gone):
    claude.chat("c")
    install(world, SCHEDULER)
    world.snapshot()
    assert world.json("status")["schedule"]["next_run"]
    (programs.job if gone == "the job" else awkward / "env").unlink()
    assert [problem["kind"] for problem in world.json("status", code=4)["problems"]] == ["failing"]


def test_it_remembers_the_repository_and_the_variables(world, monkeypatch):
    ClaudeHome(world.folder, "elsewhere").chat("c")
    monkeypatch.delenv("CHATBAK_HOME")
    monkeypatch.chdir(world.folder)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "elsewhere")
    command = install(world, SCHEDULER)["command"]
    monkeypatch.delenv("CHATBAK_REPO")
    monkeypatch.chdir(world.home)
    assert_it_takes_a_snapshot(world, command)


def test_the_frozen_schedule_of_format_1_still_opens(world):
    schedule = Schedule.load(PROJECT / "fixtures/schedule-1.json")
    assert (schedule.timing, schedule.repo) == (Timing("day", 22, 30), "/mnt/backup/chatbak")
    newer = write(world.folder / "schedule.json", {"format": 3})
    assert world.json("schedule", "run", newer, code=1)["error"]["code"] == "newer-format"


@posix_only
def test_hooks_are_merged_and_removed(world, claude, cursor):
    mine = {"hooks": [{"type": "command", "command": "say done"}]}
    settings = {"env": {"KEY": "é"}, "hooks": {"SessionEnd": [mine], "Notification": []}}
    real = write(world.folder / "dotfiles/settings.json", settings)
    real.chmod(0o640)
    claude.chat("c")
    (claude.root / "settings.json").symlink_to(real)
    cursor.chat("c")
    for _ in range(2):
        install(world, SCHEDULER, "--hooks")
    theirs, ours = json.loads(real.read_bytes())["hooks"]["SessionEnd"]
    of_cursor = json.loads((world.home / ".cursor/hooks.json").read_bytes())
    assert (theirs, real.stat().st_mode & 0o777) == (mine, 0o640)
    entry = {"command": ours["hooks"][0]["command"], "timeout": 10}
    assert of_cursor == {"version": 1, "hooks": {"stop": [entry], "sessionEnd": [entry]}}
    assert json.loads(real.read_bytes())["hooks"]["Stop"] == [ours]
    world.run("schedule", "remove")
    assert json.loads(real.read_bytes()) == settings
    assert json.loads((world.home / ".cursor/hooks.json").read_bytes()) == {"version": 1}


@pytest.mark.parametrize("content", mostly_slow(["{broken", "[]", '{"hooks": {"SessionEnd": 1}}']))
def test_settings_that_do_not_parse_are_left_alone(world, claude, content):
    settings = write(claude.root / "settings.json", content)
    assert "settings.json" in install(world, SCHEDULER, "--hooks", code=3)["warnings"][0]
    assert settings.read_text() == content


@pytest.mark.slow
@posix_only
def test_a_hook_says_nothing_and_leaves_the_snapshot_to_the_background(world, claude, awkward):
    claude.chat("c")
    install(world, SCHEDULER, "--hooks")
    line = json.loads((claude.root / "settings.json").read_bytes())["hooks"]["SessionEnd"][0]["hooks"][0][
        "command"
    ]
    done = subprocess.run(["/bin/sh", "-c", line], input=b"{}", capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")
    deadline = time.monotonic() + 60
    while not any("Snapshot" in log.read_text() for log in awkward.rglob("runs/*/chatbak.log")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert world.json("snapshots")["snapshots"][0]["reason"] == "hook"


@pytest.mark.parametrize(
    ("text", "moment"), [("4:05", (4, 5)), ("22", (22, 0)), ("10.30 PM", (22, 30)), ("12am", (0, 0))]
)
def test_ways_to_write_a_time(text, moment):
    assert Timing.parse("day", text) == Timing("day", *moment)


@pytest.mark.parametrize("text", ["24:00", "3:60", "13pm", "night", " "])
def test_what_is_no_time(world, text):
    world.run("schedule", "install", "--at", text, code=2)


@pytest.mark.slow
def test_a_schedule_with_a_wrong_member_is_reported_and_can_be_replaced(world, programs):
    install(world, SCHEDULER)
    (path,) = world.folder.rglob("schedule.json")
    write_document(path, read_document(path) | {"timing": "nightly"})
    problems = [problem["message"] for problem in world.json("status", code=4)["problems"]]
    assert any("timing" in message and "chatbak setup" in message for message in problems)
    install(world, SCHEDULER)
    assert Schedule.load(path).timing.every == "day"
