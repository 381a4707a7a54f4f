"""Ignoring a project in the homes that real clients wrote."""

import shutil

import pytest

from tests.support.client_project import places_with

pytestmark = pytest.mark.soak


@pytest.mark.parametrize("tool", ["claude-code", "codex", "cline-cli", "gemini", "opencode"])
def test_no_message_of_the_ignored_project_is_stored_and_every_other_is(world, shared, tool):
    shutil.copytree(shared / "samples" / tool / "home", world.home, dirs_exist_ok=True)
    chats = world.chats()
    texts = {chat: world.texts(chat) for chat in chats}
    project = max(chat["project"] for chat in chats.values() if chat["project"])
    world.run("ignore", project)
    others = set(world.chats())
    theirs = {
        text.splitlines()[0] for chat in chats.keys() - others for text in texts[chat] if len(text) > 12
    }
    canaries = [text for text in theirs if not any(text in "\n".join(texts[chat]) for chat in others)]
    canaries = [text for text in canaries if "removed]" not in text]  # where the sample has been shortened
    assert canaries
    world.snapshot()
    assert {chat: world.texts(chat, "--snapshot", "latest") for chat in others} == {
        c: texts[c] for c in others
    }
    assert [text for text in canaries if places_with(world, text)] == []
