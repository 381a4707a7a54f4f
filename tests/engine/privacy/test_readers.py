"""An ignored project's chats reach no export and no assistant, even from older snapshots."""

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.client_project import CLIENT, PROJECT
from tests.support.mcp_client import talk
from tests.support.world import tree

WORD = "confidential"


def back_up_both_projects(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "our own words", "two")
    for chat in ("theirs", "deleted"):
        claude.chat(chat, WORD, "two", project=PROJECT)
    old = world.snapshot()["id"]
    claude.delete("deleted")
    return old


def test_an_export_has_none_of_them(world):
    old = back_up_both_projects(world)
    world.run("ignore", CLIENT)
    for name, options in (("now", ()), ("old", ("--snapshot", old))):
        world.run("export", "--format", "json", "--to", world.folder / name, *options)
        written = repr(tree(world.folder / name))
        assert ("our own words" in written, WORD in written) == (True, False)


@pytest.mark.soak
def test_a_server_that_is_running_stops_giving_them_out(world):
    back_up_both_projects(world)

    async def conversation(call, _):
        assert len((await call("search_chats", query=WORD))["hits"]) == 2
        world.run("ignore", CLIENT)
        assert (await call("search_chats", query=WORD))["hits"] == []
        assert [chat["id"] for chat in (await call("list_chats"))["chats"]] == ["ours"]
        assert [each["project"] for each in (await call("list_projects"))["projects"]] == ["/p/api"]
        assert (await call("list_lost_chats"))["chats"] == []
        for chat in ("theirs", "deleted"):
            assert "There is no chat" in (await call("get_chat", chat=chat))["error"]

    talk(world, conversation)
