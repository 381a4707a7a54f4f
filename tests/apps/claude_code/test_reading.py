import pytest

from backup_tool.apps.registry import APPS
from backup_tool.system.processes import Process
from tests.support.claude_code import ClaudeHome, append
from tests.support.reads import opened_files
from tests.support.world import mostly_slow, write


def test_only_what_was_typed_is_a_prompt(world, claude):
    claude.chat("c", "typed", "reply", title=False)
    claude.record("c", "user", "<command-name>/compact</command-name>")
    claude.record("c", "user", "a caveat", isMeta=True)
    claude.record("c", "user", "a summary", isCompactSummary=True)
    claude.record("c", "user", "a briefing", isSidechain=True)
    use = {"type": "tool_use", "name": "Read", "input": {"file": "a"}}
    claude.record("c", "assistant", [{"type": "thinking", "thinking": "hm"}, use])
    claude.record("c", "user", [{"type": "tool_result", "content": [{"type": "text", "text": "its text"}]}])
    claude.record(
        "c", "user", [{"type": "text", "text": text} for text in ("<ide_opened_file>a", "also typed")]
    )
    shown = world.json("show", "c")
    assert (shown["chat"]["title"], shown["chat"]["prompts"]) == ("typed", 2)
    assert [message["text"] for message in shown["messages"] if message["role"] == "user"] == [
        "typed",
        "also typed",
    ]
    call, result = shown["messages"][6:8]
    assert (call["thinking"], call["tools"][0]["input"]) == ("hm", '{"file":"a"}')
    assert (result["role"], result["tools"][0]["output"]) == ("tool", "its text")


@pytest.mark.parametrize(
    "respell",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n").rstrip(),
        lambda data: data + data,
        lambda data: data + b'{"type": "user", "mess',
    ],
    ids=["BOM", "CRLF", "blank lines", "repeated records", "a line on its way"],
)
def test_ordinary_variations_read_the_same(world, claude, respell):
    claude.chat("c", "one\u2028two\x0c", "three")
    clean = world.json("show", "c")
    write(claude.paths["c"], respell(claude.paths["c"].read_bytes().replace(b"\\u2028", "\u2028".encode())))
    assert world.json("show", "c") == clean


@pytest.mark.parametrize(
    "bad", mostly_slow([b'{"type": "us', b"\0" * 500, b"[1]", b"\xff\xfe\xfa", b"[" * 100_000])
)
def test_a_bad_line_costs_that_line(world, claude, bad):
    claude.chat("c", "one", "two")
    world.snapshot()
    write(claude.paths["c"], claude.paths["c"].read_bytes() + bad + b"\n")
    claude.say("c", "three")
    assert world.texts("c") == ["one", "two", "three"]
    assert world.changes() == {"c": "grown"}


def test_fields_of_the_wrong_type_cost_nothing_else(world, claude):
    claude.chat("c", "one", "two")
    append(
        claude.paths["c"],
        {"type": ["user"]},
        {"type": "user", "message": 7},
        {"type": "ai-title", "aiTitle": 7},
    )
    claude.record("c", "assistant", [7, {"type": {}}], uuid=7, timestamp=[], parentUuid={})
    assert world.texts("c") == ["one", "two", ""]


@pytest.mark.slow
def test_a_line_of_20_mb(world, claude):
    claude.chat("c", "x" * 20_000_000, "after it")
    assert [len(text) for text in world.texts("c")] == [20_000_000, 8]


def test_a_rewind_is_no_loss_and_the_old_branch_can_be_shown(world, claude):
    claude.chat("c", "one", "two", "three", "four")
    world.snapshot()
    claude.say("c", "not three", "not four", after=2)
    assert world.changes() == {"c": "rewound"}
    assert (world.chats()["c"]["prompts"], world.texts("c")) == (2, ["one", "two", "not three", "not four"])
    assert world.texts("c", "--snapshot", "latest")[2:] == ["three", "four"]
    assert world.restore("--chat", "c") == {"c": "unchanged"}


def test_opening_a_chat_and_renaming_it(world, claude):
    claude.chat("c")
    world.snapshot()
    append(claude.paths["c"], {"type": "cost-state"})
    assert world.changes() == {}
    claude.rename("c", "Mine")
    append(claude.paths["c"], {"type": "ai-title", "aiTitle": "Not mine"})
    assert (world.changes(), world.chats()["c"]["title"]) == ({"c": "renamed"}, "Mine")


def test_an_unchanged_transcript_is_not_parsed_again(world, claude, monkeypatch, files_have_settled):
    claude.chat("still")
    claude.chat("busy")
    world.snapshot()
    claude.say("busy", "more")
    opened = opened_files(monkeypatch)
    assert world.changes() == {"busy": "grown"}
    world.snapshot()
    assert opened == ["projects/-p-api/busy.jsonl"] * 2


def test_a_draft_is_no_chat_and_an_unknown_format_is_a_warning(world, claude):
    append(claude.root / "projects/p/draft.jsonl", {"type": "mode"}, {"type": "summary"})
    assert world.snapshot()["warnings"] == []
    append(claude.root / "projects/p/future.jsonl", {"kind": "turn", "says": "hi"})
    (warning,) = world.snapshot()["warnings"]
    assert "future.jsonl has content" in warning
    assert world.chats() == {}


@pytest.mark.parametrize(
    ("days", "setting", "expired"), [(31, None, True), (29, None, False), (31, 3650, False), (8, 7, True)]
)
def test_the_age_limit_explains_a_loss_only_if_it_applies(world, claude, days, setting, expired):
    claude.chat("c")
    claude.age(days)
    claude.chat("stays")
    world.snapshot()
    write(claude.root / "settings.json", {"cleanupPeriodDays": setting})
    claude.delete("c")
    assert [chat["expired"] for chat in world.json("lost")["chats"]] == [expired]


def test_the_variable_that_moves_the_root(world, monkeypatch):
    monkeypatch.delenv("CHATBAK_HOME")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(world.home / "work"))
    ClaudeHome(world.home, "work").chat("c")
    assert list(world.chats()) == ["c"]


@pytest.mark.parametrize(
    ("is_own", "name", "exe", "args"),
    [
        (True, "claude", "/opt/node_modules/@anthropic-ai/claude-code/bin/claude.exe", ["claude"]),
        (True, "2.1.358", "/Users/ada/.local/share/claude/versions/2.1.358", []),
        (True, "node.exe", "C:\\node.exe", ["node", "C:\\npm\\@anthropic-ai\\claude-code\\cli.js"]),
        (True, "claude", "/usr/bin/claude", ["claude", "-p", "--chrome-native-host"]),
        (False, "claude", "/usr/bin/claude", ["claude", "--chrome-native-host"]),
        (False, "claude", "/usr/bin/claude", ["claude", "mcp", "serve"]),
        (False, "node", "/usr/bin/node", ["node", "/lib/claude-code/cli.js", "--claude-in-chrome-mcp"]),
        (False, "vim", "/usr/bin/vim", ["vim", "claude-code/cli.js"]),
        (False, "claude-monitor", "/usr/bin/claude-monitor", ["claude-monitor"]),
    ],
)
def test_its_processes(is_own, name, exe, args):
    assert APPS["claude-code"].program.is_own(Process(1, name, exe, tuple(args))) is is_own
