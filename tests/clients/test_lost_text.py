"""Losses by content with the real clients. Claude Code's are in `test_claude_code.py`."""

import pytest

from tests.support.lost_text import replace_text
from tests.support.world import write

pytestmark = pytest.mark.clients

PROMPT = "Why does the pool leak"


@pytest.mark.parametrize("name", ["codex", pytest.param("gemini", marks=pytest.mark.soak)])
def test_a_cut_prompt_reaches_the_model_again_beside_newer_ones(world, request, name):
    client = request.getfixturevalue(name)
    chat = client.say(PROMPT)
    world.snapshot()
    replace_text(world.home, PROMPT, "Why")
    client.say("newer", chat)
    assert world.lost() == {chat: "shrunk"}
    assert world.restore() == {chat: "repair"}
    if name == "codex":
        assert client.shown(chat) == [PROMPT, "newer"]
    assert client.resume(chat) == [PROMPT, "newer"]
    assert world.lost() == {}


def assert_no_alarm(world):
    result = world.snapshot()
    assert ([change for change in result["changes"] if change["loss"]], result["warnings"]) == ([], [])
    assert world.lost() == {}


@pytest.mark.soak
@pytest.mark.parametrize("name", ["codex", "gemini", "opencode"])
def test_tools_subagents_and_resumes_raise_no_alarm(world, request, name):
    client, chat = request.getfixturevalue(name), None
    for prompt in ("Print a lot [big]", "Survey it [agent]", "Again [big]", "  padded  \n", "The end"):
        chat = client.say(prompt, chat)
        assert_no_alarm(world)


@pytest.mark.soak
def test_compaction_and_a_revert_in_codex_raise_no_alarm(world, codex):
    chat = codex.start("Compacted", "one [big]", "two")
    assert_no_alarm(world)
    resume = ["exec", "--skip-git-repo-check", "resume", chat, "-"]
    codex.run("-c", "model_auto_compact_token_limit=1", *resume, stdin="three")
    assert any(b'"type":"compacted"' in path.read_bytes() for path in world.home.rglob("rollout-*.jsonl"))
    assert_no_alarm(world)
    codex.say("a long prompt", chat)
    assert_no_alarm(world)
    codex.revert(chat, "short")
    assert world.changes() == {chat: "rewound"}
    assert_no_alarm(world)


@pytest.mark.soak
def test_compression_and_shortened_tool_output_in_gemini_raise_no_alarm(world, gemini, project):
    def log():
        return b"".join(path.read_bytes() for path in world.home.glob(".gemini/tmp/*/chats/*.jsonl"))

    chat = gemini.say("one [big]")
    assert_no_alarm(world)
    for _ in range(6):  # by then it has shortened old output, and rewritten the context that it injects
        gemini.say("again [big]", chat)
        assert_no_alarm(world)
    assert b'"removeIds"' in log()
    write(project / ".gemini/settings.json", {"model": {"compressionThreshold": 0.000001}})
    gemini.say("three", chat)
    assert b"Mock summary" in log()
    assert_no_alarm(world)
