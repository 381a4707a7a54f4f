import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from backup_tool.system.processes import Process
from tests.cli.test_cli import on_a_terminal
from tests.support.gemini import GeminiHome
from tests.support.world import linux_only, mostly_slow, overwrite, tree, write

pytestmark = linux_only
KEY = "sk-canary-in-the-settings"
CLAUDE = f'{{\r\n    "env": {{"KEY": "{KEY}"}},\r\n    "cleanupPeriodDays": 20\r\n}}\r\n'
GEMINI = f'// mine\n{{\n\t"general": {{\n\t\t"vimMode": true // é\n\t}},\n\t"token": "{KEY}"\n}}'


@pytest.fixture
def settings(world, claude):
    claude.chat("c", "a question", "an answer")
    GeminiHome(world.home).chat("g")
    return write(claude.root / "settings.json", CLAUDE), write(world.home / ".gemini/settings.json", GEMINI)


def states(result):
    return {step["step"]: step["state"] for step in result["steps"]}


def test_it_protects_and_remove_takes_the_edits_back(world, settings, programs):
    result = world.json("setup", "--yes")
    assert states(result) == dict.fromkeys(states(result), "done") | {"push": "skipped"}
    assert list(states(result)) == ["snapshot", "schedule", "hooks", "cleanup", "push", "proof"]
    assert result["protected"].startswith("Saved 2 chats of Claude Code and Gemini CLI, and read 2 back")
    of_claude = json.loads(settings[0].read_bytes())
    assert (of_claude["cleanupPeriodDays"], "--hook" in str(of_claude["hooks"])) == (99999, True)
    assert '"sessionRetention": {\n\t\t\t"enabled": false' in settings[1].read_text()
    assert world.json("status")["schedule"]["installed"]

    world.run("restore", "latest", "--to", world.folder / "raw")
    ours = (*tree(Path.home()).values(), *tree(world.repo).values(), *tree(world.folder / "raw").values())
    assert not any(KEY.encode() in data for data in (*ours, json.dumps(result).encode()))

    edited = tree(world.home)
    world.run("setup", "--yes")
    assert tree(world.home) == edited
    assert "deletes old chats again" in world.run("schedule", "remove").out
    assert [path.read_bytes() for path in settings] == [CLAUDE.encode(), GEMINI.encode()]


def test_nothing_is_written_by_a_dry_run_or_without_consent(world, settings, programs):
    before = tree(world.home)
    assert set(states(world.json("setup", "--dry-run", "--push", world.folder / "x")).values()) == {"planned"}
    assert world.json("setup", code=2)["error"]["hint"] == "Add --yes to go ahead."
    assert not world.api().setup(confirm=lambda _plan: False).applied
    assert (tree(world.home), tree(Path.home()), world.repo.exists()) == (before, {}, False)
    assert not list(programs.folder.glob("*.job"))


@pytest.mark.slow
def test_on_a_terminal_it_asks_once(world, settings):
    assert (on_a_terminal("setup", typed="n\n")[0], world.repo.exists()) == (1, False)
    code, shown = on_a_terminal("setup", typed="y\n")
    assert (code, shown.count("[y/N]"), "read 2 back" in shown.splitlines()[-1]) == (0, 1, True)


@pytest.mark.slow
def test_what_the_user_has_chosen_stays(world, settings):
    world.run("schedule", "install", "--scheduler", "cron", "--at", "22:30")
    world.run("setup", "--yes")
    schedule = world.json("schedule", "status")
    assert (schedule["scheduler"], schedule["timing"]["hour"]) == ("cron", 22)
    write(settings[0], settings[0].read_bytes().replace(b"99999", b"400"))
    world.run("schedule", "remove")
    assert settings[0].read_bytes() == CLAUDE.replace(": 20", ": 400").encode()


@pytest.mark.parametrize(
    "content",
    mostly_slow([f'{{"key": "{KEY}", broken', b'{"a": "\xe9"}', "[]", '{"a": 1,}', '{"a": 1} // mine']),
)
def test_broken_settings_are_left_alone_and_the_other_steps_go_on(world, settings, content):
    before = write(settings[0], content).read_bytes()
    result = world.json("setup", "--yes", code=3)
    assert [states(result)[step] for step in ("hooks", "cleanup", "proof")] == ["failed", "partial", "done"]
    (warning,) = result["warnings"]
    assert result["protected"].startswith("Done in part: see hooks and cleanup. Saved 2 chats")
    assert (str(settings[0]) in warning, KEY in warning, settings[0].read_bytes()) == (True, False, before)


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["is absent", "refuses"])
def test_with_no_scheduler_the_hooks_still_protect(world, claude, settings, programs, monkeypatch, scheduler):
    programs.fail("systemctl")
    programs.fail("crontab", "you are not allowed")
    if scheduler == "is absent":
        (programs.folder / "crontab").unlink()
        (programs.folder / "nice").symlink_to(shutil.which("nice"))
        monkeypatch.setenv("PATH", str(programs.folder))
    result = world.json("setup", "--yes", code=0 if scheduler == "is absent" else 3)
    assert "only when a hook of Claude Code fires" in result["protected"]
    assert [(gap["kind"], gap["tool"]) for gap in world.json("status")["gaps"]] == [("no-trigger", "gemini")]
    hook = json.loads(settings[0].read_bytes())["hooks"]["SessionEnd"][0]["hooks"][0]["command"]
    subprocess.run(["/bin/sh", "-c", hook.replace("--hook", "--check")], check=True)
    world.run("schedule", "remove")
    assert settings[0].read_bytes() == CLAUDE.encode()


@pytest.mark.slow
def test_a_job_that_works_is_kept_if_the_scheduler_refuses_a_new_one(world, settings, programs):
    world.run("setup", "--yes")
    programs.fail_once("systemctl", "enable")
    assert states(world.json("setup", "--yes", code=3))["schedule"] == "failed"
    assert world.json("schedule", "status")["scheduler"] == "systemd"


@pytest.mark.slow
def test_an_off_site_copy_is_claimed_only_if_it_was_made(world, settings, monkeypatch):
    spare = world.folder / "spare"
    failed = world.json("setup", "--yes", "--push", spare, code=3)
    assert (states(failed)["push"], states(failed)["proof"]) == ("failed", "done")
    assert failed["protected"].endswith("no off-site copy was made.")
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "an example passphrase")
    result = world.json("setup", "--yes", "--push", spare)
    assert str(spare) in result["protected"]
    monkeypatch.setenv("CHATBAK_PASSPHRASE", result["recovery_key"])
    assert world.json("pull", spare, "--repo", world.folder / "pulled")["snapshots"]


def test_the_proof_reads_the_repository_and_not_the_disk(world, claude, files_have_settled):
    claude.chat("c", os.urandom(20_000).hex())
    world.snapshot()
    overwrite(max((path for path in world.repo.glob("packs/**/*")), key=os.path.getsize), 5000, b"garbled")
    result = world.json("setup", "--yes", code=3)
    assert (states(result)["proof"], "no chat was read back" in result["protected"]) == ("failed", True)


@pytest.mark.slow
def test_a_home_with_no_chats_yet(world):
    result = world.json("setup", "--yes")
    assert [step for step, state in states(result).items() if state != "skipped"] == ["schedule"]
    assert result["protected"].startswith("No chat was saved")


@pytest.mark.slow
@pytest.mark.parametrize("running", [[], [Process(1, "crond")]], ids=["no daemon", "a daemon"])
def test_a_crontab_is_not_taken_for_a_running_cron(world, programs, running):
    programs.fail("systemctl")
    assert ("cron was not seen running" in world.api(processes=lambda: running).setup().protected) != bool(
        running
    )


@pytest.mark.slow
def test_the_advice_for_a_job_that_is_gone_keeps_the_hooks_and_the_time(world, settings, programs):
    world.run("schedule", "install", "--at", "22:30", "--hooks", "--scheduler", "cron")
    before = settings[0].read_bytes()
    programs.crontab.unlink()
    (problem,) = world.json("schedule", "status", code=4)["problems"]
    _, *advice = problem["message"].split("`")[1].split()
    assert on_a_terminal(*advice, typed="y\n")[0] == 0
    assert world.json("schedule", "status")["timing"]["hour"] == 22
    assert json.loads(settings[0].read_bytes())["hooks"] == json.loads(before)["hooks"]
