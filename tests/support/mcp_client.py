"""A real MCP client, talking to the server in a second process."""

import asyncio
import json
import os


def connect(world):
    """Return a client that starts the server as `mcp config` says."""
    from mcp import Client, StdioServerParameters

    server = json.loads(world.run("mcp", "config", "cursor").out)["mcpServers"]["chatbak"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CHATBAK_")}
    return Client(StdioServerParameters(**server | {"env": env | server.get("env", {})}))


def talk(world, conversation):
    """Start the server, and hand `conversation` a way to call its tools."""

    async def main():
        async with connect(world) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                (block,) = result.content
                return {"error": block.text} if result.is_error else json.loads(block.text)

            await conversation(call, (await client.list_tools()).tools)

    asyncio.run(main())
