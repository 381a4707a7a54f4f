import asyncio
import json
import sys
import time
import tomllib
from functools import partial
from itertools import count

import anyio
import pytest

from backup_tool import Chatbak
from backup_tool.library.search import indexing
from backup_tool.mcp.server import _handler
from backup_tool.mcp.tools import ChatTools
from tests.support.embedding_model import use_model
from tests.support.mcp_client import talk
from tests.support.world import tree, write

KEY = "sk-ant-" + "a1B2" * 10


@pytest.mark.slow
def test_every_tool_over_stdio(world, claude):
    claude.chat("gone", f"the purple teapot {KEY} \x1b[2J\x9b", "found it", title=False)
    claude.chat("stays", project="/p/blog")
    world.snapshot()
    claude.delete("gone")
    files = tree(world.home)

    async def conversation(call, tools):
        writers = {tool.name for tool in tools if not tool.annotations.read_only_hint}
        assert (len(tools), writers) == (10, {"set_nickname", "add_tags", "remove_tags"})
        (hit,) = (await call("search_chats", query="purple teapot", role="user"))["hits"]
        assert (hit["id"], hit["lost"], hit["message"], "a1B2" in str(hit)) == ("gone", True, 1, False)
        first = await call("list_chats", limit=1)
        second = await call("list_chats", limit=1, offset=first["next_offset"])
        assert (first["chats"][0]["id"], second["chats"][0]["id"], second["next_offset"]) == (
            "stays",
            "gone",
            None,
        )
        assert (await call("set_nickname", chat="gone", nickname="teapot"))["chat"]["nickname"] == "teapot"
        page = await call("get_chat", chat="teapot")
        assert (
            page["text"] == "[1] You: the purple teapot [REDACTED] \ufffd[2J\ufffd\n[2] Assistant: found it\n"
        )
        assert (await call("add_tags", chats=["teapot", "stays"], tags=["a", "b"]))["changed"] == 2
        assert (await call("remove_tags", chats=["stays"], tags=["b"]))["changed"] == 1
        assert (await call("list_tags"))["tags"] == [{"tag": "a", "chats": 2}, {"tag": "b", "chats": 1}]
        assert {each["project"] for each in (await call("list_projects"))["projects"]} == {
            "/p/api",
            "/p/blog",
        }
        assert [chat["id"] for chat in (await call("list_lost_chats"))["chats"]] == ["gone"]
        plan = await call("preview_restore", chats=["teapot"])
        assert (plan["chats"][0]["action"], plan["writes"], plan["applied"]) == ("restore", 1, False)
        assert "There is no chat nope" in (await call("get_chat", chat="nope"))["error"]
        together = [call("add_tags", chats=["stays"], tags=[f"t{number}"]) for number in range(20)]
        assert [answer.get("changed") for answer in await asyncio.gather(*together)] == [1] * 20
        assert "error" in await call("add_tags", chats=[], tags=["all"])
        assert "error" in await call("get_chat", chat="gone", max_characters=10**9)

    talk(world, conversation)
    assert tree(world.home) == files


@pytest.mark.slow
def test_files_titles_and_looser_hits(world, claude):
    for name, tool in (("editor", "Edit"), ("reader", "Read")):
        claude.chat(name, "the purple teapot")
        claude.record(name, "assistant", [{"type": "tool_use", "name": tool, "input": {"file_path": "a.py"}}])

    async def conversation(call, _tools):
        chats = (await call("list_chats", file="a.py"))["chats"]
        assert [(chat["id"], chat["files"]) for chat in chats] == [
            ("editor", [{"path": "/p/api/a.py", "action": "edited"}]),
            ("reader", [{"path": "/p/api/a.py", "action": "read"}]),
        ]
        assert (await call("get_chat", chat="about editor"))["chat"] == chats[0]
        first, second = (await call("search_chats", query="teapot editor"))["hits"]
        assert ("loose" in first, second["loose"], second["missing"]) == (False, True, ["editor"])

    talk(world, conversation)


@pytest.mark.slow
def test_search_by_meaning(world, claude):
    use_model(world)
    claude.chat("bread", "My sourdough does not rise", title=False)

    async def conversation(call, _tools):
        assert (await call("search_chats", query="baking loaves"))["hits"] == []
        (hit,) = (await call("search_chats", query="baking loaves", semantic=True))["hits"]
        assert (hit["id"], hit["by_meaning"]) == ("bread", True)

    talk(world, conversation)


@pytest.mark.slow
def test_a_long_chat_comes_in_pages(world, claude):
    texts = ["short", "日" * 5000, *(f"message {number}" for number in range(300))]
    claude.chat("long", *texts)

    async def conversation(call, _tools):
        pages = [await call("get_chat", chat="long", max_characters=2000)]
        while pages[-1]["next"]:
            pages.append(await call("get_chat", chat="long", max_characters=2000, **pages[-1]["next"]))
        assert max(len(page["text"]) for page in pages) == 2000
        assert [line.partition(": ")[2] for line in "".join(p["text"] for p in pages).splitlines()] == texts

    talk(world, conversation)


def test_the_set_up_for_each_app(world):
    def printed(app):
        return world.run("mcp", "config", app).out

    servers = [json.loads(printed(app))["mcpServers"] for app in ("cursor", "claude-code", "claude-desktop")]
    servers += [json.loads(printed("vscode"))["servers"], tomllib.loads(printed("codex"))["mcp_servers"]]
    for server in (each["chatbak"] for each in servers):
        assert (server["command"], server["args"][3:6]) == (
            sys.executable,
            ["mcp", "--repo", str(world.repo)],
        )


def test_the_set_up_carries_the_variables_that_move_an_app(world, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", folder := str(world.folder / "codex"))
    result = world.json("mcp", "config", "claude-code")
    assert json.loads(result["text"])["mcpServers"]["chatbak"]["env"]["CODEX_HOME"] == folder
    assert f"CODEX_HOME={folder}" in result["shortcut"]


def test_without_the_sdk_the_error_says_how_to_get_it(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    monkeypatch.delitem(sys.modules, "backup_tool.mcp.server", raising=False)
    assert "[mcp]" in world.json("mcp", code=1)["error"]["hint"]


@pytest.mark.slow
def test_other_warnings_do_not_crowd_out_that_a_search_was_cut_short(world, claude, monkeypatch):
    use_model(world)
    for name in ("old", "new"):
        claude.chat(name, "Hello there, again", f"The {name} walrus sleeps.")
    world.snapshot()
    for number in range(6):
        write(world.repo / f"snapshots/{number:016}.json", "damaged")
    monkeypatch.setattr(indexing, "LARGE_BACKLOG", 1)

    def connect(progress):
        return Chatbak(world.repo, home=world.home, config=world.config, progress=progress)

    search = partial(_handler(ChatTools.search_chats, connect, False), query="walrus", semantic=True)
    monkeypatch.setattr(time, "monotonic", count(0.0, 60).__next__)
    answer = json.loads(anyio.run(anyio.to_thread.run_sync, search))
    assert "not searched by words" in answer["warnings"][-1]
