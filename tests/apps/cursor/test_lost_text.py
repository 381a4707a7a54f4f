"""Cursor chats that keep their ids and lose their words, or their list of messages."""

import json

import pytest

from tests.support.cursor import CursorHome
from tests.support.lost_text import replace_text

PROSE = "The importer retries each batch three times before it gives up on the file. "


@pytest.fixture
def cursor(world):
    return CursorHome(world.home)


def now(world, chat):
    return world.texts(chat, "--snapshot", "now")


def add_bubble(cursor, chat, bubble):
    cursor.put(f"bubbleId:{chat}:{bubble['bubbleId']}", bubble)
    with cursor.editing(f"composerData:{chat}") as root:
        root["fullConversationHeadersOnly"].append({"bubbleId": bubble["bubbleId"], "type": bubble["type"]})


def test_bubbles_that_are_all_emptied_come_back_also_in_a_large_database(world, cursor, monkeypatch):
    cursor.chat("c", "one", "two")
    add_bubble(
        cursor, "c", {"bubbleId": "call", "type": 2, "toolFormerData": {"name": "grep", "result": "x"}}
    )
    world.snapshot()
    monkeypatch.setattr("backup_tool.apps.cursor.read.READ_WHOLE_BELOW", 0)
    whole = {key: cursor.get(key) for key in cursor.keys("bubbleId:c:*")}
    cursor.sql("UPDATE cursorDiskKV SET value = '{}' WHERE key GLOB 'bubbleId:c:*'")
    (lost,) = world.json("lost")["chats"]
    assert (lost["change"], lost["detail"]) == ("shrunk", "the text of 3 of its 3 messages is blanked or cut")

    add_bubble(cursor, "c", {"bubbleId": "newer", "type": 1, "text": "three"})
    world.snapshot(code=None)
    assert world.restore() == {"c": "repair"}
    assert {key: cursor.get(key) for key in whole} == whole
    assert (now(world, "c"), world.lost()) == (["one", "two", "", "three"], {})


@pytest.mark.parametrize("chunked", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_chat_that_lost_its_list_and_went_on_gets_its_messages_back(world, cursor, chunked):
    texts = [f"message number{number}" for number in range(200)]
    cursor.chat("c", *texts, chunked=chunked)
    world.snapshot()
    cursor.say("c", "one more", after=0)
    assert world.changes() == {"c": "shrunk"}
    world.snapshot(code=None)
    assert [hit["id"] for hit in world.json("search", "number137")["hits"]] == ["c"]
    state = world.state()
    assert world.restore() == {"c": "restore"}
    assert (now(world, "c"), world.lost(), cursor.keys("composerConv*")) == ([*texts, "one more"], {}, set())
    world.undo()
    assert world.state() == state


@pytest.mark.slow
def test_edits_and_cleared_tool_output_are_no_loss_and_hide_none(world, cursor):
    cursor.chat("only prompt", "one", "two")
    cursor.chat("c", "one", "a long reply", "a long prompt", "four")
    cursor.chat("tools")
    call = {"bubbleId": "call", "type": 2, "toolFormerData": {"name": "grep", "result": PROSE}}
    add_bubble(cursor, "tools", call)
    world.snapshot()
    cursor.say("only prompt", "1", "2", after=0)
    cursor.put("bubbleId:tools:call", call | {"toolFormerData": {"name": "grep"}})
    prompt_id, _ = cursor.chats["c"]["messages"][2]
    cursor.chats["c"]["messages"][2] = (prompt_id, "shorter")
    cursor.say("c", "another reply", after=3)
    assert world.changes() == {"only prompt": "rewound", "c": "rewound"}

    world.snapshot()
    cursor.say("c", "a third reply", after=3)
    replace_text(world.home, "a long reply", "")
    assert world.restore() == {"c": "repair"}
    assert now(world, "c") == ["one", "a long reply", "shorter", "a third reply"]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["in the root", "in the workspace", "only a transcript"])
def test_text_comes_back_in_the_older_layouts(world, layout):
    cursor = CursorHome(world.home, "A" if layout == "in the workspace" else "D")
    cursor.chat("c", "one", "a long reply")
    if layout == "in the root":
        with cursor.editing("composerData:c") as root:
            headers = root.pop("fullConversationHeadersOnly")
            root["conversation"] = [cursor.get(f"bubbleId:c:{header['bubbleId']}") for header in headers]
        cursor.remove("bubbleId:*")
    elif layout == "only a transcript":
        cursor.database.unlink()
    world.snapshot()
    replace_text(world.home, "a long reply", "a lo")
    world.snapshot(code=None)
    assert world.restore() == {"c": "repair"}
    assert (now(world, "c"), world.lost()) == (["one", "a long reply"], {})


@pytest.mark.parametrize(
    "key", ["composerData:new", pytest.param("conversationV2:new", marks=pytest.mark.slow)]
)
def test_a_row_of_an_unknown_shape_beside_old_chats_is_reported(world, cursor, key):
    cursor.chat("old")
    cursor.put("composerData:draft", {"text": PROSE * 1000, "name": "Not sent yet", "conversationMap": {}})
    cursor.put("checkpointId:deleted:1", {"files": [PROSE * 10]})
    assert world.snapshot()["warnings"] == []
    cursor.chat("new")
    cursor.remove("bubbleId:new:*")
    cursor.remove("composerData:new")
    row = {"_v": 99, "composerId": "new", "timeline": [{"said": PROSE * 24}] * 100}
    assert len(json.dumps(row)) > 180_000
    cursor.put(key, row)
    (warning,) = world.snapshot(code=None)["warnings"]
    assert str(cursor.database) in warning
    assert "old" in world.chats()


def test_a_leftover_chunk_is_not_joined_into_the_list(world, cursor):
    cursor.chat("c", "one", "two", "more", chunked=True)
    cursor.put("composerConvHeaders:c:999999", "not JSON")
    world.snapshot()
    cursor.say("c", "three", after=0)
    assert world.restore() == {"c": "restore"}
    assert now(world, "c") == ["one", "two", "more", "three"]
