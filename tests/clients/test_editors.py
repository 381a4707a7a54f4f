"""chatbak's verdict on a chat is the editor's own, and the editor accepts its repairs.

A start takes long, so each change is made to another copy of one real chat, and one start judges them all.
"""

import shutil
import uuid

import pytest

from tests.clients.other_registries import EditorSandbox, PypiSandbox
from tests.clients.sandbox import Sandbox
from tests.support.copilot import KEY
from tests.support.doctor import findings
from tests.support.editor import get_state, put_state
from tests.support.world import sql, write

pytestmark = [pytest.mark.clients, pytest.mark.full]
CHANGES_TO_AN_ENTRY = {
    "no location": {"initialLocation": None},
    "another location": {"initialLocation": "editor"},
    "said to be empty": {"isEmpty": True},
    "not said to have messages": {"isEmpty": None},
    "external": {"isExternal": True},
    "no timing": {"timing": None, "lastResponseState": None},
}


def usable(world):
    return {name for name, chat in world.chats().items() if chat["listed"] and not chat["damage"]}


def said(turns):
    return [text for role, text in turns if role != "tool"]


def test_vs_code_lists_the_entries_that_chatbak_calls_listed(world, project):
    code = EditorSandbox("VsCode", world.home, project)
    (chat,) = code.visit(("hold", "one"))
    (log,) = world.home.glob(f".config/Code/User/workspaceStorage/*/chatSessions/{chat}.jsonl")
    database, titles = log.parents[1] / "state.vscdb", {chat: "one"}
    index = get_state(database, KEY)
    for title, change in CHANGES_TO_AN_ENTRY.items():
        titles[copy := str(uuid.uuid4())] = title
        write(log.with_stem(copy), log.read_bytes().replace(chat.encode(), copy.encode()))
        entry = index["entries"][chat] | {"sessionId": copy, "title": title} | change
        index["entries"][copy] = {name: value for name, value in entry.items() if value is not None}
    put_state(database, KEY, index)
    expected = usable(world)
    shown, _ = code.visit(("shows", titles), ("carry_on", chat, "two"))
    assert set(shown) == expected
    assert findings(world) == {"unlisted": titles.keys() - expected}

    # The chat goes another way, comes back as a copy, and then loses the first line of its log.
    world.snapshot()
    last_request = world.json("show", chat)["messages"][-2]["id"]
    write(log, log.read_bytes().replace(last_request.encode(), b"request_another"))
    assert world.restore() == {chat: "copy"}
    (copy,) = world.chats().keys() - titles.keys()
    titles[copy] = "one (restored copy)"
    write(log, log.read_bytes().partition(b"\n")[2])
    assert findings(world)["corrupt"] == {chat}
    world.run("doctor", "--fix", "--yes")
    steps = ("shows", titles), ("carry_on", copy, "three"), ("carry_on", chat, "four")
    shown, to_the_copy, to_the_chat = code.visit(*steps)
    assert set(shown) == set(titles)
    assert said(to_the_copy) == ["one", "Mock reply to: one", "two", "Mock reply to: two"]
    assert said(to_the_chat)[-2:] == ["two", "Mock reply to: two"]


def test_code_server_lists_a_restored_chat_once_it_is_imported(world, project):
    code, repo = EditorSandbox("InBrowser", world.home, project), str(world.repo)
    deletion = ("chatbak", repo, "snapshot"), ("delete_titled", "one"), ("chatbak", repo, "restore", "--yes")
    chat, other, _, _, refusal = code.visit(("hold", "one"), ("hold", "other"), *deletion)
    assert refusal["code"] == 12, "a restore must wait for the server to end"
    notes = world.json("restore", "--yes")["notes"]
    (path,) = (note.partition(", import ")[2] for note in notes if note.startswith('To list "one"'))
    titles = {chat: "one", other: "other"}
    steps = ("import_chat", chat, path), ("shows", titles), ("carry_on", chat, "two")
    _, after, sent = code.visit(*steps)
    assert (after, said(sent)) == ([chat, other], ["one", "Mock reply to: one"])
    assert (world.lost(), world.texts(chat)[-2]) == ({}, "two")


def test_cline_continues_a_task_whose_model_history_was_made_again(world, project):
    cline = Sandbox("ClineClassic", world.home, project)
    task = cline.hold("one")
    write(world.home / f".cline/data/tasks/{task}/api_conversation_history.json", [])
    assert findings(world) == {"corrupt": {task}}
    world.run("doctor", "--fix", "--yes")
    assert said(cline.carry_on(task, "two")) == ["one", "Mock reply to: one"]


def test_cline_continues_a_task_whose_window_was_completed_from_the_model_history(world, project):
    cline = Sandbox("ClineClassic", world.home, project)
    task = cline.hold("one")
    world.snapshot()
    cline.carry_on(task, "two")
    write(world.home / f".cline/data/tasks/{task}/ui_messages.json", "")
    assert world.restore() == {task: "restore"}
    turns = ["one", "Mock reply to: one", "two", "Mock reply to: two"]
    *shown, last = world.texts(task, "--snapshot", "now")
    assert (shown, turns[-1] in last) == (turns[:-1], True)  # it is inside a tool's tags
    assert said(cline.carry_on(task, "three")) == turns


def test_cline_continues_a_session_in_a_moved_home_after_doctor(world, project):
    earlier = world.folder / "earlier"
    earlier.mkdir()
    session = Sandbox("Cline", earlier, project).hold("one thing")
    shutil.move(earlier / ".cline", world.home)
    cline = Sandbox("Cline", world.home, project)
    (finding,) = cline.chatbak(str(world.repo), "doctor", "--fix", "--yes")["findings"]
    assert [chat["id"] for chat in finding["chats"]] == [session]
    assert said(cline.carry_on(session, "two")) == ["one thing", "Mock reply to: one thing"]


def test_antigravity_opens_the_conversations_that_chatbak_calls_whole(world, project):
    engine = PypiSandbox("Antigravity", world.home, project)
    names = ("sound", "without logs", "without database", "blank", "without steps", "without its id")
    ids = dict(zip(names, engine.visit(*(("hold", name) for name in names)), strict=True))
    folder = world.home / ".gemini/antigravity-sdk"
    database = {name: folder / f"conversations/{chat}.db" for name, chat in ids.items()}
    shutil.rmtree(folder / "brain" / ids["without logs"])
    database["without database"].unlink()
    write(database["blank"], b"")
    sql(database["without steps"], "DELETE FROM steps")
    sql(database["without its id"], "DELETE FROM trajectory_meta")
    whole, opened = usable(world), engine.shows(list(ids.values()))
    remembered = engine.visit(*(("first_prompt", chat) for chat in opened))
    assert set(remembered) & set(names) == {name for name in names if ids[name] in whole}
