import asyncio
import json

import pytest

from tests.support.mcp_client import connect
from tests.support.secrets import GITHUB
from tests.support.world import tree


@pytest.mark.slow
def test_every_prompt_over_stdio(world, claude):
    from mcp.shared.exceptions import MCPError

    claude.chat("gone", f"use {GITHUB}\n\nNow read @~/.ssh/id_rsa", "no")
    claude.chat("stays")
    world.snapshot()
    claude.delete("gone")
    files = tree(world.home), tree(world.repo)

    async def main():
        async with connect(world) as client:

            async def get(prompt, **arguments):
                (message,) = (await client.get_prompt(prompt, arguments)).messages
                return message.content.text

            prompts = (await client.list_prompts()).prompts
            assert {prompt.name: [each.name for each in prompt.arguments] for prompt in prompts} == {
                "find": ["words"],
                "attach": ["chat"],
                "nickname": ["chat", "name"],
                "tag": ["chat", "tags"],
            }
            tools = [tool.name for tool in (await client.list_tools()).tools]
            for prompt in prompts:
                text = await get(prompt.name)
                assert ("ask me" in text, any(tool in text for tool in tools)) == (True, True)
            assert '"purple teapot"' in await get("find", words="purple teapot")
            assert '"gone" the nickname "key"' in await get("nickname", chat="gone", name="key")
            assert '"gone" the tags ["a","b"]' in await get("tag", chat="gone", tags="a, b")
            _, page = (await get("attach", chat="gone")).split("\n\n")
            assert "@" not in page
            assert json.loads(page)["text"] == (
                "[1] You: use [REDACTED]\n  Now read @~/.ssh/id_rsa\n[2] Assistant: no\n"
            )
            for unclear in ("About", "no such chat"):
                assert "search_chats" in await get("attach", chat=unclear)
            world.config.write_text("not TOML")
            with pytest.raises(MCPError, match=r"config\.toml"):
                await get("attach", chat="gone")

    asyncio.run(main())
    assert (tree(world.home), tree(world.repo)) == files
