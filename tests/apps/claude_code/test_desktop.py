"""Claude Desktop's agent sessions, each of which has a configuration folder and a record of its own."""

import json

import pytest

from tests.support.claude_code import AgentSessions
from tests.support.doctor import findings
from tests.support.world import tree, write


@pytest.fixture
def agents(world):
    return AgentSessions(world.home)


def test_a_session_comes_back_with_its_record_and_its_files_but_no_sign_in(world, agents):
    agents.chat("c", "one", "two")
    folder = agents.folder("c")
    agents.claude("c").subagent("c", "agent-1")
    for name in ("uploads/brief.pdf", "outputs/report/a.md", ".claude/todos/c-agent-c.json"):
        write(folder / name, name)
    whole = world.state()
    agents.plant_credentials("a-secret")
    assert world.snapshot()["warnings"] == []
    agents.delete("c")
    without = world.state()
    assert world.lost() == {"c": "vanished", "agent-1": "vanished"}
    assert world.restore() == {"c": "restore", "agent-1": "restore"}
    assert world.state() == without | whole
    world.undo()
    assert world.state() == without


@pytest.mark.parametrize("harm", ["deleted", pytest.param("torn", marks=pytest.mark.soak)])
def test_a_session_without_its_record_is_unlisted(world, agents, harm):
    agents.chat("c")
    whole = world.state()
    world.snapshot()
    agents.record("c").unlink()
    if harm == "torn":
        write(agents.record("c"), '{"sessionId": "loc')
    assert (world.lost(), world.restore()) == ({"c": "unlisted"}, {"c": "relist"})
    assert world.state() == whole


@pytest.mark.soak
def test_a_session_that_goes_on_in_a_second_transcript_has_lost_nothing(world, agents):
    agents.chat("c")
    agents.claude("c").age(90)
    world.snapshot()
    agents.claude("c").chat("next", "later", title=False)
    agents.edit_record("c", cliSessionId="next", isArchived=True)
    assert world.changes() == {"c": "moved", "next": "new"}
    assert world.chats()["next"]["title"] == "About c"
    assert findings(world) == {}


@pytest.mark.soak
def test_its_project_is_the_folder_that_the_user_chose(world, agents):
    old, new = world.folder / "old", world.folder / "new"
    new.mkdir()
    agents.chat("c")
    agents.edit_record("c", userSelectedFolders=[str(old)])
    transcripts = tree(agents.folder("c"))
    world.run("relink", old, new, "--yes")
    assert world.chats()["c"]["project"] == str(new)
    assert tree(agents.folder("c")) == transcripts


def test_one_that_went_on_differently_comes_back_as_a_session_of_its_own(world, agents):
    agents.chat("c", "one", "two")
    claude = agents.claude("c")
    start = claude.paths["c"].read_bytes()
    claude.say("c", "three")
    world.snapshot()
    write(claude.paths["c"], start)
    claude.say("c", "not three", after=2)
    assert world.restore() == {"c": "copy"}
    (copy,) = agents.listed() - {"c"}
    assert (world.texts(copy), world.chats()[copy]["listed"]) == (["one", "two", "three"], True)
    assert json.loads(agents.record(copy).read_bytes())["title"] == "About c (restored copy)"
    assert world.lost() == {}


def test_unknown_stores_are_collected_and_programs_and_keys_are_not(world, claude, agents):
    claude.chat("c")
    agents.chat("d")
    stored = [
        claude.root / "projects/-p-api/c.notes",
        claude.root / "conversations/2027/x.jsonl",
        claude.root / "teams/a/inboxes/lead.json",
        agents.folder("d") / "turns.bin",
        agents.folder("d") / ".claude/conversations/x.jsonl",
        agents.account / "inbox.jsonl",
    ]
    left_out = [
        claude.root / "plugins/p/examples.jsonl",
        claude.root / "projects/-p-api/oauth_token",
        claude.root / "projects/-p-api/c/.credentials.json.bak",
        claude.root / "CLAUDE.md",
        agents.folder("d") / "outputs/.env",
        agents.data / "local-agent-mode-sessions/skills-plugin/a/b/x.jsonl",
        agents.data / "Partitions/x.jsonl",
    ]
    for path in (*stored, *left_out):
        write(path, '{"text": "some words"}\n')
    world.snapshot()
    world.run("restore", "latest", "--to", out := world.folder / "out")
    assert [path for path in (*stored, *left_out) if (out / path.relative_to(world.home)).exists()] == stored
