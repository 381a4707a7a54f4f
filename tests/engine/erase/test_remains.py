"""Text that is not where its chat is: in a copy, on another machine, in blobs or in temporary files."""

import json
import subprocess
import sys

import pytest

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, erase, holders, secret_id
from tests.engine.sync.conftest import desktop, laptop
from tests.support.client_project import CLIENT
from tests.support.quick import has_later_rows, make_large
from tests.support.secrets import GITHUB
from tests.support.world import write

__all__ = ["desktop", "laptop"]
pytestmark = pytest.mark.slow
REPLY = "Initech will pay nine million"


def begin_a_reply(cursor):
    """Its blob is written before any chat refers to it."""
    cursor.blob(json.dumps({"role": "assistant", "content": REPLY}, separators=(",", ":")).encode())


@pytest.mark.parametrize("is_saved_later", [True, False])
def test_a_blob_that_a_full_snapshot_met_before_its_chat_claimed_it(world, cursor, is_saved_later):
    cursor.chat("ours", "one", "two", transcript=False)
    cursor.chat("private", "How much?", project=CLIENT, transcript=False)
    begin_a_reply(cursor)
    world.snapshot()
    cursor.say("private", REPLY)
    if is_saved_later:
        world.snapshot()
        cursor.delete("private")
    erase(world, "private")
    assert holders(world, "Initech") == []
    assert world.texts("ours", "--snapshot", "latest") == ["one", "two"]


def test_the_first_turn_of_an_ignored_project_reaches_no_quick_snapshot(world, cursor, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)
    cursor.chat("ours", "one", "two", transcript=False)
    make_large(cursor, 300)
    world.run("ignore", CLIENT)
    world.snapshot()
    cursor.workspace(CLIENT)
    begin_a_reply(cursor)
    cursor.say("ours", "three", "four")
    world.snapshot("--quick")
    assert (has_later_rows(world), holders(world, "Initech")) == (True, [])
    blobs = cursor.keys("agentKv:blob:*")
    world.wipe()
    assert world.restore() == {"ours": "restore"}
    assert len(blobs - cursor.keys("agentKv:blob:*")) == 1


def test_the_plan_names_a_restored_copy_and_its_original(world, cursor):
    cursor.chat("private", "one", "two", *PRIVATE, transcript=False)
    world.snapshot()
    for bubble, _ in cursor.chats["private"]["messages"][2:]:
        cursor.remove(f"bubbleId:private:{bubble}")
    cursor.say("private", "not so", "Done.", after=2)
    assert world.restore() == {"private": "copy"}
    (copy,) = world.chats().keys() - {"private"}
    for named, other in (("private", copy), (copy, "private")):
        (warning,) = erase(world, named, "--dry-run")["warnings"]
        assert warning.startswith(f"cursor:{other} ")
    assert erase(world, "private", copy, "--dry-run")["warnings"] == []


def test_a_synced_chat_has_not_moved_out_of_its_project(laptop, desktop, clock):
    chat = desktop.claude.start(*PRIVATE)
    desktop.sync()
    laptop.sync()
    desktop.claude.delete(chat)
    desktop.sync()
    clock.wait(1)
    laptop.sync()
    desktop.sync()
    result = desktop.api().erase(projects=[str(desktop.project)])
    assert [each.id for each in result.chats] == [chat]
    assert holders(desktop, "Initech") == []
    assert [warning for warning in result.warnings if warning.startswith(str(laptop.project))]


def test_what_a_killed_run_left_in_temporary_folders(world, claude, monkeypatch):
    claude.chat("private", *PRIVATE)
    world.snapshot()
    monkeypatch.setattr("tempfile.tempdir", str(world.folder / "temp"))
    with subprocess.Popen([sys.executable, "-Sc", ""]) as ended:
        pass
    write(world.folder / f"temp/chatbak-{ended.pid}-0a/copy.db", PRIVATE[0])
    erase(world, "private")
    assert holders(world, "Initech") == []


def test_a_forgotten_chat_leaves_no_hand_over_file(world, claude):
    claude.chat("private", *PRIVATE)
    claude.chat("ours")
    world.snapshot()
    claude.delete("private")
    assert world.json("continue", "private", "--in", "cursor", "--yes")["file"]
    world.run("forget", "private", "--yes")
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert holders(world, "stays between us") == []


@pytest.mark.parametrize("command", ["erase", "ignore"])
def test_a_deleted_chats_blobs_stay_out_when_another_project_is_no_longer_ignored(world, cursor, command):
    cursor.chat("private", *PRIVATE, project=CLIENT, transcript=False)
    for name in ("hobby", "given up"):
        cursor.chat(name, f"About the {name} project", "Gladly", project="/p/hobby", transcript=False)
    world.run("ignore", "/p/hobby")
    if command == "ignore":
        world.run("ignore", CLIENT)
    world.snapshot()
    if command == "erase":
        erase(world, "private")
    for name in ("private", "given up"):
        cursor.unlist(name)
        cursor.remove(f"*:{name}*")  # which leaves its blobs
    world.run("ignore", "/p/hobby", "--undo")
    world.snapshot()
    assert (holders(world, "Initech"), bool(holders(world, "the given up project"))) == ([], True)
    cursor.delete("hobby")
    assert (world.restore(), world.lost("--deep")) == ({"hobby": "restore"}, {})


def test_a_key_that_only_a_replaced_file_held(world, claude):
    claude.chat("cut", "one", "two", "three", "four")
    world.snapshot()
    [transcript] = world.home.glob(".claude/projects/*/*.jsonl")
    write(transcript, f"\0\0 {WITH_KEY}\n")
    world.restore()
    assert holders(world, GITHUB)
    erase(world, "--secret", secret_id(world))
    assert holders(world, GITHUB) == []


def test_the_title_of_a_copy_that_was_taken_back(world, codex):
    chat = codex.chat(PRIVATE[0], PRIVATE[0], "ok")
    start = codex.paths[chat].read_bytes()
    codex.say(chat, "one way", "ok")
    world.snapshot()
    codex.paths[chat].write_bytes(start)
    codex.say(chat, "another way", "fine")
    world.run("restore", "--chat", chat, "--yes")
    assert len(world.chats()) == 2
    world.undo()
    erase(world, chat)
    assert holders(world, "Initech") == []
