import codecs
import json
import os
import re
import time
import uuid
from pathlib import Path
from unittest import mock

import pytest

from tests.clients.sandbox import Sandbox
from tests.support.quick import run_job
from tests.support.world import write

pytestmark = pytest.mark.clients
FIRST, SECOND, THIRD = (str(uuid.UUID(int=number, version=4)) for number in (1, 2, 3))


def transcript(world, chat):
    (path,) = world.home.glob(f".claude/projects/*/{chat}.jsonl")
    return path


def age(world, days):
    for path in (world.home / ".claude").rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def test_chats_that_the_clean_up_took_come_back_and_survive_the_next(world, claude, project):
    claude.type_chat(FIRST, "Long log é", "Print it [big]")
    claude.say("Keep notes [write]", FIRST)
    claude.type_chat(SECOND, "The fork", "Try another way", "--resume", FIRST, "--fork-session")
    claude.type_chat(THIRD, "Delegated", "Survey it [agent]")
    age(world, 90)
    world.snapshot()
    chats = world.chats()
    (subagent,) = (chat["id"] for chat in chats.values() if chat["parent"] == THIRD)
    assert {chat["project"] for chat in chats.values()} == {str(project)}

    claude.clean_up()
    changes = {c["id"]: (c["change"], c["expired"]) for c in world.json("diff", "latest")["changes"]}
    assert changes == dict.fromkeys((FIRST, SECOND, THIRD, subagent), ("vanished", True))

    assert world.restore("--chat", SECOND) == {SECOND: "restore"}
    assert list(world.home.glob(f".claude/projects/*/{FIRST}/tool-results/*"))
    assert "Longlogé" not in claude.picker("The fork")
    assert "dated today" in world.run("restore", "--yes").out
    restored = world.state(world.home / ".claude/projects")
    claude.clean_up()
    assert world.state(world.home / ".claude/projects") == restored
    assert world.lost() == {}

    claude.picker("Long log é", "The fork", "Delegated")
    assert claude.resume(FIRST) == ["Print it [big]", "Keep notes [write]"]
    assert claude.resume(SECOND) == ["Print it [big]", "Keep notes [write]", "Try another way"]
    assert claude.resume(THIRD) == ["Survey it [agent]"]
    assert world.texts(subagent)[0] == "Child task: count the files"


def test_a_command_and_a_prompt_typed_in_mid_turn_are_prompts(world, claude, project):
    write(project / ".claude/commands/ship.md", "Ship $ARGUMENTS")
    chat = claude.say("/ship the teapot")
    claude.interject(chat, "Build it [pause]", "And the lid too")
    assert b"queued_command" in transcript(world, chat).read_bytes()
    prompts = [each["text"] for each in world.json("show", chat)["messages"] if each["role"] == "user"]
    assert prompts == ["/ship the teapot", "Build it [pause]", "And the lid too"]
    assert world.chats()[chat]["title"] == "/ship the teapot"


def test_a_rolled_back_transcript_is_extended(world, claude):
    chat = claude.say("one")
    earlier = transcript(world, chat).read_bytes()
    claude.say("two", chat)
    world.snapshot()
    transcript(world, chat).write_bytes(earlier)
    assert world.changes() == {chat: "shrunk"}
    assert world.restore() == {chat: "restore"}
    assert claude.resume(chat) == ["one", "two"]


def test_a_copy_plans_in_a_file_of_its_own(world, claude):
    def plan_in(chat, prompt):
        claude.say(prompt, chat, "--permission-mode", "plan")
        return Path(re.findall(r'"planFilePath":"([^"]+)', transcript(world, chat).read_text("utf-8"))[-1])

    chat = claude.say("one", None, "--permission-mode", "plan")
    earlier = transcript(world, chat).read_bytes()
    plan = write(plan_in(chat, "two"), "the first steps")
    world.snapshot()
    transcript(world, chat).write_bytes(earlier)
    write(plan_in(chat, "not two"), "other steps")
    assert world.restore() == {chat: "copy"}
    (copy,) = world.chats().keys() - {chat}
    claude.say("three", copy, "--permission-mode", "acceptEdits")  # it names the plan on entering the mode
    assert (plan_in(copy, "four").read_text(), plan.read_text()) == ("the first steps", "other steps")


def test_a_missing_chat_is_added_beside_an_open_one_which_is_not_changed(world, claude):
    chat, gone = claude.say("one"), claude.say("other")
    earlier = transcript(world, chat).read_bytes()
    claude.say("two", chat)
    world.snapshot()
    transcript(world, chat).write_bytes(earlier)
    transcript(world, gone).unlink()
    commands = (["restore", "--yes", "--chat", name] for name in (gone, chat))
    added, refused, taken = claude.while_open(chat, str(world.repo), *commands, ["snapshot"])
    assert (added["code"], added["applied"], refused["code"]) == (0, True, 12)
    assert (taken["code"], taken["tools"]["claude-code"]["state"]) == (0, "live")
    assert claude.resume(gone) == ["other"]


def test_the_end_of_a_chat_starts_a_snapshot(world, claude, programs):
    write(world.home / ".claude/settings.json", {"cleanupPeriodDays": 99})
    world.run("schedule", "install", "--hooks")
    chat = claude.say_and_await_a_snapshot(str(world.repo))
    assert world.texts(chat, "--snapshot", "latest")[0] == "one"
    assert world.json("snapshots")["snapshots"][0]["reason"] == "hook"


def test_it_finds_a_lost_chat_through_the_mcp_server(world, claude):
    gone = claude.say("The purple teapot is behind the door")
    world.snapshot()
    transcript(world, gone).unlink()
    settings = write(world.folder / "mcp.json", world.run("mcp", "config", "claude-code").out)
    flags = ("--mcp-config", str(settings), "--allowedTools", "mcp__chatbak__search_chats")
    (result,) = claude.tool_results("Where was it? [recall]", *flags)
    assert (gone in result, "teapot is behind the door" in result, "vanished" in result) == (True, True, True)


def test_it_opens_just_the_encodings_that_chatbak_calls_healthy(world, claude):
    chat = claude.say("one")
    world.snapshot()
    saved = transcript(world, chat).read_bytes()
    transcript(world, chat).write_bytes(codecs.BOM_UTF8 + saved.replace(b"\n", b"\r\n"))
    assert (world.lost(), claude.resume(chat)) == ({}, ["one"])

    transcript(world, chat).write_bytes(saved.decode().encode("utf-16"))
    with pytest.raises(AssertionError, match="No conversation found"):
        claude.resume(chat)
    assert (world.lost(), world.restore()) == ({chat: "damaged"}, {chat: "restore"})
    assert claude.resume(chat) == ["one"]


def test_a_blanked_prompt_reaches_the_model_again_beside_newer_ones(world, claude):
    chat = claude.say("the first prompt")
    world.snapshot()
    path = transcript(world, chat)
    path.write_bytes(path.read_bytes().replace(b'"content":"the first prompt"', b'"content":""'))
    claude.say("a newer one", chat)
    assert world.lost() == {chat: "shrunk"}
    world.restore()
    assert claude.resume(chat) == ["the first prompt", "a newer one"]


def test_ordinary_use_raises_no_alarm(world, claude):
    def change():
        changes = world.changes()
        assert (world.snapshot()["warnings"], world.lost()) == ([], {})
        return changes.get(chat)

    chat = claude.say("one")
    assert world.snapshot()["warnings"] == []
    first_reply = world.json("show", chat)["messages"][-1]["id"]
    earlier = transcript(world, chat).read_bytes()
    claude.say("A long second prompt [big]", chat)
    whole = transcript(world, chat).read_bytes()
    for end in range(len(earlier), len(whole), (len(whole) - len(earlier)) // 5):  # as it is being written
        transcript(world, chat).write_bytes(whole[:end])
        assert change() in (None, "grown")
    transcript(world, chat).write_bytes(whole)
    change()
    claude.say("Shorter", chat, "--resume-session-at", first_reply)  # an edit
    change()
    claude.say("Shorter", chat, "--resume-session-at", first_reply)  # a retry
    assert change() == "rewound"
    claude.say("The first try fails [busy]", chat)
    assert change() == "grown"
    claude.say("/compact", chat)
    assert b"compact_boundary" in transcript(world, chat).read_bytes()
    assert change() == "grown"


@pytest.mark.soak
def test_both_branches_of_one_id_resume_from_their_own_folders(world, claude, project):
    chat, elsewhere = claude.say("one"), Sandbox("ClaudeCode", world.home, world.folder / "b")
    first = transcript(world, chat)
    second = write(transcript(world, elsewhere.say("other")).with_name(first.name), first.read_bytes())
    claude.say("apple", chat)
    elsewhere.say("banana", chat)
    world.snapshot()
    first.unlink()
    second.unlink()
    assert world.restore() == {chat: "restore"}
    assert (claude.resume(chat), elsewhere.resume(chat)) == (["one", "apple"], ["one", "banana"])


@pytest.mark.soak
def test_a_transcript_in_a_desktop_session_resumes_after_a_restore(world, project):
    """The client is real, and has a folder of its own as under Desktop. The record is made up."""
    folder = world.home / ".config/Claude/local-agent-mode-sessions/a/b/local_1"
    folder.mkdir(parents=True)
    claude = Sandbox("ClaudeCode", folder, project)
    chat = claude.say("one [big]")
    record = write(folder.with_suffix(".json"), {"sessionId": "local_1", "cliSessionId": chat})
    assert world.snapshot()["warnings"] == []
    world.wipe()
    assert world.restore() == {chat: "restore"}
    assert list(folder.rglob(".claude.json*")) == []
    assert (json.loads(record.read_bytes())["cliSessionId"], claude.resume(chat)) == (chat, ["one [big]"])


def test_a_chat_that_lived_ten_minutes_is_announced_and_restored(world, claude, clock, programs):
    def five_minutes_later():
        clock.wait(minutes=5)
        with mock.patch.dict(os.environ):  # a run sets the variables that its schedule remembers
            run_job(world, programs)

    claude.say("An earlier chat")
    # The schedule alone must do it, and a hook would run by the real clock.
    write(world.home / ".claude/settings.json", {"disableAllHooks": True})
    programs.fail("systemctl")
    world.run("setup", "--yes", code=None)
    chat = claude.say("Where is the leak?")
    five_minutes_later()
    claude.say("Fix it", chat)
    five_minutes_later()
    whole = transcript(world, chat).read_bytes()
    transcript(world, chat).unlink()
    five_minutes_later()
    assert [text.startswith("Claude Code lost 1 chat.") for text in programs.notifications()] == [True]
    clock.wait(1)
    five_minutes_later()

    assert world.restore() == {chat: "restore"}
    assert transcript(world, chat).read_bytes() == whole
    assert claude.resume(chat) == ["Where is the leak?", "Fix it"]
    assert [each["chats"] for each in world.json("snapshots")["snapshots"] if not each["partial"]] == [1, 1]
