import shutil

import pytest

pytestmark = pytest.mark.clients


def test_a_deleted_chat_comes_back_beside_a_newer_one(world, opencode, project):
    chat = opencode.say("Check the build [shell]")
    opencode.say("Survey it [agent]", chat)
    world.snapshot()
    (subagent,) = (found["id"] for found in world.chats().values() if found["parent"] == chat)
    assert world.chats()[chat]["project"] == str(project)

    opencode.delete(chat)
    newer = opencode.say("Something else")
    assert world.changes() == {chat: "vanished", subagent: "vanished", newer: "new"}
    assert opencode.while_open(str(world.repo), "restore", "--yes")["code"] == 12

    assert world.restore("--chat", chat) == {chat: "restore", subagent: "restore"}
    assert set(opencode.listed()) == {chat, newer}
    assert opencode.resume(chat) == ["Check the build [shell]", "Survey it [agent]"]
    assert world.lost() == {}


def test_a_database_that_chatbak_made_or_put_back_is_taken_as_its_own(world, opencode):
    chat = opencode.say("one")
    snapshot = world.snapshot()["id"]
    shutil.rmtree(world.home / ".local/share/opencode")
    assert world.restore() == {chat: "restore"}
    assert opencode.listed() == [chat]
    assert opencode.resume(chat) == ["one"]
    world.restore(snapshot, "--exact")
    assert opencode.resume(chat) == ["one"]
