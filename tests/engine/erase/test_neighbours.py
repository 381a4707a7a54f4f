"""What lies next to an erased chat stays, and what still holds its words is named."""

from pathlib import Path

import pytest

from tests.engine.erase.conftest import PRIVATE, erase, holders
from tests.support.claude_code import append
from tests.support.world import write

pytestmark = pytest.mark.soak


def test_another_projects_memory_may_mention_the_erased_folder(world, claude):
    claude.chat("theirs", *PRIVATE, project="/p/client")
    claude.chat("own")
    write(claude.paths["own"].with_name("memory") / "MEMORY.md", 'House rules. Never edit "/p/client/lib".')
    world.snapshot()
    erase(world, "--project", "/p/client")
    assert holders(world, "House rules")


def test_the_same_prompt_stays_in_another_projects_history(world, claude):
    claude.chat("private", "Тесты, пожалуйста", "Initech passes")
    claude.chat("own")
    for project, mark in (("/p/api", "typed there"), ("/p/blog", "typed elsewhere")):
        append(claude.root / "history.jsonl", {"display": "Тесты, пожалуйста", "project": project, "n": mark})
    world.snapshot()
    erase(world, "private")
    assert (holders(world, "typed there"), bool(holders(world, "typed elsewhere"))) == ([], True)


def test_a_database_that_was_set_aside_is_named(world, cursor):
    cursor.chat("private", *PRIVATE)
    world.snapshot()
    cursor.chat("newer", "one", "two")
    world.restore("latest", "--exact")
    (aside,) = (
        p for p in world.home.rglob("state.vscdb") if "set-aside" in str(p) and b"Initech" in p.read_bytes()
    )
    assert aside in map(Path, erase(world, "private")["still_on_disk"])


def test_a_projects_prompts_go_from_a_journal_though_their_chat_is_unknown(world, claude):
    claude.chat("ours")
    claude.chat("theirs", "one", "two", project="/p/client")
    history = claude.root / "history.jsonl"
    append(history, {"display": "ours", "project": "/p/api", "sessionId": "ours"})
    first = world.snapshot()["id"]
    append(history, {"display": "Call Initech", "project": "/p/client", "sessionId": "longgone"})
    world.restore(first, "--exact")
    erase(world, "--project", "/p/client")
    assert holders(world, "Initech") == []
