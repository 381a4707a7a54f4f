"""A chat is gone from the disk and from every snapshot, but a prompt history or a dismissal names it."""

import pytest

from tests.engine.erase.conftest import PRIVATE, erase, holders
from tests.support.claude_code import append
from tests.support.world import tree, write

pytestmark = pytest.mark.slow
GONE, OTHER = "3f2a91c4-0000-4000-8000-000000000001", "77777777-0000-4000-8000-000000000002"
HISTORIES = {
    "claude-code": (".claude/history.jsonl", "sessionId", "display"),
    "codex": (".codex/history.jsonl", "session_id", "text"),
    "antigravity": (".gemini/antigravity-cli/history.jsonl", "conversationId", "display"),
    "gemini": (".gemini/tmp/api/logs.json", "sessionId", "message"),
    "qwen": (".qwen/tmp/api/logs.json", "sessionId", "message"),
}


def type_prompts(world, app):
    path, chat, text = HISTORIES[app]
    entries = [{chat: GONE, text: PRIVATE[0]}, {chat: OTHER, text: "our own words"}]
    (world.home / path).parent.mkdir(parents=True, exist_ok=True)
    append(world.home / path, *entries) if path.endswith(".jsonl") else write(world.home / path, entries)
    return world.home / path


def assert_stays_erased(world):
    world.snapshot()
    assert (holders(world, "Initech"), bool(holders(world, "our own words"))) == ([], True)


@pytest.mark.parametrize("is_stored_again", [True, False])
def test_a_forgotten_chat_that_prune_has_let_go(world, claude, is_stored_again):
    claude.chat("ours"), claude.chat(GONE, *PRIVATE)
    history = type_prompts(world, "claude-code")
    world.snapshot()
    claude.delete(GONE)
    world.snapshot()
    world.run("forget", GONE, "--yes")
    world.run(
        "prune", "--keep-last", 1, *(f"--keep-{each}=0" for each in ("hourly", "daily", "weekly", "monthly"))
    )
    assert holders(world, "Initech") == []
    if is_stored_again:
        append(history, {"display": "more"})
        world.snapshot()
        assert holders(world, "Initech")
    else:  # only the dismissal names it now
        saved = history.read_bytes()
        history.unlink()
    assert [chat["id"] for chat in erase(world, GONE)["chats"]] == [GONE]
    if not is_stored_again:
        history.write_bytes(saved)
    assert_stays_erased(world)


@pytest.mark.parametrize("app", HISTORIES)
def test_every_prompt_history(world, claude, app):
    claude.chat("ours")
    history = type_prompts(world, app)
    world.snapshot()
    assert holders(world, "Initech")
    assert erase(world, GONE)["still_on_disk"] == [str(history)]
    assert_stays_erased(world)


@pytest.mark.parametrize("place", ["disk", "snapshot"])
def test_a_history_that_is_in_one_place_only(world, claude, place):
    claude.chat("ours", "our own words")
    world.snapshot()
    history = type_prompts(world, "claude-code")
    if place == "snapshot":
        world.snapshot()
        history.unlink()
    erase(world, f"claude-code:{GONE.upper()}")
    assert_stays_erased(world)


def test_only_the_whole_id_will_do(world, claude):
    claude.chat("ours")
    append(type_prompts(world, "claude-code"), {"display": 'Who has "sessionId": "quoted-id"?'})
    world.snapshot()
    files = tree(world.repo)
    for name in (GONE[:-1], GONE[:-1] + "9", f"codex:{GONE}", "Initech", "quoted-id"):
        assert "There is no chat" in world.run("erase", name, "--yes", code=1).err
    assert tree(world.repo) == files
