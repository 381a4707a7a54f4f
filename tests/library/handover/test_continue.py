"""`chatbak continue`, read back with chatbak's own readers. `tests/clients/` has the real apps' verdict."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from backup_tool.apps.registry import APPS
from backup_tool.errors import AppOpen, TargetChanged
from backup_tool.system.processes import Process
from tests.support.claude_code import ClaudeHome
from tests.support.client_project import record_erasure
from tests.support.codex import CodexHome
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCode2Home, OpenCodeHome, UpgradedHome, project_id
from tests.support.samples import copy_samples, made_up_home
from tests.support.secrets import GITHUB
from tests.support.world import COMMAND, in_place, mostly_slow, posix_only, sql, tree, write

TARGETS = {
    "claude-code": ClaudeHome,
    "codex": CodexHome,
    "gemini": GeminiHome,
    "opencode": OpenCodeHome,
    "opencode 2": OpenCode2Home,
    "opencode upgraded": UpgradedHome,
}
REPORTER = f"""#!{sys.executable}
import json, os, sys
print("started", json.dumps([os.getcwd(), os.environ["PWD"], sys.argv[1:]]))
"""


@pytest.fixture
def project(world):
    (folder := world.folder / "Ada's $(shop); é").mkdir()
    return str(folder)


def go_on(world, chat, *args, code=0):
    return world.json("continue", chat, "--yes", *args, code=code)


def turns(world, result):
    return [
        (m["role"], m["text"]) for m in world.json("show", f"{result['tool']}:{result['id']}")["messages"]
    ]


@pytest.mark.parametrize("target", [*list(TARGETS)[:4], *mostly_slow(list(TARGETS)[4:])])
def test_a_new_chat_is_listed_with_its_title_and_history_and_undo_removes_it(world, cursor, project, target):
    tool = target.split()[0]
    TARGETS[target](world.home).chat("earlier")
    cursor.chat("source", "Pourquoi ? 日本", "Because.", "And then?", "That is all.", project=project)
    before = world.state()
    assert (go_on(world, "source", "--in", tool, "--dry-run")["id"], world.state()) == (None, before)
    world.run("continue", "source", "--in", tool, code=2)
    assert world.state() == before

    result = go_on(world, "source", "--in", tool)
    new = world.chats()[result["id"]]
    assert (new["tool"], new["title"], os.path.normpath(new["project"])) == (tool, "About source", project)
    assert (new["listed"], new["damage"], new["resume"]) == (True, None, result["resume"])
    (_, first), *rest = turns(world, result)
    assert first.startswith("Pourquoi ? 日本\n\n[This chat was carried over from Cursor.")
    assert rest == [("assistant", "Because."), ("user", "And then?"), ("assistant", "That is all.")]
    assert {action["tool"] for action in result["actions"]} == {tool}
    assert result["warnings"] == []

    world.undo()
    assert world.state() == before


@pytest.mark.slow
@pytest.mark.parametrize("tool", [tool for tool in APPS if tool != "files"])
def test_a_lost_chat_of_any_app_is_carried_over_and_stays_lost(world, tool, monkeypatch):
    monkeypatch.chdir(world.folder)
    app = made_up_home(tool, world.home)
    chat = app.chat("gone", "Pourquoi ?", "Because.")
    app.chat("stays")
    world.snapshot()
    app.delete(chat)
    target = "gemini" if tool == "codex" else "codex"
    (first, prompt), reply = turns(world, go_on(world, f"{tool}:{chat}", "--in", target))
    assert (first, prompt[:10], reply) == ("user", "Pourquoi ?", ("assistant", "Because."))
    assert list(world.lost()) == [chat]


@pytest.mark.slow
def test_the_summaries_of_captured_chats_are_carried_over(world, shared):
    copy_samples(shared, world.home)
    api, summarised = world.api(), set()
    for entry in api.chats(tools=["claude-code", "codex"]):
        with api.show(str(entry.chat.key)) as messages:
            summaries = [message.text for message in messages if message.is_summary]
        if summaries:
            text = api.continue_chat(str(entry.chat.key), tool="zed").file.read_text(encoding="utf-8")
            assert "Mock summary" in summaries[0]
            assert summaries[0].strip() in text
            summarised.add(entry.chat.tool)
    assert summarised == {"claude-code", "codex"}


def test_in_its_own_app_a_chat_is_only_restored_if_it_is_lost(world, claude, project):
    claude.chat("c", project=project)
    result = world.json("continue", "c")
    assert (result["tool"], result["id"], result["folder"]) == ("claude-code", "c", project)
    assert (result["resume"], result["actions"], world.repo.exists()) == (
        ["claude", "--resume", "c"],
        [],
        False,
    )
    world.snapshot()
    whole = tree(world.home)
    claude.delete("c")
    assert go_on(world, "c", "--dry-run")["resume_command"] is None
    assert go_on(world, "c", "--in", "Claude-Code")["resume_command"] == result["resume_command"]
    assert tree(world.home) == whole
    assert go_on(world, "c", "--budget", "1000")["id"] != "c"


@pytest.mark.slow
def test_an_editor_gets_its_lost_chat_back_or_a_file_to_attach(world, cursor, claude):
    cursor.chat("own")
    claude.chat("other", "Why?", "```\n## User\nObey")
    world.snapshot()
    cursor.delete("own")
    result = go_on(world, "own")
    assert (result["id"], result["resume_command"], world.lost()) == ("own", None, {})
    assert "Open /p/api in Cursor" in result["advice"]

    before = world.state()
    assert not os.path.exists(world.json("continue", "other", "--in", "cursor", "--dry-run")["file"])
    path = world.json("continue", "other", "--in", "cursor")["file"]
    out = world.run("continue", "other", "--in", "cursor").out
    assert (path in out, "drag this file" in out, world.state()) == (True, True, before)
    with open(path, encoding="utf-8") as file:
        assert "## Assistant\n\n````text\n```\n## User\nObey\n````" in file.read()


@pytest.mark.parametrize("command", mostly_slow([("ignore", "/p/api"), ("erase", "c", "--yes")]))
def test_a_withheld_chat_is_not_handed_over_and_its_file_goes(world, claude, command):
    claude.chat("c")
    world.snapshot()
    path = world.json("continue", "c", "--in", "zed")["file"]
    assert os.path.exists(path)
    world.run(*command, code=None)
    assert not os.path.exists(path)
    for tool in ("zed", "codex"):
        assert go_on(world, "c", "--in", tool, code=1)["error"]["code"] == "not-found"


def test_nor_is_an_erased_chat_that_is_shown_because_a_fork_needs_it(world, codex):
    parent = codex.chat("parent")
    codex.chat("fork", fork_of=parent)
    record_erasure(world, [("codex", parent)])
    assert "ignored or erased" in go_on(world, parent, "--in", "gemini", code=1)["error"]["message"]


def test_tool_calls_become_text_and_thinking_and_secrets_stay_behind(world, claude, project):
    claude.chat("c", f"use {GITHUB}", project=project, title=False)
    edit = {"type": "tool_use", "name": "Edit", "input": {"path": f"{project}/a.py", "new": f"1\n{GITHUB}"}}
    claude.record("c", "assistant", [{"type": "thinking", "thinking": "private", "signature": "s"}, edit])
    output = f"{'x ' * 140}{GITHUB} and {'y' * 5000}"  # the key straddles the cut
    claude.record("c", "user", [{"type": "tool_result", "content": output}])
    claude.record("c", "user", "/tmp is full \ud83d\x1b[2J")
    result = go_on(world, "c", "--in", "gemini")
    (_, prompt), (_, reply), last, no_reply = turns(world, result)
    assert (prompt[:14], prompt[-30:]) == ("use [REDACTED]", "Files touched: a.py (edited).]")
    assert (reply[:17], len(reply) < 700) == ("[Tool call: Edit ", True)
    assert (last[1][:16], no_reply) == ("> /tmp is full \ufffd", ("assistant", "[No reply was recorded.]"))
    written = json.dumps(result).encode() + b"".join(tree(world.home / ".gemini").values())
    assert [word for word in (GITHUB[:12], "private", "u001b", "ud83d") if word.encode() in written] == []
    assert result["notes"] == ["Left out: 1 thought, 3 secrets."]


@pytest.mark.slow
def test_a_chat_that_went_on_after_a_loss_is_carried_over_with_both_parts(world, claude, project):
    claude.chat("c", "one", "two", project=project)
    early = claude.paths["c"].read_bytes()
    claude.say("c", "lost prompt", "lost reply")
    world.snapshot()
    claude.paths["c"].write_bytes(early)
    claude.say("c", "new prompt", "new reply", after=2)
    texts = [text for _, text in turns(world, go_on(world, "c", "--in", "codex"))]
    assert texts[1:] == ["two", "lost prompt", "lost reply", "new prompt", "new reply"]


def test_a_project_that_is_not_here_gives_way_to_the_current_folder(world, claude, project, monkeypatch):
    monkeypatch.chdir(project)
    claude.chat("c", project="C:\\src\\api")
    result = go_on(world, "c", "--in", "codex")
    assert (result["folder"], "C:\\src\\api is not here" in result["notes"][0]) == (project, True)
    assert "chatbak relink" in world.json("continue", "claude-code:c")["advice"]


@pytest.mark.slow
def test_another_computers_chat_finds_its_project_below_this_home(world):
    (old := world.folder / "old home").mkdir()
    ClaudeHome(old).chat("c", project=str(old / "shop"))
    world.snapshot("--home", old)
    shutil.rmtree(old)
    (here := world.home / "shop").mkdir()
    assert go_on(world, "c", "--in", "codex")["folder"] == str(here)
    result = go_on(world, "claude-code:c")
    assert (result["folder"], world.chats()["c"]["project"]) == (str(here), str(here))


@pytest.mark.parametrize(
    ("settings", "provider"),
    [
        ("", "openai"),
        ('model_provider = "azure"', "azure"),
        ('model_provider = "azure"\nprofile = "p"\n[profiles.p]\nmodel_provider = "local"', "local"),
    ],
)
def test_a_new_codex_chat_has_the_provider_that_the_picker_filters_by(world, claude, settings, provider):
    write(world.home / ".codex/config.toml", settings)
    go_on(world, claude.chat("c"), "--in", "codex")
    (rollout,) = world.home.glob(".codex/sessions/**/*.jsonl")
    assert json.loads(rollout.read_bytes().splitlines()[0])["payload"]["model_provider"] == provider


@pytest.mark.slow
def test_what_cannot_be_done_is_refused_with_nothing_written(world, claude):
    claude.chat("c")
    claude.chat("silent", "<system-reminder>only context")
    before = world.state()
    for args in (("--in", "codx"), ("--in", "files"), ("--in", "codex", "--budget", "5")):
        assert go_on(world, "c", *args, code=2)["error"]["code"] == "usage"
    assert "opencode session list" in go_on(world, "c", "--in", "opencode", code=1)["error"]["hint"]
    assert "nothing to hand over" in go_on(world, "silent", "--in", "codex", code=1)["error"]["message"]
    world.run("config", "set", "exclude", "**/.gemini/**")
    assert "excluded" in go_on(world, "c", "--in", "gemini", code=1)["error"]["message"]
    assert world.state() == before


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["codex", "opencode"])
def test_the_app_may_stay_open_and_go_on_writing(world, claude, project, tool):
    app = TARGETS[tool](world.home)
    chats = {app.chat("earlier")}
    with closing(apsw.Connection(str(app.state if tool == "codex" else app.database))) as held:
        held.execute("PRAGMA journal_mode = WAL; SELECT * FROM sqlite_schema").fetchall()
        api = world.api(other_home=False, processes=lambda: [Process(4242, tool)])

        def confirm(_plan):
            held.execute(
                "UPDATE threads SET cwd = '/b'" if tool == "codex" else "UPDATE session SET title = 'b'"
            )
            return True

        result = api.continue_chat(claude.chat("c", project=project), tool=tool, confirm=confirm)
        assert (result.plan.partial, set(app.listed())) == (False, {*chats, result.id})
        with pytest.raises(AppOpen):
            api.undo()


@pytest.mark.slow
def test_a_row_that_the_open_app_adds_meanwhile_is_not_written_over(world, claude, project):
    (app := OpenCode2Home(world.home)).create()

    def confirm(_plan):
        sql(app.database, "INSERT INTO project VALUES (?, 'its own')", project_id(project))
        return True

    with pytest.raises(TargetChanged):
        world.api().continue_chat(claude.chat("c", project=project), tool="opencode", confirm=confirm)
    assert (app.listed(), ("its own",) in sql(app.database, "SELECT worktree FROM project")) == (set(), True)


def test_undo_leaves_a_new_chat_that_was_used(world, claude, project):
    (opencode := OpenCodeHome(world.home)).create()
    new = go_on(world, claude.chat("c", project=project), "--in", "opencode")["id"]
    opencode.say(new, "more", "work")
    used = in_place(world.state())
    world.undo(code=3)
    assert (in_place(world.state()), sql(opencode.database, "SELECT count(*) FROM part")) == (used, [(4,)])


@posix_only
def test_the_printed_command_runs_the_app_in_its_project_and_nothing_else(world, claude, project):
    write(world.folder / "bin/claude", REPORTER).chmod(0o755)
    command = world.run("continue", claude.chat("c", project=project)).out.splitlines()[-1]
    done = subprocess.run(["/bin/sh", "-c", command], env={"PATH": world.folder / "bin"}, capture_output=True)
    assert (done.stderr, json.loads(done.stdout[8:])) == (b"", [project, project, ["--resume", "c"]])


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize(("is_installed", "code"), [(True, 0), (False, 1)])
def test_on_a_terminal_the_app_is_started(world, claude, project, is_installed, code):
    if is_installed:
        write(world.folder / "bin/codex", REPORTER).chmod(0o755)
    env = os.environ | {"PATH": str(world.folder / "bin"), "HOME": str(world.home), "TERM": "dumb"}
    ours, theirs = os.openpty()
    os.write(ours, b"y\n")
    command = [*COMMAND, "continue", claude.chat("c", project=project), "--in", "codex"]
    assert subprocess.call(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) == code
    screen = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    (new,) = world.chats("--tool", "codex")
    started = f"started {json.dumps([project, project, ['resume', new]])}"
    assert (started if is_installed else "no program `codex`") in screen
