import json
import os
import re
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from typing import get_args

import apsw
import click
import pytest

from backup_tool import Chatbak
from backup_tool.cli.program import COMMANDS
from backup_tool.engine.write.plan import ChatOutcome
from backup_tool.errors import MissingExtra, explained
from backup_tool.model.draft import Action
from backup_tool.system.machine import Machine
from backup_tool.wording import outcome_lines
from tests.support.world import COMMAND, PROJECT, linux_only, write

HOSTILE = "\x1b]0;owned\x07\x1b[2J [bold red]markup[/] \u202eesrever \x9b31m \ud83d é日本"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example(world, name):
    assert f"Example:\n    chatbak {name}" in world.run(name, "--help").out


def test_the_command_reference_is_current():
    subprocess.run([sys.executable, PROJECT / "scripts/command_reference.py", "--check"], check=True)


def test_the_json_has_the_promised_fields(world, cursor):
    cursor.chat("c")
    snapshot = world.snapshot()
    assert {"id", "created", "stored_bytes", "tools", "warnings"} <= snapshot.keys()
    assert snapshot["created"].endswith("Z")
    sources = world.json("sources")["sources"]
    cursor.delete("c")
    chat = {
        "tool",
        "id",
        "title",
        "project",
        "created",
        "updated",
        "prompts",
        "messages",
        "parent",
        "listed",
        "lost",
    }
    for items, fields in (
        (sources, {"tool", "path", "bytes", "open"}),
        (world.json("snapshots")["snapshots"], {"id", "created", "chats"}),
        (world.json("diff")["changes"], {"tool", "id", "title", "project", "change"}),
        (world.json("lost")["chats"], {"tool", "id", "title", "change", "snapshot"}),
        (world.json("chats")["chats"], chat),
        ([world.json("show", "c")["chat"]], chat),
        (world.json("show", "c")["messages"], {"role", "text"}),
        (world.json("restore", "--yes")["chats"], {"tool", "id", "action"}),
        (world.undo()["actions"], {"action", "path"}),
        ([world.json("verify")], {"ok", "problems"}),
    ):
        assert fields <= items[0].keys()


def test_global_options_go_before_or_after_the_command(world, cursor):
    cursor.chat("c")
    other = world.folder / "other"
    assert world.run("--repo", other, "--quiet", "snapshot").out == ""
    assert len(json.loads(world.run("--json", "snapshots", "--repo", other).out)["snapshots"]) == 1


@pytest.mark.parametrize(
    "words", [["snapshoot"], ["snapshot", "--nope"], ["show"], ["chats", "--tool", "curser"]]
)
def test_wrong_usage(world, words):
    assert world.json(*words, code=2)["error"].keys() == {"code", "message", "hint"}
    assert world.run(*words, code=2).err.startswith("Error: ")


def test_json_is_all_that_a_command_prints_with_that_option(world, cursor):
    cursor.chat("c")
    world.snapshot()
    for name in ("snapshots", "sources", "stats", "projects", "verify", "prune", "config", "ignore"):
        as_text, as_json = world.run(name), world.run(name, "--json")
        assert ('"warnings"' in as_text.out, bool(as_text.out)) == (False, True), name
        assert (json.loads(as_json.out)["warnings"], as_json.err) == ([], ""), name


def test_a_bug_shows_no_traceback(world, monkeypatch):
    monkeypatch.delenv("CHATBAK_DEBUG")
    monkeypatch.setattr("backup_tool.engine.history.sources.list_sources", lambda *_, **__: 1 / 0)
    assert "This is a bug" in world.run("sources", code=1).err


def test_a_full_temporary_folder_is_no_bug():
    with closing(apsw.Connection("")) as temporary, pytest.raises(apsw.FullError) as full:
        temporary.execute("PRAGMA max_page_count = 1; CREATE TABLE t (x)").fetchall()
    assert "TMPDIR" in explained(full.value).hint


def test_without_a_terminal_a_write_needs_yes(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    result = world.run("restore", code=2)
    assert ("About c" in result.out, "--yes" in result.err, world.lost()) == (True, True, {"c": "vanished"})


def test_a_plan_names_chats_and_lists_files_only_when_asked(world, cursor, claude):
    cursor.chat("one")
    cursor.chat("two")
    claude.chat("three")
    world.snapshot()
    for app, chat in ((cursor, "one"), (cursor, "two"), (claude, "three")):
        app.delete(chat)
    plain, verbose = (world.run("restore", "--dry-run", *flag).out for flag in ((), ("--verbose",)))
    assert [line for line in plain.splitlines() if not line.startswith("    ")][:5] == [
        "Restore 2 chats to Cursor:",
        "  About two",
        "  About one",
        "Restore 1 chat to Claude Code:",
        "  About three",
    ]
    for detail in ("state.vscdb", "rows in cursorDiskKV", "three.jsonl"):
        assert (detail in plain, detail in verbose) == (False, True)
    assert world.json("restore", "--dry-run") == world.json("restore", "--dry-run", "--verbose")


def test_a_long_plan_counts_the_chats_that_it_does_not_name(world, claude):
    chats = [claude.chat(f"c{number}") for number in range(23)]
    world.snapshot()
    for chat in chats:
        claude.delete(chat)
    short, whole = (world.run("restore", *flag, code=2).out for flag in ((), ("--verbose",)))
    assert (short.count("About c"), "23 in /p/api" in short, whole.count("About c")) == (0, True, 23)


def test_every_action_of_a_plan_has_words(world, cursor):
    cursor.chat("c")
    chat = world.api().chats()[0].chat
    actions = [action for action in get_args(Action) if action != "unpack"]  # which has no plan
    lines = outcome_lines("restore", [ChatOutcome(chat, None, action) for action in actions], None)
    assert len({text for text, _ in lines if "Cursor" in text}) == len(actions)


def test_the_help_cuts_no_summary_short(world):
    assert "...\n" not in world.run("--help").out.partition("Options:")[2]


def test_chat_text_stays_text(world, cursor):
    cursor.chat("c", HOSTILE, name=HOSTILE, project="/p/\x1b[31m\nx")
    world.snapshot("--label", HOSTILE)
    cursor.delete("c")
    for words in (
        ["chats"],
        ["show", "c"],
        ["diff"],
        ["lost"],
        ["snapshots"],
        ["restore", "--dry-run"],
        ["snapshot"],
    ):
        out = world.run(*words).out
        assert "[bold red]markup[/]" in out
        assert all(character.isprintable() for character in out.replace("\n", ""))
    assert world.texts("c") == [HOSTILE.replace("\ud83d", "\ufffd")]


def test_a_misspelt_command_gets_the_right_one(world):
    done = world.run_process("restor", text=True)
    assert done.returncode == 2
    assert "'restore'" in done.stderr or not hasattr(click, "NoSuchCommand")  # older ones do not guess


@pytest.mark.parametrize(
    ("marker", "origin", "command"),
    [
        ("pipx_metadata.json", {"url": "file:///src"}, 'pipx install --force "chatbak[all] @ file:///src"'),
        (
            "uv-receipt.toml",
            {"url": "file:///src.git", "vcs_info": {"vcs": "git", "commit_id": "ab12"}},
            'uv tool install --force "chatbak[all] @ git+file:///src.git@ab12"',
        ),
    ],
)
def test_a_missing_extra_names_the_installer_that_was_used(tmp_path, monkeypatch, marker, origin, command):
    write(tmp_path / marker, "")
    write(tmp_path / "chatbak-1.dist-info/METADATA", "Name: chatbak")
    write(tmp_path / "chatbak-1.dist-info/direct_url.json", origin)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with_semantic = f"Run `{command.replace('[all]', '[all,semantic]')}`."
    assert MissingExtra("This", "textual", "tui").hint == with_semantic
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert MissingExtra("This", "textual", "tui").hint == f"Run `{command}`."
    assert MissingExtra("This", "onnxruntime", "semantic").hint == with_semantic


def test_a_new_computer_is_led_from_a_pull_to_its_chats(world, claude):
    claude.chat("c")
    old = Chatbak(world.folder / "old", machine=replace(Machine.detect(world.home), id="old"))
    old.snapshot()
    old.push(str(world.folder / "drive"), encrypt=False)
    world.wipe()
    offered = re.search(r"`chatbak (restore .*?)`", world.run("pull", world.folder / "drive").out)[1]
    assert "Next: `chatbak restore`" in world.run().out
    world.run(*offered.split(), "--yes")
    assert claude.listed() == {"c"}


def test_a_snapshot_of_an_old_disk_is_no_backup_of_this_computer(world, claude):
    claude.chat("c")
    old_disk = world.home.rename(world.folder / "old")
    world.home.mkdir()
    world.snapshot("--home", old_disk)
    assert world.run().out.startswith("This computer has no snapshot yet.\nNext: `chatbak restore`")
    assert "no snapshot yet" in world.run("status", code=4).out


@pytest.mark.slow
def test_a_pipe_gets_plain_lines(world, cursor):
    cursor.chat("c")
    cursor.put("composer.bulk", bytes(11_000_000))
    result = world.run_process("snapshot", text=True)
    assert (result.stderr.startswith("Copying Cursor: 11."), "\x1b" in result.stdout + result.stderr) == (
        True,
        False,
    )


def on_a_terminal(*args, typed="", **env):
    import pty

    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*COMMAND, *args], env=os.environ | {"TERM": "xterm", **env}, **streams) as child:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with suppress(OSError):
            while block := os.read(ours, 65536):
                shown += block
    os.close(ours)
    return child.returncode, shown.decode()


@linux_only
@pytest.mark.slow
def test_a_terminal_gets_a_bar_colour_and_a_question(world, cursor):
    cursor.chat("c")
    _, shown = on_a_terminal("snapshot")
    assert all(piece in shown for piece in ("Copying Cursor", "━", "kB", "-:--:--"))
    cursor.delete("c")
    assert "\x1b[31m" in on_a_terminal("lost")[1]
    assert "\x1b[3" not in on_a_terminal("lost", NO_COLOR="1")[1]
    assert (on_a_terminal("restore", typed="n\n")[0], world.lost()) == (1, {"c": "vanished"})
    assert (on_a_terminal("restore", typed="y\n")[0], world.lost()) == (0, {})


@linux_only
@pytest.mark.slow
def test_a_terminal_is_asked_about_an_open_editor(world, cursor, start_cursor):
    cursor.chat("c")
    start_cursor()
    assert on_a_terminal("snapshot", typed="skip\n")[0] == 3
    code, shown = on_a_terminal("snapshot", typed="\n")
    assert (code, "Cursor is open" in shown, "copied while open" in shown) == (0, True, True)
