"""Edits to the apps' settings lose nothing, show nothing, and claim no hook that cannot run."""

import json
import os
import shutil
import time

import pytest

from backup_tool.engine.schedule.settings_files import edit_settings
from backup_tool.system.processes import Process
from tests.support.world import linux_only, write

pytestmark = linux_only
KEY = "sk-canary-in-the-settings"
TEXT = f'{{"env": {{"KEY": "{KEY}"}}}}'


@pytest.fixture
def settings(claude, programs):
    claude.chat("c")
    return write(claude.root / "settings.json", TEXT)


@pytest.fixture
def no_scheduler(programs, monkeypatch):
    programs.fail("systemctl")
    (programs.folder / "crontab").unlink()
    (programs.folder / "nice").symlink_to(shutil.which("nice"))
    monkeypatch.setenv("PATH", str(programs.folder))


@pytest.mark.parametrize("flags", [["--dry-run"], ["--dry-run", "--json"], ["--json"]], ids=" ".join)
def test_installing_hooks_prints_nothing_of_the_settings(world, settings, flags):
    result = world.run("schedule", "install", "--hooks", *flags)
    assert ("settings.json" in result.out, KEY in result.out + result.err) == (True, False)


def test_a_hook_that_would_never_run_is_not_claimed(world, settings):
    write(settings, '{"disableAllHooks": true}')
    result = world.json("setup", "--yes", code=3)
    assert {step["step"] for step in result["steps"] if step["state"] == "failed"} == {"hooks"}
    assert "disableAllHooks" in result["warnings"][0]
    assert "hooks" not in json.loads(settings.read_bytes())


@pytest.mark.slow
def test_status_goes_by_the_hooks_that_are_there_now(world, settings, no_scheduler):
    world.snapshot()
    assert "No scheduler" in world.json("schedule", "install", "--hooks", code=3)["warnings"][0]
    assert world.json("status")["gaps"] == []
    for changed in (json.loads(settings.read_bytes()) | {"disableAllHooks": True}, {}):
        write(settings, json.dumps(changed))
        assert [gap["kind"] for gap in world.json("status")["gaps"]] == ["no-trigger"]


@pytest.mark.slow
def test_backups_are_not_in_order_while_cron_does_not_run(world, settings):
    world.snapshot()
    world.run("schedule", "install", "--scheduler", "cron")
    assert world.api(processes=lambda: [Process(1, "crond")]).status().verdict == "Backups are in order."
    assert "cron was not seen running" in world.api(processes=list).status().gaps[0].message


@pytest.mark.slow
def test_setup_keeps_the_job_of_a_scheduler_that_is_out_of_reach(world, settings, programs):
    world.run("setup", "--yes")
    programs.fail("systemctl")
    world.run("setup", "--yes", code=3)
    assert world.json("schedule", "status", code=None)["scheduler"] == "systemd"


def test_a_hook_of_the_users_with_a_like_name_stays(world, settings):
    mine = {"hooks": [{"type": "command", "command": "~/bin/backup_tool.sh --hook"}]}
    write(settings, text := json.dumps({"hooks": {"SessionEnd": [mine]}}))
    world.run("schedule", "install", "--hooks")
    world.run("schedule", "remove")
    assert settings.read_text() == text


def test_old_chats_are_saved_and_counted_before_the_limit_comes_back(world, claude, settings, clock):
    world.run("setup", "--yes")
    claude.chat("unsaved")
    clock.now = time.time()  # the app goes by the files' own dates
    clock.wait(40)
    (note,) = world.json("schedule", "remove")["notes"]
    assert ("It will soon delete 2 chats" in note, settings.read_text()) == (True, TEXT)
    claude.delete("unsaved")
    assert world.restore() == {"unsaved": "restore"}


@pytest.mark.slow
def test_the_limit_stays_lifted_while_old_chats_cannot_be_saved(world, settings):
    world.run("setup", "--yes")
    unplugged = world.repo.rename(world.folder / "unplugged")
    assert "stay lifted" in world.json("schedule", "remove", code=3)["warnings"][0]
    assert json.loads(settings.read_bytes())["cleanupPeriodDays"] == 99999
    unplugged.rename(world.repo)
    world.run("schedule", "remove")
    assert settings.read_text() == TEXT


@pytest.mark.parametrize("obstacle", ["read-only", "hard link", "just changed"])
def test_a_file_that_an_edit_would_harm_is_left(tmp_path, obstacle):
    path, warnings, expected = write(tmp_path / "app/settings.json", TEXT), [], TEXT
    if obstacle == "read-only":
        path.chmod(0o444)
    elif obstacle == "hard link":
        os.link(path, tmp_path / "dotfile")
    else:
        expected = '{"saved": "by the app"}'

    def change(editor):
        editor.set(["a"], 1)
        if expected != TEXT:
            path.write_text(expected)

    assert not edit_settings(path, change, warnings)
    assert (obstacle in warnings[0], path.read_text(), list(path.parent.iterdir())) == (
        True,
        expected,
        [path],
    )


def test_an_edit_keeps_a_link_and_the_mode(tmp_path):
    (real := write(tmp_path / "dotfiles/settings.json", "{}")).chmod(0o640)
    (link := tmp_path / "settings.json").symlink_to(real)
    assert edit_settings(link, lambda editor: editor.set(["a"], 1), [])
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, '{"a": 1}', 0o640)
