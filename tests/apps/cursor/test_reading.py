import codecs
import hashlib
import json

import pytest

from tests.support.cursor import LAYOUTS, SCHEMA, TABS, CursorHome, compact, field, line, workspace_id
from tests.support.world import mostly_slow, sql, write


@pytest.mark.parametrize("layout", mostly_slow(LAYOUTS))
@pytest.mark.parametrize("era", "ABCD")
def test_every_layout_and_era(world, layout, era):
    CursorHome(world.home, era, layout).chat("c", "why?", "because", "ok", project="/p/Café au lait")
    chat = world.chats()["c"]
    assert (chat["title"], chat["project"], chat["listed"]) == ("About c", "/p/Café au lait", True)
    assert (chat["prompts"], chat["messages"], chat["damage"]) == (2, 3, None)
    assert world.texts("c") == ["why?", "because", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "variable", "below"),
    [
        ("linux", "XDG_CONFIG_HOME", "Cursor"),
        ("windows", "APPDATA", "Cursor"),
        ("macos", "VSCODE_APPDATA", "Cursor Nightly"),
        ("linux", "VSCODE_PORTABLE", "user-data"),
    ],
)
def test_variables_move_the_data_folder(world, system, variable, below):
    CursorHome(world.home, data=world.folder / "moved" / below).chat("moved", transcript=False)
    CursorHome(world.home, layout=system).chat("usual", transcript=False)

    def found(value):
        chats = world.api(os=system, any_layout=False, env={variable: value}).chats()
        return {listed.chat.id for listed in chats}

    assert found(str(world.folder / "moved")) == {"moved", "usual"}
    assert found("  ") == {"usual"}


def test_another_home_ignores_the_variables(world, cursor, monkeypatch):
    cursor.chat("usual")
    CursorHome(world.home, data=world.folder / "moved/Cursor").chat("moved", transcript=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(world.folder / "moved"))
    assert list(world.chats()) == ["usual"]


def test_variables_move_transcripts_and_cli_chats(world):
    elsewhere = CursorHome(world.folder / "elsewhere")
    write(elsewhere.transcript("t"), line("user", "hi"))
    elsewhere.cli_chat("c", "hello")
    env = dict.fromkeys(("CURSOR_DATA_DIR", "CURSOR_CONFIG_DIR"), str(elsewhere.home / ".cursor"))
    assert {str(listed.chat.key) for listed in world.api(env=env).chats()} == {"cursor:t", "cursor-cli:c"}


BUBBLES = [{"bubbleId": "z", "type": 1, "text": "first"}, {"bubbleId": "a", "type": 2, "text": "second"}]


@pytest.mark.parametrize(
    "root",
    [
        {"conversation": BUBBLES},
        {"conversationMap": {bubble["bubbleId"]: bubble for bubble in BUBBLES}},
        {
            "fullConversationHeadersOnly": BUBBLES,
            "conversationMap": {b["bubbleId"]: b for b in BUBBLES[::-1]},
        },
    ],
)
def test_messages_inline_in_the_root(world, cursor, root):
    cursor.install().put("composerData:c", root)
    assert world.texts("c") == ["first", "second"]
    assert world.chats()["c"]["title"] == "first"


def test_messages_inline_in_a_workspace_list(world, cursor):
    entry = {"composerId": "c", "name": "Old", "conversation": BUBBLES}
    cursor.install("B").put(
        "composer.composerData", {"allComposers": [entry]}, "ItemTable", cursor.workspace("/p")
    )
    assert world.texts("c") == ["first", "second"]


def test_with_no_list_the_order_is_a_guess_and_says_so(world, cursor):
    cursor.chat("c", "one", "two", "three", fullConversationHeadersOnly=[])
    assert world.texts("c") == ["one", "two", "three"]
    assert "order is a guess" in world.run("show", "c").out


LEXICAL = {
    "root": {
        "children": [
            {"type": "paragraph", "children": [{"text": "fix "}, {"type": "mention", "text": "@a.py"}]},
            {"type": "paragraph", "children": [{"text": "now"}, {"type": "linebreak"}, {"text": "please"}]},
        ]
    }
}
PROSEMIRROR = {"type": "doc", "content": [{"type": "paragraph", "content": [{"type": "text", "text": "hi"}]}]}


@pytest.mark.parametrize(
    ("bubble", "text"),
    [
        ({"richText": compact(LEXICAL)}, "fix @a.py\nnow\nplease"),
        ({"richText": compact(PROSEMIRROR)}, "hi"),
        ({"richText": '{"not": "a document"}'}, '{"not": "a document"}'),
        ({"initText": compact(LEXICAL)}, "fix @a.py\nnow\nplease"),
        ({"delegate": {"a": "from the delegate"}}, "from the delegate"),
        ({"text": "half an emoji \ud83d"}, "half an emoji \ufffd"),
    ],
)
def test_where_a_prompt_can_be(world, cursor, bubble, text):
    tab = {"tabId": "c", "bubbles": [{"type": "user", **bubble}]}
    cursor.install("A").put(
        TABS, {"tabs": [tab, {"tabId": "empty", "bubbles": []}]}, "ItemTable", cursor.workspace("/p")
    )
    assert list(world.chats()) == ["c"]
    assert world.texts("c") == [text]


def test_tool_calls_thinking_and_injected_messages(world, cursor):
    call = {"name": "read_file", "params": '{"path":"a"}', "result": "contents"}
    conversation = [
        {"type": 1, "text": "go", "timingInfo": {"clientRpcSendTime": 1_759_861_735_084}},
        {"type": 2, "capabilityType": 30, "thinking": {"text": "hmm"}},
        {"type": 2, "capabilityType": 15, "toolFormerData": call},
        {"type": 1, "text": "continue", "isSimulatedMsg": True},
    ]
    cursor.install().put("composerData:c", {"conversation": conversation})
    shown = world.json("show", "c")
    prompt, thought, tool, injected = shown["messages"]
    assert (prompt["time"], thought["thinking"], injected["role"]) == (
        "2025-10-07T18:28:55.084Z",
        "hmm",
        "system",
    )
    assert tool["tools"] == [{"name": "read_file", "input": '{"path":"a"}', "output": "contents"}]
    assert shown["chat"]["prompts"] == 1


def test_related_chats(world, cursor):
    cursor.chat("parent", subagentComposerIds=["named"], subComposerIds=["rival"], isArchived=True)
    cursor.chat("named", listed=False)
    cursor.chat("rival", listed=False, isBestOfNSubcomposer=True)
    cursor.chat("child", subagentInfo={"parentComposerId": "parent"})
    side = {"parentComposerId": "parent", "subagentTypeName": "side-chat", "sideChatSeedTurnCount": 1}
    cursor.chat("side", "copied", "copied too", "typed here", subagentInfo=side)
    chats = world.chats()
    assert {chat_id: (chat["parent"], chat["relation"]) for chat_id, chat in chats.items()} == {
        "parent": (None, None),
        "named": ("parent", "subagent"),
        "rival": ("parent", "best-of-n"),
        "child": ("parent", "subagent"),
        "side": ("parent", "side-chat"),
    }
    assert (chats["side"]["prompts"], chats["parent"]["archived"]) == (1, True)


def test_drafts_placeholders_and_null_roots_are_not_chats(world, cursor):
    cursor.chat("real")
    cursor.put("composerData:draft", {"text": "unsent", "fullConversationHeadersOnly": []})
    cursor.put("composerData:empty-state-draft", {"conversation": BUBBLES})
    cursor.put("composerData:deleted", None)
    assert list(world.chats()) == ["real"]


def test_the_frozen_list_of_era_c_does_not_count_once_the_table_rules(world, cursor):
    cursor.install("C").chat("c")
    cursor.install("D").put("composer.composerHeaders", {"allComposers": [{"composerId": "c"}]}, "ItemTable")
    assert world.chats()["c"]["listed"] is False


@pytest.mark.parametrize(
    ("uri", "project"),
    [
        ("file:///c%3A/Users/ada/my%20app", "c:\\Users\\ada\\my app"),
        ("vscode-remote://ssh-remote%2Bbox/srv/app", "vscode-remote://ssh-remote+box/srv/app"),
    ],
)
def test_the_project_of_a_chat_that_only_an_open_tab_names(world, cursor, uri, project):
    cursor.chat("c", listed=False)
    database = cursor.workspace("/p/api")
    write(database.with_name("workspace.json"), {"folder": uri})
    cursor.put(
        "workbench.panel.composerChatViewPane.1", {"workbench.panel.aichat.view.c": {}}, "ItemTable", database
    )
    assert world.chats()["c"]["project"] == project


TEXT_TRANSCRIPT = """user:
<user_query>
list files
</user_query>

assistant:
[Thinking] short
  and more
[Tool call] Shell
  command: ls
[Tool result] Shell
  a.py
There is one file.
"""


@pytest.mark.parametrize(
    "path", mostly_slow(["t/t.jsonl", "t.jsonl", "t.txt", "t/t.txt", "p/subagents/t.jsonl"])
)
def test_transcript_layouts(world, cursor, path):
    cursor.workspace("/p/my_app")
    content = (
        TEXT_TRANSCRIPT
        if path.endswith("txt")
        else line("user", "list files") + line("assistant", "There is one file.")
    )
    write(world.home / ".cursor/projects/p-my-app/agent-transcripts" / path, content)
    chat = world.chats()["t"]
    assert (chat["project"], chat["remnant"]) == ("/p/my_app", True)
    assert chat["parent"] == ("p" if "subagents" in path else None)
    assert world.texts("t") == ["list files", "There is one file."]


def test_blocks_of_a_text_transcript(world, cursor):
    write(cursor.transcript("t").with_suffix(".txt"), TEXT_TRANSCRIPT)
    reply = world.json("show", "t")["messages"][1]
    assert reply["thinking"] == "short\nand more"
    assert [(call["input"], call["output"]) for call in reply["tools"]] == [("command: ls", ""), ("", "a.py")]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", '\n{"role":"us\n[1]\n' + "[" * 100_000 + "\n", 1).encode(),
    ],
    ids=["bom", "crlf", "blank lines", "no last newline", "bad lines"],
)
def test_a_transcript_reads_the_same_however_it_was_saved(world, cursor, save):
    plain = json.dumps({"role": "assistant", "message": {"content": "a\u2028b"}}, ensure_ascii=False)
    write(cursor.transcript("t"), save(line("user", "é?") + plain + "\n"))
    assert world.texts("t") == ["é?", "a\u2028b"]


def test_rows_and_transcript_are_one_chat_even_with_an_escaped_name(world, cursor):
    cursor.chat("task-a b", transcript=False)
    write(cursor.transcript("task-a_20b"), line("user", "hi"))
    assert list(world.chats()) == ["task-a b"]


def test_a_cli_chat_and_its_transcript_are_one_chat(world, cursor):
    cursor.cli_chat("c", "run the tests", "they pass")
    write(cursor.transcript("c"), line("user", "run the tests"))
    (chat,) = world.json("chats")["chats"]
    assert (chat["tool"], chat["title"], chat["project"]) == ("cursor-cli", "run the tests", "/p/api")
    assert (chat["prompts"], chat["messages"]) == (1, 2)
    assert [m["role"] for m in world.json("show", "c")["messages"]] == [
        "system",
        "system",
        "user",
        "assistant",
    ]
    assert {tool: facts["chats"] for tool, facts in world.snapshot()["tools"].items()} == {
        "cursor": 0,
        "cursor-cli": 1,
    }


def test_a_chat_that_is_only_in_the_host_store(world, cursor):
    folder = cursor.data / "User/globalStorage/anysphere.cursor-agent-host/sessions/h"
    message = compact({"role": "user", "content": "hosted"}).encode()
    state = field(1, hashlib.sha256(message).digest())
    write(
        folder / "meta.json",
        {"origin": "host-native", "latestRootBlobIdHex": hashlib.sha256(state).hexdigest()},
    )
    sql(folder / "session.sqlite", SCHEMA)
    for data in (message, state):
        cursor.put(
            f"agentKv:blob:{hashlib.sha256(data).hexdigest()}", data, database=folder / "session.sqlite"
        )
    assert world.texts("h") == ["hosted"]
    before = world.state()
    world.snapshot()
    (folder / "session.sqlite").unlink()
    assert world.restore() == {"h": "restore"}
    assert world.state() == before


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("backup_tool.apps.cursor.read.READ_WHOLE_BELOW", 0)


def test_in_a_large_database_only_changed_chats_are_read_again(world, cursor, as_if_large):
    cursor.chat("still")
    cursor.chat("busy")
    world.snapshot()
    cursor.say("busy", "more")
    cursor.sql("UPDATE cursorDiskKV SET value = '?' || substr(value, 2) WHERE key GLOB 'bubbleId:still:*'")
    assert world.changes() == {"busy": "grown"}
    assert world.lost("--deep") == {"still": "damaged"}


def test_in_a_large_database_lost_blobs_take_deep_or_a_snapshot_to_see(world, cursor, as_if_large):
    cursor.chat("c")
    world.snapshot()
    cursor.remove("agentKv:blob:*")
    assert world.lost() == {}
    assert world.lost("--deep") == {"c": "damaged"}
    world.snapshot()
    assert world.restore() == {"c": "repair"}
    assert world.lost() == {}


def test_credentials_and_bulk_are_not_collected(world, cursor):
    cursor.chat("c")
    for path in (
        ".cursor/mcp.json",
        ".cursor/cli-config.json",
        ".cursor/extensions/x/index.js",
        ".cursor/projects/p/mcp-auth.json",
        ".cursor/projects/p/canvases/node_modules/x.js",
        ".config/cursor/auth.json",
        ".config/Cursor/Cookies",
        ".config/Cursor/User/globalStorage/conversation-search.db",
    ):
        write(world.home / path, "secret")
    world.snapshot()
    world.run("restore", "latest", "--to", world.folder / "out")
    workspace = f".config/Cursor/User/workspaceStorage/{workspace_id('/p/api')}"
    assert set(world.state(world.folder / "out")) == {
        ".config/Cursor/User/globalStorage/state.vscdb",
        f"{workspace}/state.vscdb",
        f"{workspace}/workspace.json",
        ".cursor/projects/p-api/agent-transcripts/c/c.jsonl",
    }
