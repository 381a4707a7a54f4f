"""Bare `chatbak`, `status` and the alerts give one answer, with the command that mends it."""

import re
import shlex
from unittest.mock import Mock

import pytest

from backup_tool.engine.doctor.moved_projects import MovedProjects
from tests.cli.test_cli import on_a_terminal
from tests.support.programs import SCHEDULER
from tests.support.world import linux_only


@pytest.fixture
def renamed(world, claude):
    (project := world.home / "code/shop").mkdir(parents=True)
    claude.chat("c", project=str(project))
    world.snapshot()
    project.rename(project.with_name("shop-api"))


def command_in(text):
    return shlex.split(re.search(r"(?:Run|Next:) `chatbak (.*?)`", text)[1].replace("\\", "\\\\"))


@pytest.mark.parametrize("command", [(), ("status",)], ids=["bare", "status"])
def test_a_renamed_project_shows_with_its_remedy_and_no_other_exit_code(world, renamed, command):
    result = world.json(*command)
    assert (result["ok"], [finding["kind"] for finding in result["findings"]]) == (True, ["project-moved"])
    shown = world.run(*command).out
    assert "in order" not in shown
    world.run(*command_in(shown), "--yes")
    assert "Backups are in order." in world.run(*command).out


def test_a_lost_chat_is_not_also_a_finding(world, cursor):
    cursor.chat("lost")
    world.snapshot()
    cursor.unlist("lost")
    cursor.chat("hidden", listed=False)
    status = world.json("status")
    assert (status["lost"], [chat["id"] for f in status["findings"] for chat in f["chats"]]) == (
        1,
        ["hidden"],
    )


def test_a_finding_is_announced_once(world, renamed, clock):
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    alerts = []
    for _ in range(2):
        clock.wait(1)
        alerts.append(world.json("schedule", "run")["alert"])
    assert (command_in(alerts[0])[0], alerts[1]) == ("relink", None)


@linux_only
@pytest.mark.slow
def test_the_next_command_on_a_terminal_repeats_an_alert_once(world, claude, clock):
    claude.chat("c")
    world.snapshot()
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    claude.delete("c")
    clock.wait(1)
    alert = world.json("schedule", "run", code=None)["alert"]
    assert alert.startswith("Claude Code lost 1 chat. Run `chatbak restore")
    assert alert not in world.run("snapshots").err
    assert [alert in on_a_terminal("snapshots")[1] for _ in range(2)] == [True, False]


def test_a_newly_hidden_chat_is_announced_beside_one_that_was(world, cursor, clock):
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    for name in ("first", "second"):
        cursor.chat(name, listed=False)
        clock.wait(1)
        assert "missing from Cursor's list" in world.json("schedule", "run")["alert"]


def test_checks_that_fail_do_not_pass_for_a_clean_result(world, claude, monkeypatch):
    claude.chat("c")
    world.snapshot()
    monkeypatch.setattr(MovedProjects, "findings", Mock(side_effect=RuntimeError))
    assert [gap["kind"] for gap in world.json("status")["gaps"]] == ["not-checked"]
