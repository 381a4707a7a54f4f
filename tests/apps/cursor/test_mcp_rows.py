"""Cursor's MCP rows lie among its chat rows. They are left out, and no chat row is."""

import shutil

import pytest

from tests.support.canaries import leaked
from tests.support.cursor import compact
from tests.support.world import overwrite, sql

CHAT = "0b6f2c1e-7d54-4a39-9c08-5e1f3a2b4c6d"
PADDING = "some ordinary text " * 700
OF_CHATS = {
    f"mcpToolOutput:{CHAT}:1": compact({"token": "filed-under-the-chat"}),
    "mcpToolOutput:task-7": "filed-under-a-subagent",
    f"mcpToolOutput:bc-{CHAT}:1": "filed-under-a-cloud-agent",
    "mcpSampling": compact({"messages": [{"role": "user", "content": "said-to-a-server"}]}),
    f"ofsContent:{CHAT}:file:///p/api/mcp.json": "a-file-that-the-chat-edited",
}


def plant(cursor, age):
    """Write MCP rows whose values say nothing of being credentials, and return their canaries."""
    cursor.put("mcp.server.github", {"notes": PADDING, "args": [f"{age}-argument"]})
    cursor.put("mcpCache:https://example.com/mcp", f"{age}-cached")
    cursor.put("mcpOAuth.global.PlanA", f"{age}-verifier", "ItemTable")
    return [f"{age}-argument", f"{age}-cached", f"{age}-verifier"]


def saved_rows(world, cursor):
    out = world.folder / "out"
    world.run("restore", "latest", "--to", out, code=None)
    return dict(sql(out / cursor.database.relative_to(world.home), "SELECT * FROM cursorDiskKV"))


@pytest.fixture
def chat_rows(cursor):
    cursor.chat(CHAT, "set up mcp for me", "mcp is set up", transcript=False)
    for key, value in OF_CHATS.items():
        cursor.put(key, value)
    return dict(cursor.sql("SELECT * FROM cursorDiskKV"))


def test_mcp_rows_reach_no_pack_and_every_chat_row_does(world, cursor, chat_rows):
    canaries = []
    for age in ("old", "new"):
        canaries += plant(cursor, age)
        shutil.copy(cursor.database, cursor.database.with_name("state.vscdb.backup"))
        world.snapshot()
    assert leaked(world, *canaries) == []
    assert saved_rows(world, cursor) == chat_rows


def test_a_corrupt_database_is_kept_without_its_mcp_rows(world, cursor, chat_rows):
    canaries = plant(cursor, "new")
    ((root,),) = cursor.sql(
        "SELECT rootpage FROM sqlite_schema WHERE name = 'sqlite_autoindex_cursorDiskKV_1'"
    )
    overwrite(cursor.database, (root - 1) * 4096, b"\7" * 20)
    world.snapshot(code=3)
    assert leaked(world, *canaries) == []
    assert chat_rows.items() <= saved_rows(world, cursor).items()


def test_an_exact_restore_keeps_the_current_mcp_rows(world, cursor, chat_rows):
    plant(cursor, "old")
    snapshot = world.snapshot()["id"]
    plant(cursor, "new")
    assert world.json("restore", snapshot, "--exact", "--dry-run")["actions"] == []
    current = dict(cursor.sql("SELECT * FROM cursorDiskKV"))
    cursor.remove("bubbleId:*")
    world.run("restore", snapshot, "--exact", "--yes")
    assert dict(cursor.sql("SELECT * FROM cursorDiskKV")) == current
