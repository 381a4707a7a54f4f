"""The states of the status bar that would take too long in a real editor."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.installed import installed


@pytest.mark.slow
def test_it_says_that_chats_are_saved_only_when_it_knows(world, claude):
    claude.chat("c")
    world.snapshot()
    good = world.json()
    answers = [
        good,
        "busy",
        good | {"gaps": ["Zed has no snapshot yet."]},
        good | {"lost": 1},
        good,
        "silent",
    ]
    command = [installed("node"), Path(__file__).with_name("status_bar.js"), json.dumps(answers)]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "$(history) Chats saved 6 min ago",
        "$(warning) chatbak has not answered",
        "$(info) Chats saved 18 min ago, with gaps",
        "$(warning) 1 chat lost",
        "$(history) Chats saved 30 min ago",
        "$(warning) chatbak has not answered",
    ]
