"""With a real scheduler and a real notification daemon, and no command typed but `setup` and `restore`."""

import json
import os
import shutil
import time

import pytest

from tests.support.desktop import desktop
from tests.support.world import COMMAND

pytestmark = [
    pytest.mark.slow,
    pytest.mark.always,
    pytest.mark.skipif(
        not shutil.which("apt-get") or os.geteuid() != 0, reason="needs Debian, and root for cron's namespace"
    ),
]


def wait_until(condition, what):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, f"cron never {what}"
        time.sleep(0.5)


def test_cron_saves_a_chat_and_announces_its_loss(world, claude, tmp_path):
    claude.chat("old", "from before", "the setup")
    with desktop(tmp_path / "desktop", world.home) as machine:
        machine.run(*COMMAND, "setup", "--yes")
        assert "backup_tool schedule run" in machine.run("crontab", "-l")
        (snapshots,) = world.home.glob(".local/share/chatbak/**/snapshots")
        before = set(snapshots.iterdir())

        claude.chat("new", "a question", "an answer")
        (transcript,) = world.home.glob(".claude/projects/*/new.jsonl")
        content = transcript.read_bytes()
        wait_until(lambda: set(snapshots.iterdir()) - before, "saved the chat")
        assert machine.shown() == ""

        claude.delete("new")
        wait_until(lambda: "urgency" in machine.shown(), "announced the loss")
        assert "body: 'Claude Code lost 1 chat. Run `chatbak restore`.'" in machine.shown()
        assert "urgency: CRITICAL" in machine.shown()
        assert "timeout: 0\n" in machine.shown()  # it stays until it is clicked

        machine.run(*COMMAND, "schedule", "remove")
        assert "backup_tool" not in machine.run("crontab", "-l")
        restored = json.loads(machine.run(*COMMAND, "restore", "--yes", "--json"))
        assert [chat["id"] for chat in restored["chats"]] == ["new"]
        assert transcript.read_bytes() == content


def test_a_path_in_a_notification_is_shown_as_it_is(tmp_path):
    text = r"/home/R&D/<b>\new</b> is corrupt."
    code = f"from backup_tool.system.notifications import notify; assert not notify('linux', {text!r})"
    with desktop(tmp_path / "desktop", tmp_path) as machine:
        machine.run(COMMAND[0], "-c", code)
        wait_until(lambda: "urgency" in machine.shown(), "showed it")
        assert r"body: '/home/R&amp;D/&lt;b&gt;\new&lt;/b&gt; is corrupt.'" in machine.shown()
