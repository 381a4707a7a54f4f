"""What the copy of a diverged chat has of its own, and what it shares with the chat."""

import hashlib

import pytest

from tests.support.cursor import CursorHome, workspace_id
from tests.support.world import in_place, sql, write

pytestmark = pytest.mark.slow


@pytest.fixture
def cursor(world):
    return CursorHome(world.home).install()


def diverge(cursor):
    cursor.remove(max(cursor.keys("bubbleId:c:*")))
    cursor.say("c", "another three", after=2)


def test_a_copy_has_its_own_rows_and_gets_the_blobs_back(world, cursor):
    before_edit = {"file:///p/api/a.py": {"contentKey": "ofsContent:c:file:///p/api/a.py"}}
    cursor.chat("c", "one", "two", "see :c: here", chunked=True, originalFileStates=before_edit)
    cursor.put("ofsContent:c:file:///p/api/a.py", "print(1)")
    cursor.put("checkpointId:c:k", {"files": []})
    cursor.put("agentKv:artifact:c:chart", b"\x89PNG")
    cursor.put("glass.localAgentProjectMembership.v1", {"c": "project"}, "ItemTable")
    own, blobs = cursor.keys("*:c") | cursor.keys("*:c:*"), cursor.keys("agentKv:blob:*")
    world.snapshot()
    cursor.remove("agentKv:blob:*")
    diverge(cursor)
    rows, before = set(cursor.sql("SELECT * FROM cursorDiskKV")), world.state()

    assert world.restore() == {"c": "copy"}
    (copy,) = cursor.listed() - {"c"}
    assert rows < set(cursor.sql("SELECT * FROM cursorDiskKV"))
    assert cursor.keys(f"*{copy}*") == {key.replace(":c", f":{copy}", 1) for key in own}
    assert blobs <= cursor.keys("agentKv:blob:*")
    root = cursor.get(f"composerData:{copy}")
    assert root["composerId"] == copy
    key = root["originalFileStates"]["file:///p/api/a.py"]["contentKey"]
    values = "SELECT value FROM cursorDiskKV WHERE key IN (?, ?) ORDER BY key"
    assert cursor.sql(values, f"agentKv:artifact:{copy}:chart", key) == [(b"\x89PNG",), ("print(1)",)]
    assert copy in key
    assert cursor.get("glass.localAgentProjectMembership.v1", "ItemTable")[copy] == "project"
    assert world.texts(copy, "--snapshot", "now") == ["one", "two", "see :c: here"]
    assert world.chats()[copy]["damage"] is None
    world.undo()
    assert in_place(world.state()) == before


def test_a_copy_claims_no_parent_and_no_subagents(world, cursor):
    cursor.chat("parent")
    cursor.chat("child", subagentInfo={"parentComposerId": "c"})
    family = {"subagentInfo": {"parentComposerId": "parent"}, "subagentComposerIds": ["child"]}
    cursor.chat("c", "one", "two", "three", **family)
    world.snapshot()
    diverge(cursor)
    assert world.restore()["c"] == "copy"
    (copy,) = cursor.listed() - {"parent", "child", "c"}
    assert family.keys().isdisjoint({*cursor.get(f"composerData:{copy}"), *cursor.sidebar()[copy]})
    assert cursor.sql("SELECT isSubagent FROM composerHeaders WHERE composerId = ?", copy) == [(0,)]


def test_a_copy_goes_to_the_workspace_that_has_the_chat_now(world, cursor):
    cursor.chat("c", "one", "two", "three", workspaceIdentifier={"id": workspace_id("/p/api")})
    world.snapshot()
    cursor.chats["c"]["project"] = "/p/moved"
    diverge(cursor)
    assert world.restore() == {"c": "copy"}
    (copy,) = cursor.sidebar("/p/moved").keys() - {"c"}
    assert cursor.get(f"composerData:{copy}")["workspaceIdentifier"]["id"] == workspace_id("/p/moved")


def test_a_copy_that_was_changed_is_never_replaced(world, cursor):
    cursor.chat("c", "one", "two", "three")
    snapshot = world.snapshot()["id"]
    diverge(cursor)
    world.restore()
    (copy,) = cursor.listed() - {"c"}
    with cursor.editing(f"composerData:{copy}") as root:
        root["fullConversationHeadersOnly"].pop()
    before = world.state()
    assert world.restore(snapshot, "--chat", "c", code=3) == {"c": "conflict"}
    assert world.state() == before


def test_a_chat_that_the_agent_host_stores_is_left_alone(world, cursor):
    cursor.chat("c", "one", "two", "three")
    folder = cursor.data / "User/globalStorage/anysphere.cursor-agent-host/sessions/c"
    write(folder / "meta.json", {"sessionId": "c", "latestRootBlobIdHex": hashlib.sha256().hexdigest()})
    sql(folder / "session.sqlite", "CREATE TABLE cursorDiskKV (key TEXT UNIQUE, value BLOB)")
    world.snapshot()
    diverge(cursor)
    before = world.state()
    assert world.restore(code=3) == {"c": "conflict"}
    assert world.state() == before


def test_a_chat_in_a_workspaces_old_tabs_is_copied_once(world):
    cursor = CursorHome(world.home, era="A")
    cursor.chat("c", "one", "two", "three", "four")
    snapshot = world.snapshot()["id"]
    cursor.say("c", "another three", after=2)
    assert world.restore() == {"c": "copy"}
    (copy,) = cursor.listed() - {"c"}
    tabs = {tab["chatTitle"]: [b["text"] for b in tab["bubbles"][2:]] for tab in cursor.sidebar().values()}
    assert tabs == {"About c": ["another three"], "About c (restored copy)": ["three", "four"]}
    assert world.restore(snapshot, "--chat", "c") == {"c": "unchanged"}
    assert cursor.listed() == {"c", copy}
