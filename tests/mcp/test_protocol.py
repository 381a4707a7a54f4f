"""The server's errors, pages and cancellations, as the official SDK's client meets them."""

import asyncio
import json
import os

import pytest

from tests.support.mcp_client import connect, talk
from tests.support.world import posix_only, write

pytestmark = pytest.mark.slow


def test_every_kind_of_bad_request_is_an_error_and_the_server_goes_on(world, claude):
    claude.chat("c", "one", "two")

    async def conversation(call, _tools):
        for name, arguments, cause in [
            ("no_such_tool", {}, "no_such_tool"),
            ("get_chat", {}, "chat"),
            ("get_chat", {"chat": "c", "message": "first"}, "message"),
            ("list_chats", {"limit": 0}, "limit"),
            ("list_chats", {"since": "whenever"}, "whenever"),
            ("list_chats", {"tool": "notepad"}, "notepad"),
            ("get_chat", {"chat": "c", "snapshot": "abcdef"}, "snapshot"),
        ]:
            error = (await call(name, **arguments))["error"]
            assert (cause in error, "Traceback" in error) == (True, False), error
        write(world.config, "not = [toml")
        assert "config.toml" in (await call("list_chats"))["error"]
        world.config.unlink()
        assert (await call("list_chats"))["total"] == 1

    talk(world, conversation)


def test_pages_give_each_item_once_and_end(world, claude):
    names = [f"chat-{number}" for number in range(7)]
    for name in names:
        claude.chat(name, "the teapot", "an answer", project=f"/p/{name}")
    world.snapshot()
    for name in names[1:]:
        claude.delete(name)

    async def conversation(call, _tools):
        async def every(tool, field, **arguments):
            items, offset = [], 0
            while offset is not None:
                page = await call(tool, limit=3, offset=offset, **arguments)
                items, offset = items + page[field], page["next_offset"]
            assert (await call(tool, offset=100, **arguments))[field] == []
            return sorted(item.get("id") or item["project"].removeprefix("/p/") for item in items)

        assert await every("list_chats", "chats") == names
        assert await every("search_chats", "hits", query="teapot") == names
        assert await every("list_projects", "projects") == names
        assert await every("list_lost_chats", "chats") == names[1:]
        assert await every("preview_restore", "chats") == names[1:]

    talk(world, conversation)


@posix_only
def test_a_cancelled_search_stops_and_the_next_one_is_answered(world, claude):
    claude.chat("c", "the purple teapot", "an answer")

    def is_indexed():
        files = (path for path in world.folder.rglob("*.sqlite*") if path.is_file())
        return any(b"purple" in path.read_bytes() for path in files)

    async def cancel_a_search():
        async with connect(world) as client:
            await client.list_tools()
            os.mkfifo(world.config)  # each request reads it first, and so waits until it is closed here
            search = asyncio.create_task(client.call_tool("search_chats", {"query": "teapot"}))
            with await asyncio.to_thread(world.config.open, "w"):
                search.cancel()
                await asyncio.gather(search, return_exceptions=True)
                await client.list_tools()  # it is answered meanwhile, and after the cancellation has arrived
                world.config.unlink()
            answer = await client.call_tool("list_chats", {})
            assert json.loads(answer.content[0].text)["total"] == 1

    async def search(call, _tools):
        assert [hit["id"] for hit in (await call("search_chats", query="teapot"))["hits"]] == ["c"]

    asyncio.run(cancel_a_search())
    assert not is_indexed()
    talk(world, search)
    assert is_indexed()
