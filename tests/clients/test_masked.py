"""The real clients go on with a chat from `archive --redact`."""

import shutil

import pytest

from backup_tool.system.secret_scanner import filler
from tests.support.archives import holders
from tests.support.secrets import GITHUB

PROMPT, MASKED = f"use {GITHUB} [shell]", f"use {filler(len(GITHUB)).decode()} [shell]"


def hand_over(world, chat, folder):
    file = world.folder / "a.tar.zst"
    world.snapshot(code=None)
    assert world.json("archive", "latest", file, "--chat", chat, "--redact")["secrets"] == 1
    assert holders(file, GITHUB[:20]) == []
    shutil.rmtree(world.home / folder)
    shutil.rmtree(world.repo)
    assert world.restore(world.json("import", file)["id"])[chat] == "restore"


@pytest.mark.soak
def test_claude_code(world, claude):
    chat = claude.say(PROMPT)
    hand_over(world, chat, ".claude/projects")
    assert claude.resume(chat) == [MASKED]


@pytest.mark.clients
def test_a_codex_fork_which_points_into_its_parent_by_offset(world, codex):
    fork = codex.fork(codex.start("Parent", PROMPT), "Fork", "two")
    hand_over(world, fork, ".codex")
    assert codex.shown(fork) == codex.resume(fork) == [MASKED, "two"]
