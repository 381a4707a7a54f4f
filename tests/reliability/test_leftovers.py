"""What an interrupted command leaves for later ones to cope with."""

import shutil
from pathlib import Path

import pytest

from backup_tool.toolkit.string_hash import string_hash
from tests.engine.offsite.conftest import PASSPHRASE
from tests.support.claude_code import ClaudeHome
from tests.support.cline import PROJECT, ClassicHome
from tests.support.cline_forks import RooHome
from tests.support.gemini import GeminiHome
from tests.support.interruptions import interruptions
from tests.support.world import write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_home", "folder_of"),
    [
        (ClaudeHome, lambda app, chat: app.root / "projects/-p-api/memory"),
        (GeminiHome, lambda app, chat: app.folder),
        (ClassicHome, lambda app, chat: app.root / f"checkpoints/{string_hash(PROJECT)}"),
        (RooHome, lambda app, chat: app.folder(chat) / "checkpoints"),
    ],
    ids=["claude-code", "gemini", "cline", "roo"],
)
def test_a_folder_that_comes_back_whole_or_not_at_all_is_finished(world, monkeypatch, make_home, folder_of):
    app = make_home(world.home)
    folder = folder_of(app, app.chat("c", "one", "two"))
    files = [write(folder / f"checkpoint-{number}.json", "[]") for number in range(3)]
    world.run("config", "set", "include", "cline.checkpoints", "roo.checkpoints")
    snapshot = world.snapshot()["id"]
    world.wipe()
    outcomes = [all(map(Path.exists, files)) for _ in interruptions(world, monkeypatch, "restore", snapshot)]
    assert len(outcomes) >= 3
    assert all(outcomes), outcomes


def test_a_note_deleted_after_a_finished_restore_stays_deleted(world, claude):
    claude.chat("c")
    kept, dropped = (write(claude.root / f"projects/-p-api/memory/{name}.md", name) for name in "ab")
    world.snapshot()
    world.wipe()
    world.restore()
    dropped.unlink()
    claude.delete("c")
    assert (world.restore(), kept.exists(), dropped.exists()) == ({"c": "restore"}, True, False)


def test_a_garbled_lock_file_needs_no_clearing(world, claude):
    claude.chat("c")
    world.snapshot()
    write(world.repo / "lock", "not empty, and no database" * 100)
    world.snapshot()
    world.run("prune")


@pytest.mark.slow
def test_another_command_does_not_pass_an_interrupted_one_off_as_finished(world, claude):
    claude.chat("c")
    world.snapshot()
    world.run("relink", "/p/api", "/q", "--yes")
    next(world.repo.glob("undo/*.done.json")).unlink()
    world.restore()
    assert "`chatbak relink` did not finish" in world.run("snapshots").err
    world.run("relink", "/p/api", "/q", "--yes")
    assert world.run("snapshots").err == ""


@pytest.mark.slow
@pytest.mark.parametrize("narrower", [("--tool", "codex"), ("--chat", "other")])
def test_a_restore_of_other_chats_does_not_finish_an_interrupted_one(world, claude, narrower):
    claude.chat("c")
    claude.chat("other")
    world.snapshot()
    claude.delete("c")
    world.restore()
    next(world.repo.glob("undo/*.done.json")).unlink()
    world.restore(*narrower)
    assert "`chatbak restore` did not finish" in world.run("snapshots").err
    world.restore()
    assert world.run("snapshots").err == ""


@pytest.mark.slow
def test_prune_removes_the_marks_of_a_journal_that_is_gone(world, claude):
    claude.chat("c")
    world.run("relink", "/p/api", "/q", "--yes")
    world.snapshot()
    next(world.repo.glob("undo/" + "?" * 16 + ".json")).unlink()
    world.run("prune", "--accept-missing")
    assert list(world.repo.glob("undo/*")) == []


@pytest.mark.slow
def test_the_recovery_key_is_shown_even_if_the_first_push_stopped_short_of_it(world, claude, monkeypatch):
    monkeypatch.setenv("CHATBAK_PASSPHRASE", PASSPHRASE)
    claude.chat("c")
    world.snapshot()
    key = world.json("push", world.folder / "first")["recovery_key"]
    shutil.copytree(world.folder / "first/keys", world.folder / "second/keys")
    assert world.json("push", world.folder / "second")["recovery_key"] == key
