"""The real clients accept the settings that `setup` writes."""

import pytest

from tests.clients import test_claude_code, test_gemini
from tests.support.world import write

pytestmark = pytest.mark.clients


def test_gemini_keeps_old_chats_until_the_edit_is_taken_back(world, gemini, programs):
    chat = gemini.say("one")
    settings = world.home / ".gemini/settings.json"
    write(settings, "// mine\n" + settings.read_text())
    test_gemini.age(world, 90)
    world.run("setup", "--yes")
    newer = gemini.say("two")
    assert world.lost() == {}
    world.run("schedule", "remove")
    gemini.say("three", newer)
    assert world.lost() == {chat: "vanished"}


def test_claude_code_keeps_old_chats_until_the_edit_is_taken_back(world, claude, programs):
    chat = claude.say("one")
    test_claude_code.age(world, 90)
    world.run("setup", "--yes")
    world.run("schedule", "install")  # without the hooks, whose runs would outlive the client
    claude.clean_up()
    assert world.lost() == {}
    world.run("schedule", "remove")
    claude.clean_up()
    assert world.lost() == {chat: "vanished"}
