import json
import re

import pytest

from backup_tool.apps.cline.app import CLINE
from backup_tool.errors import BadUsage
from backup_tool.library.projects import folder_worked_in
from backup_tool.model.message import Message, ToolCall
from tests.contract.cline import HOMES as CLINE_HOMES
from tests.support.claude_code import ClaudeHome, append
from tests.support.cline import read, say
from tests.support.world import write
from tests.support.zed import ZedHome


def test_sorting_previews_and_folded_subagents(world, claude):
    claude.chat("long", "First\nprompt", "b", "c", "d")
    claude.subagent("long", "agent-1", "survey")
    claude.chat("short", "x", "y")
    orders = {sort: list(world.chats("--sort", sort)) for sort in ("newest", "oldest", "messages")}
    assert orders == {
        "newest": ["short", "agent-1", "long"],
        "oldest": ["long", "agent-1", "short"],
        "messages": ["long", "short", "agent-1"],
    }
    folded = world.run("chats", "--preview").out
    assert ("About long [+1 subagent]" in folded, "agent-1" in folded, "> First prompt" in folded) == (
        True,
        False,
        True,
    )
    assert [line.split()[0] for line in world.run("chats", "--subagents").out.splitlines()[1:4]] == [
        "short",
        "long",
        "agent-1",
    ]


@pytest.mark.parametrize(
    ("inputs", "folder"),
    [
        ([{"file_path": "/home/a/shop/src/a.py"}, {"path": "/home/a/shop/src/b/c.py"}], "/home/a/shop"),
        ([{"command": "cd '/home/a/my app' && /usr/bin/make"}, {"path": "/etc/hosts"}], "/home/a/my app"),
        ([{"target_file": "c:\\Users\\a\\shop\\a.py"}, {"cwd": "C:/Users/a/shop"}], "C:\\Users\\a\\shop"),
        ([{"uri": "file:///Users/a/caf%C3%A9/x.ts"}], "/Users/a/café"),
        ([{"path": "/home/a/one/x.py"}, {"path": "/home/a/two/x.py"}], None),
        ([{"url": "https://example.com/a/b", "content": "/api/users", "path": "x/y.py"}], None),
    ],
)
def test_the_folder_that_tools_worked_in(inputs, folder):
    calls = tuple(ToolCall("tool", json.dumps(each)) for each in inputs)
    assert folder_worked_in([Message("m", "assistant", tools=calls)]) == folder


def test_a_chat_with_no_project_joins_the_one_that_its_tools_worked_in(world, claude):
    claude.chat("named", project="/p/shop")
    claude.chat("bare", "fix it", cwd=None)
    claude.record(
        "bare",
        "assistant",
        [{"type": "tool_use", "name": "Read", "input": {"file_path": "/p/shop/web/a.js"}}],
    )
    chats = world.chats("--project", "shop")
    assert {name: chat["project_inferred"] for name, chat in chats.items()} == {"named": False, "bare": True}


def test_statistics(world, claude):
    claude.chat("a", "é2345", "678", project="/p/shop")
    claude.clock += 40 * 86_400
    claude.chat("b", "1", "2", "3", project="/p/blog")
    world.snapshot()
    claude.delete("b")
    stats = world.json("stats")
    assert [stats["total"][name] for name in ("chats", "lost", "prompts", "bytes", "cost_usd")] == [
        2,
        1,
        3,
        12,
        None,
    ]
    assert [(month["month"], month["prompts"]) for month in stats["months"]] == [
        ("2026-05", 1),
        ("2026-07", 2),
    ]
    assert [(chat["id"], chat["bytes"]) for chat in stats["largest"]] == [("a", 9), ("b", 3)]
    assert {each["project"]: each["bytes"] for each in world.json("projects")["projects"]} == {
        "/p/shop": 9,
        "/p/blog": 3,
    }
    assert "####" in world.run("stats").out


def test_tokens_and_cost_are_what_each_app_recorded(world, claude, codex, cursor):
    claude.chat("c", "hi")
    usage = {"input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 100}
    for _ in range(2):  # two blocks of one reply
        claude.record("c", "assistant", "", message={"id": "m", "content": "x", "usage": usage})
    append(claude.paths["c"], *({"type": "cost-state", "totalCostUSD": cost} for cost in (0.25, 0.5)))
    thread = codex.chat("x", "hi", "there")
    for total in (1, 1, 2):
        turn = {"input_tokens": 30, "cached_input_tokens": 20, "output_tokens": 4}
        codex.record(
            thread,
            "event_msg",
            {"type": "token_count", "info": {"last_token_usage": turn, "total_token_usage": total}},
        )
    cursor.chat("u", "hi", "there", usageData={"model": {"costInCents": 12}})
    with cursor.editing(next(iter(cursor.keys("bubbleId:u:*")))) as bubble:
        bubble["tokenCount"] = {"inputTokens": 9, "outputTokens": 2}
    ZedHome(world.home).chat("z", "hi", "there", cumulative_token_usage=usage)
    cline = next(iter(CLINE_HOMES.values()))(world.home)
    path = cline.transcript(cline.chat("t", "hi", "there"))
    request = say(
        1_790_000_000_000, "api_req_started", json.dumps({"tokensIn": 3, "tokensOut": 1, "cost": 0.75})
    )
    write(path, [*(record for record in read(path) if record.get("say") != "api_req_started"), request])
    names = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")
    assert {tool["tool"]: [tool[name] for name in names] for tool in world.json("stats")["tools"]} == {
        "claude-code": [5, 7, 100, 0.5],
        "codex": [20, 8, 40, None],
        "cursor": [9, 2, None, 0.12],
        "zed": [5, 7, 100, None],
        "cline": [3, 1, None, 0.75],
    }


def test_reading_every_chat_goes_over_the_files_once(world, monkeypatch, files_have_settled):
    cline = next(iter(CLINE_HOMES.values()))(world.home)
    for number in range(5):
        cline.chat(f"t{number}", "walrus", "yes")
    world.chats()
    passes, copies = [], CLINE.reader.copies
    monkeypatch.setattr(
        CLINE.reader, "copies", lambda tree, *view: passes.append(bool(tree.files)) or copies(tree, *view)
    )
    assert (len(world.json("search", "walrus")["hits"]), sum(passes)) == (5, 1)


def test_a_short_id_names_one_chat_whatever_the_filter(world, claude):
    claude.chat("agent-a1b2", project="/p/shop", title=False)
    claude.chat("agent-a1c3", project="/p/blog")
    assert world.run("chats", "--project", "shop").out.splitlines()[1].split()[0] == "agent-a1b"


def test_a_repository_that_is_not_there_is_mentioned(world, claude):
    claude.chat("c")
    assert world.json("chats")["warnings"] == []
    assert "no chat counts as lost" in world.json("chats", "--lost")["warnings"][0]
    world.snapshot()
    world.repo.rename(world.folder / "unplugged")
    for command in ("chats", "search word", "show c"):
        assert "Is its drive connected?" in world.run(*command.split()).err


def test_a_chat_that_is_only_in_a_snapshot_and_not_lost_says_so(world, claude):
    (drive := world.folder / "drive").mkdir()
    ClaudeHome(drive).chat("away")
    claude.chat("here")
    world.run("config", "set", "homes", drive)
    world.snapshot()
    drive.rename(world.folder / "unplugged")
    assert re.findall(r"\[only in a snapshot] About (\w+)", world.run("chats").out) == ["away"]
    assert "cannot be reached" in world.run("diff", "latest", "--chat", "away", code=1).err


def test_arguments_as_people_write_them_in_python(world, claude):
    claude.chat("c", "walrus", project=str(world.folder))
    chatbak = world.api()
    assert chatbak.snapshot(tools="claude-code").manifest.chats == {"claude-code": 1}
    assert len(chatbak.search("walrus", projects=world.folder, limit=10**30)) == 1
    for call, arguments in (
        (chatbak.chats, {"sort": "largest"}),
        (chatbak.search, {"query": "walrus", "limit": -1}),
        (chatbak.prune, {"keep": {"days": 3}}),
    ):
        with pytest.raises(BadUsage):
            call(**arguments)
