"""The real clients list and resume the chats that `chatbak continue` gives them from every other app."""

import json
import re
import subprocess

import pytest

from backup_tool.apps.registry import APPS
from tests.clients.client import PROBE
from tests.clients.sandbox import Sandbox
from tests.support.samples import copy_samples, made_up_home
from tests.support.world import write

TARGETS = {
    "ClaudeCode": "claude-code",
    "Codex": "codex",
    "Gemini": "gemini",
    "OpenCode": "opencode",
    "OpenCode2": "opencode",
}
SOURCES = [tool for tool in APPS if tool != "files"]
PROJECTS = ["remote", "subfolder"]
"""OpenCode files each kind of git project in another way. Each kind takes half of the sources."""


def make_project(folder, kind):
    def git(*args):
        subprocess.run(
            ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.com", *args], check=True
        )

    (folder / "src").mkdir(parents=True)
    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message", "First")
    if kind == "remote":
        git("remote", "add", "origin", "git@Example.com:ada/shop.git")
    return folder / "src" if kind == "subfolder" else folder


def longest_chat_of(world, tool):
    """Return an app's longest captured chat, or a made-up one if none has a prompt."""
    if not any(chat["prompts"] for chat in world.chats("--tool", tool).values()):
        made_up_home(tool, world.home).chat(tool, "Why?", "So.", "And?", "No.")
    return max(world.chats("--tool", tool).values(), key=lambda chat: (chat["prompts"], chat["messages"]))


def unlisted_titles(client, titles):
    """Return the titles of `{id: title}` that the client's list lacks, under its default filters."""
    if client.client == "ClaudeCode":  # its picker shows no ids, and cuts a long title
        screen = client.picker(*(title[:30] for title in titles.values()))
        return [title for title in titles.values() if title[:30].replace(" ", "") not in screen]
    if client.client == "Codex":
        listed = client.listed(cwd=str(client.project), modelProviders=None, sourceKinds=None)
        return [title for chat, title in titles.items() if listed.get(chat) != title]
    if client.client == "Gemini":
        lines = client.run("--list-sessions")
        return [t for chat, t in titles.items() if not re.search(rf"{re.escape(t[:90])}.*\[{chat}\]", lines)]
    alone = "--standalone" if client.client == "OpenCode2" else "--pure"
    sessions = json.loads(client.run("session", "list", alone, "--format", "json") or "[]")
    listed = {session["id"]: session["title"] for session in sessions}
    return [title for chat, title in titles.items() if listed.get(chat) != title]


def carry_over(world, shared, monkeypatch, driver, kind, sources):
    target, project = TARGETS[driver], make_project(world.folder / "Café Müller 日本", kind)
    monkeypatch.chdir(project)  # the samples' own projects are not here
    elsewhere = Sandbox(driver, world.home, world.folder / "another")
    if target == "codex":  # these two have their databases, but have never opened this project
        elsewhere.visit(("hold", "Hello"))
    elif target == "opencode":
        elsewhere.listed()
    copy_samples(shared, world.home, but=target)
    chats = [longest_chat_of(world, tool) for tool in sources if tool != target]
    titles, histories = {}, {}
    for chat in chats:
        name = f"{chat['tool']}:{chat['id']}"
        (made,) = world.json("continue", name, "--in", target, "--yes")["chats"]
        new = made["id"]
        titles[new] = made["title"]
        assert made["title"][:80] == chat["title"][:80]  # masking can drop a last word that is cut
        histories[new] = [[m["role"], m["text"]] for m in world.json("show", new)["messages"]]
        prompts = [m["text"].strip() for m in world.json("show", name)["messages"] if m["role"] == "user"]
        assert prompts[0] in histories[new][0][1]

    client = Sandbox(driver, world.home, project)
    assert unlisted_titles(client, titles) == []
    steps = [("carry_on", chat, f"{PROBE} {number}") for number, chat in enumerate(titles)]
    has_server = target in ("codex", "opencode")
    results = client.visit(*steps) if has_server else [client.visit(step)[0] for step in steps]
    for history, sent in zip(histories.values(), results, strict=True):
        assert sent == history
        assert [role for role, _ in sent] == ["user", "assistant"] * (len(sent) // 2)
    return client, list(titles)


@pytest.mark.clients
@pytest.mark.parametrize("driver", TARGETS)
def test_a_cursor_chat_goes_on_in_each_client(world, shared, monkeypatch, driver):
    client, (chat,) = carry_over(world, shared, monkeypatch, driver, "commit", ["cursor"])
    assert f"{PROBE} 0" in world.texts(chat)
    if driver == "Codex":  # its window has a source of its own
        assert len(client.shown(chat)) == world.chats()[chat]["prompts"]


@pytest.mark.clients
@pytest.mark.full
@pytest.mark.parametrize("kind", PROJECTS)
@pytest.mark.parametrize("driver", TARGETS)
def test_so_does_a_chat_of_every_other_app(world, shared, monkeypatch, driver, kind):
    carry_over(world, shared, monkeypatch, driver, kind, SOURCES[PROJECTS.index(kind) :: len(PROJECTS)])


@pytest.mark.soak
@pytest.mark.parametrize("driver", ["Codex", "OpenCode", "OpenCode2"])
def test_a_client_that_never_had_a_chat_takes_one(world, cursor, project, driver):
    client, target = Sandbox(driver, world.home, project), TARGETS[driver]
    cursor.chat("c", "Why?", "So.", project=str(project))
    if target == "codex":
        write(world.home / ".codex/config.toml", 'model_provider = "mock"')
    else:
        client.listed()  # as the error advises
    new = world.json("continue", "c", "--in", target, "--yes")["id"]
    assert unlisted_titles(client, {new: "About c"}) == []
    (sent,) = client.visit(("carry_on", new, PROBE))
    assert [(role, text[:3]) for role, text in sent] == [("user", "Why"), ("assistant", "So.")]
    if driver == "OpenCode":  # its command line names no model, so the next chat must name the one just used
        again = world.json("continue", "cursor:c", "--in", target, "--yes")["id"]
        assert [prompt[:3] for prompt in client.resume(again)] == ["Why"]


@pytest.mark.soak
@pytest.mark.parametrize("driver", ["Codex", "OpenCode", "OpenCode2"])
def test_a_client_that_is_running_takes_a_chat(world, cursor, project, driver):
    cursor.chat("c", "Why?", "So.", project=str(project))
    client = Sandbox(driver, world.home, project)
    result, listed, sent = client.take_while_open(str(world.repo), "cursor:c", TARGETS[driver])
    assert (result["code"], len(listed)) == (0, 2)
    assert [(role, text[:3]) for role, text in sent] == [("user", "Why"), ("assistant", "So.")]
    assert unlisted_titles(client, {result["id"]: "About c"}) == []
