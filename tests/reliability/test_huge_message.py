"""One message of 70 MB, in a process that may map 1 GB."""

import json
import subprocess
import sys

import pytest

from backup_tool.library import huge_texts
from backup_tool.library.secrets.owners import SecretOwners
from tests.contract.test_every_app import MODULES
from tests.support.secrets import GITHUB
from tests.support.world import PROJECT, in_place, linux_only

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2)
runpy.run_module("backup_tool", run_name="__main__")
"""
LINE = "some ordinary words in a line of a very long log\n"
KINDS = ("claude-code", "cline", "cursor")
"""JSON Lines, a JSON file, and a database row."""


def huge_text():
    return "opening " + LINE * (70_000_000 // len(LINE)) + "closing"


def capped(*args):
    command = [sys.executable, "-c", CAPPED, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=PROJECT, check=False)
    assert result.returncode == 0, (args, result.stderr[-2000:])
    return result


def assert_copes(world, chat, out):
    before = in_place(world.state())
    assert json.loads(capped("snapshot", "--json").stdout)["warnings"] == []
    found = capped("search", "afterwards", "--json")
    assert chat in found.stdout
    shown = capped("show", chat)
    capped("export", chat, "--output", out / "chat.md")
    for text in (shown.stdout, (out / "chat.md").read_text()):
        assert all(words in text for words in ("opening", "more characters", "afterwards"))
    assert all("too long to read" in result.stderr for result in (found, shown))
    capped("restore", "latest", "--to", out / "files")
    assert world.state(out / "files") == before
    world.wipe()
    capped("restore", "--yes")
    assert world.lost("--deep") == {}


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(
    "tool",
    [*KINDS, *(pytest.param(tool, marks=pytest.mark.soak) for tool in ("codex", "opencode", "gemini"))],
)
def test_it_is_stored_and_restored_and_the_rest_of_its_chat_is_read(world, tmp_path_factory, tool):
    app = next(iter(MODULES[tool].HOMES.values()))(world.home)
    chat = app.chat("big", "a question", huge_text(), "afterwards", "the end")
    assert_copes(world, chat, tmp_path_factory.mktemp("out"))


@linux_only
@pytest.mark.slow
def test_as_the_input_of_a_tool_and_with_an_emoji(world, claude, tmp_path_factory):
    chat = claude.chat("big", "a question")
    call = {"type": "tool_use", "id": "1", "name": "Write", "input": {"content": huge_text() + "🙂"}}
    claude.record(chat, "assistant", [call])
    claude.say(chat, "afterwards")
    assert_copes(world, chat, tmp_path_factory.mktemp("out"))


def test_only_the_huge_text_is_cut_and_never_within_a_word(world, claude, monkeypatch):
    monkeypatch.setattr(huge_texts, "LONGEST", 100_010)
    claude.chat("big", "a question", "word " * 19_999 + "a-key-that-would-be-halved", "afterwards")
    question, cut, afterwards = world.texts("big")
    assert (question, afterwards) == ("a question", "afterwards")
    assert cut.startswith("word " * 19_999 + "[… 26 more characters. This text is too long")


@pytest.mark.slow
def test_a_change_beyond_the_cut_is_compared(world, claude, monkeypatch):
    monkeypatch.setattr(huge_texts, "LONGEST", 100_010)
    claude.chat("big", "a question", "word " * 30_000 + "first")
    world.snapshot("--tool", "claude-code")
    transcript = next(world.home.rglob("big.jsonl"))
    transcript.write_bytes(transcript.read_bytes().replace(b"first", b"other"))
    assert len(world.json("diff", "latest", "--chat", "big")["messages"]) == 1


@pytest.mark.slow
def test_a_secret_beyond_the_cut_is_traced_to_its_chat(world, claude, monkeypatch):
    monkeypatch.setattr(huge_texts, "LONGEST", 100_010)
    claude.chat("big", "a question", "word " * 30_000 + GITHUB)
    world.snapshot("--tool", "claude-code")
    with world.api()._library() as library:
        owners = SecretOwners(library, library.history.find("latest"), "claude-code")
        assert owners.by_reading([GITHUB.encode()], ()) == {GITHUB.encode(): {"big"}}
