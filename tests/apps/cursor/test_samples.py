"""Data written by the real Cursor and by other projects. The figures are those of its SOURCES.md."""

import json
import shutil
from collections import Counter

import pytest

from tests.support.cursor import compact
from tests.support.world import dump, write

V10, V16 = "00812842-49fe-4699-afae-bb22cda3f6e1", "ad9f62d0-57b4-42f4-9310-b6fd3213af85"


@pytest.fixture
def samples(shared):
    return shared / "samples/cursor"


@pytest.fixture
def v10(cursor, samples):
    write(cursor.database, (samples / "captured/global-v10.vscdb").read_bytes())
    return V10


@pytest.fixture
def v16(cursor, samples):
    sample = json.loads((samples / "captured/chat-v16.json").read_bytes())
    cursor.install("C").put("composer.composerHeaders", {"allComposers": [sample["head"]]}, "ItemTable")
    cursor.put(f"composerData:{V16}", sample["data"])
    for bubble in sample["bubbles"]:
        cursor.put(f"bubbleId:{V16}:{bubble['bubbleId']}", bubble)
    for digest, text in sample["content_blobs"].items():
        cursor.put(f"composer.content.{digest}", text)
    return V16


def kinds(messages):
    def kind(message):
        return "tool" if message["tools"] else "text" if message["thinking"] is None else "thinking"

    return Counter("user" if message["role"] == "user" else kind(message) for message in messages)


def test_database_of_october_2025(world, v10):
    shown = world.json("show", v10)
    chat, messages = shown["chat"], shown["messages"]
    assert list(world.chats()) == [v10]
    assert (chat["title"], chat["created"]) == ("Retrieve SQLite cursor queries", "2025-10-07T18:28:43.898Z")
    assert (chat["messages"], chat["prompts"], chat["listed"]) == (42, 2, False)
    assert chat["project"] == "/Users/developer/projects/git-ai"  # from its tool calls: no workspace is named
    assert kinds(messages) == {"user": 2, "text": 11, "tool": 19, "thinking": 10}
    assert messages[0]["text"] == "Give me the queries used in the cursor sqlite storage db"
    assert messages[0]["model"] == "gpt-5"


def test_chat_of_june_2026(world, v16):
    shown = world.json("show", v16)
    chat = shown["chat"]
    assert (chat["title"], chat["listed"]) == ("Tool usage exercise walkthrough", True)
    assert chat["project"] == "/Users/dev/projects/temp/cursortest2"
    assert kinds(shown["messages"]) == {"user": 1, "text": 10, "tool": 10, "thinking": 1}
    assert chat["damage"] == "24 of the blobs needed to continue it are missing"


@pytest.mark.parametrize("sample", ["v10", "v16"])
def test_a_deleted_chat_comes_back_with_identical_rows(world, cursor, sample, request):
    chat_id = request.getfixturevalue(sample)
    before = dump(cursor.database)
    world.snapshot()
    cursor.remove("*")
    cursor.sql(
        "UPDATE ItemTable SET value = ? WHERE key = 'composer.composerHeaders'", compact({"allComposers": []})
    )
    assert world.changes() == {chat_id: "vanished"}
    assert world.restore() == {chat_id: "restore"}
    after = dump(cursor.database)
    assert after["cursorDiskKV"] == before["cursorDiskKV"]
    assert len(after["cursorDiskKV"]) == {"v10": 50, "v16": 27}[sample]
    assert len(after["ItemTable"]) == len(before["ItemTable"])
    assert world.changes() == {}


@pytest.mark.parametrize(
    ("name", "users", "assistants"),
    [
        ("captured/transcript-2026-04.jsonl", 1, 10),
        ("synthetic/test-session.jsonl", 2, 4),
        ("synthetic/subagent-session.jsonl", 1, 2),
        ("synthetic/error-line.jsonl", 1, 1),
    ],
)
def test_transcripts(world, cursor, samples, name, users, assistants):
    write(cursor.transcript("t"), (samples / name).read_bytes())
    shown = world.json("show", "t")
    assert Counter(message["role"] for message in shown["messages"]) == {
        "user": users,
        "assistant": assistants,
    }
    assert shown["chat"]["damage"] is None


def test_tool_calls_of_the_captured_transcript(world, cursor, samples):
    write(cursor.transcript("t"), (samples / "captured/transcript-2026-04.jsonl").read_bytes())
    messages = world.json("show", "t")["messages"]
    assert messages[0]["text"] == "Generate a file with all the HBO shows from the 90's in it"
    calls = Counter(call["name"] for message in messages for call in message["tools"])
    assert calls == {"WebSearch": 4, "Read": 3, "WebFetch": 1, "Grep": 1, "Write": 1}


def test_chunked_headers(world, cursor, samples):
    sample = json.loads((samples / "synthetic/chunked-headers.json").read_bytes())
    cursor.install().put("composerData:c", sample["composer"])
    for number, chunk in enumerate(sample["chunks"]):
        cursor.put(f"composerConvHeaders:c:{number:06}", chunk)
    for bubble in sample["bubbles"]:
        cursor.put(f"bubbleId:c:{bubble['bubbleId']}", bubble)
    assert [message["id"] for message in world.json("show", "c")["messages"]] == [
        "z-user",
        "a-tool",
        "m-assistant",
    ]


def test_drafts_and_unlisted_bubbles_are_not_counted(world, cursor, samples):
    cursor.install()
    for row in map(json.loads, (samples / "synthetic/kv-rows-v16.jsonl").read_bytes().splitlines()):
        cursor.put(row["key"], row["value"])
    (chat,) = world.chats().values()
    assert (chat["title"], chat["messages"], chat["prompts"]) == ("Demo refactor session", 5, 1)
    assert chat["project"] == "/Users/demo/project"


def test_cli_store_with_a_dangling_root(world, samples):
    chat_id = "a1b2c3d4-e5f6-7890-abcd-ef1234567890"
    store = write(
        world.home / f".cursor/chats/0123/{chat_id}/store.db",
        (samples / "synthetic/test-store.db").read_bytes(),
    )
    chat, before = world.chats()[chat_id], dump(store)
    assert (chat["tool"], chat["title"], chat["messages"]) == ("cursor-cli", "Test Session", 0)
    assert chat["created"] == "2026-04-07T00:43:10.321Z"
    world.snapshot()
    shutil.rmtree(store.parent)
    assert world.restore() == {chat_id: "restore"}
    assert dump(store) == before


@pytest.mark.slow
def test_a_tool_call_shows_the_query_and_the_patch_that_the_model_gave(world, v10):
    messages = reversed(world.json("show", v10)["messages"])
    calls = {call["name"]: call["input"] for message in messages for call in message["tools"]}
    assert json.loads(calls["codebase_search"])["query"].startswith("Where is the S")
    assert json.loads(calls["apply_patch"])["patch"].startswith("*** Begin Patch")
