"""Words in the less usual records of the apps reach `show`, `search` and `export`."""

import json

import pytest

from tests.support import kiro
from tests.support.chat_logs import CopilotCliHome, PiHome, QwenHome
from tests.support.claude_code import append
from tests.support.cursor import CursorHome, line
from tests.support.doctor import findings
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCode2Home, OpenCodeHome
from tests.support.windsurf import DevinHome
from tests.support.world import mostly_slow, sql, write

WORDS = "the purple teapot"
SPOKEN = {"data": {"id": "abc", "text": WORDS}}
NEW_KIND = {"type": "voice_note"} | SPOKEN


def said(world, chat):
    return [(message["role"], message["text"]) for message in world.json("show", chat)["messages"]]


def assert_found(world, chat, text):
    assert [hit["id"] for hit in world.json("search", json.dumps(text))["hits"]] == [chat]
    world.run("export", chat, "--to", page := world.folder / "chat.txt")
    assert text in page.read_text("utf-8").partition("\n")[2]


def in_claude_code(world, claude, codex):
    claude.record(claude.chat("c", "one", "two"), "assistant", [NEW_KIND | {"data": {"content": WORDS}}])
    return "c"


def in_codex(world, claude, codex):
    codex.record(
        chat := codex.chat("c", "one", "two"), "event_msg", {"type": "item_completed", "item": NEW_KIND}
    )
    return chat


def in_gemini(world, claude, codex):
    gemini = GeminiHome(world.home)
    gemini.log(chat := gemini.chat("c", "one", "two"), NEW_KIND)
    return chat


def in_a_log(make):
    def add(world, claude, codex):
        home = make(world.home)
        home.append(chat := home.chat("c", "one", "two"), NEW_KIND, "new")
        return chat

    return add


def in_opencode(world, claude, codex):
    home = OpenCodeHome(world.home)
    chat = home.chat("c", "one", "two", "three")
    sql(home.database, "UPDATE part SET data = ? WHERE data LIKE '%three%'", json.dumps(NEW_KIND))
    return chat


def in_opencode_2(world, claude, codex):
    home = OpenCode2Home(world.home)
    chat = home.chat("c", "one", "two", "three")
    change = "UPDATE session_message SET type = 'voice_note', data = ? WHERE data LIKE '%three%'"
    sql(home.database, change, json.dumps(NEW_KIND["data"]))
    return chat


def in_cursor(world, claude, codex):
    cursor = CursorHome(world.home)
    cursor.chat("c", "one", "two", "three")
    cursor.put(
        max(cursor.keys("bubbleId:c:*")), {"type": 2, "text": "", "capabilityType": "voice_note"} | SPOKEN
    )
    return "c"


def in_a_cursor_transcript(world, claude, codex):
    lines = line("user", "one") + line("assistant", "two") + json.dumps(NEW_KIND) + "\n"
    return write(CursorHome(world.home).transcript("c"), lines).stem


def in_kiro(make, record):
    def add(world, claude, codex):
        home = make(world.home)
        append(home.transcript(chat := home.chat("c", "one", "two")), record)
        return chat

    return add


def in_old_kiro(world, claude, codex):
    home = kiro.OldHome(world.home)
    document = kiro.read(path := home.transcript(chat := home.chat("c", "one", "two")))
    document["history"].append({"message": {"role": "voice_note", "content": WORDS}})
    write(path, document)
    return chat


def in_kiros_database(world, claude, codex):
    home = kiro.CliDatabaseHome(world.home)
    chat, turn = home.chat("c", "one", "two"), json.dumps({"user": {"content": {"voice_note": SPOKEN}}})
    sql(
        home.database, "UPDATE conversations_v2 SET value = json_insert(value, '$.history[#]', json(?))", turn
    )
    return chat


def in_devin(world, claude, codex):
    home = DevinHome(world.home)
    chat = home.chat("c", "one", "two")
    append(home.folder / "c.ndjson", {"notification": {"sessionUpdate": "voice_note"} | SPOKEN})
    return chat


UNKNOWN = {
    "claude-code": in_claude_code,
    "codex": in_codex,
    "gemini": in_gemini,
    "opencode": in_opencode,
    "opencode-2": in_opencode_2,
    "copilot-cli": in_a_log(CopilotCliHome),
    "pi": in_a_log(PiHome),
    "qwen": in_a_log(QwenHome),
    "cursor": in_cursor,
    "cursor-transcript": in_a_cursor_transcript,
    "kiro": in_kiro(kiro.CurrentHome, {"id": "new", "payload": NEW_KIND}),
    "kiro-cli": in_kiro(kiro.CliHome, {"kind": "voice_note"} | SPOKEN),
    "kiro-old": in_old_kiro,
    "kiro-cli-database": in_kiros_database,
    "devin": in_devin,
}


@pytest.mark.parametrize("name", mostly_slow(list(UNKNOWN)))
def test_text_in_a_record_of_an_unknown_kind_is_shown_plainly(world, claude, codex, name):
    chat = UNKNOWN[name](world, claude, codex)
    shown = [turn for turn in said(world, chat) if turn[1] and "<session_context>" not in turn[1]]
    assert shown == [("user", "one"), ("assistant", "two"), ("system", f"[voice_note] {WORDS}")]
    assert_found(world, chat, WORDS)


def test_a_prompt_typed_in_mid_turn_is_a_prompt_and_a_notification_is_none(world, claude):
    claude.chat("c", "one", "Working.")
    for mode, prompt in (("prompt", WORDS), ("task-notification", "A task has ended")):
        queued = {"type": "queued_command", "commandMode": mode, "prompt": prompt}
        claude.record("c", "attachment", None, attachment=queued)
    claude.record("c", "assistant", "Done.")
    assert said(world, "c") == [
        ("user", "one"),
        ("assistant", "Working."),
        ("user", WORDS),
        ("assistant", "Done."),
    ]
    assert_found(world, "c", WORDS)


@pytest.mark.slow
def test_a_command_with_words_is_a_prompt_and_a_title(world, claude):
    markup = "<command-name>/{0}</command-name>\n<command-message>{0}</command-message>\n"
    markup += "<command-args>{1}</command-args>"
    claude.chat("c", markup.format("model", "opus"), title=False)
    claude.record("c", "user", markup.format("goal", WORDS))
    assert (world.chats()["c"]["title"], world.chats()["c"]["prompts"]) == (f"/goal {WORDS}", 1)
    assert said(world, "c")[-1] == ("user", f"/goal {WORDS}")


@pytest.mark.slow
def test_a_plan_of_codex_is_a_reply(world, codex):
    chat = codex.chat("c", "one")
    codex.record(chat, "event_msg", {"type": "item_completed", "item": {"type": "Plan", "text": WORDS}})
    assert said(world, chat) == [("user", "one"), ("assistant", WORDS)]
    assert_found(world, chat, WORDS)


@pytest.mark.slow
def test_a_rollout_without_events_is_a_chat_also_after_codex_has_added_to_it(world, codex):
    chat = codex.chat("c", "<environment_context>", "Ready.", WORDS, "Done.")
    lines = codex.paths[chat].read_bytes().splitlines(keepends=True)
    write(codex.paths[chat], b"".join(line for line in lines if b"event_msg" not in line))
    turns = [("assistant", "Ready."), ("user", WORDS), ("assistant", "Done.")]
    assert (said(world, chat), world.chats()[chat]["listed"]) == (turns, True)
    world.snapshot()
    codex.say(chat, "more", "Yes.")
    assert said(world, chat) == [*turns, ("user", "more"), ("assistant", "Yes.")]
    assert (world.changes(), findings(world)) == ({chat: "grown"}, {})


@pytest.mark.slow
def test_a_record_of_an_unknown_kind_shows_no_credentials(world, claude):
    secret = "-----BEGIN PRIVATE KEY-----\nhunter2\nMIIE\n-----END PRIVATE KEY-----"
    settings = {"privateKey": secret, "env": {"A": secret}, "mcp": [{"apiToken": {"text": "hunter2"}}]}
    settings |= {"headers": {"X": "a=hunter2; b=2222222; c=3333333; d=4; e=5; f=6"}}
    append(claude.paths[claude.chat("c", "one", "two")], NEW_KIND | settings)
    assert said(world, "c")[2:] == [("system", f"[voice_note] {WORDS}")]


@pytest.mark.slow
def test_a_command_with_words_retires_no_message_that_a_released_version_counted(world, claude):
    claude.chat("c", "one", "two", "<command-name>/goal</command-name><command-args>x</command-args>", "Yes.")
    claude.say("c", "another way", "Done.", after=2)
    assert world.chats()["c"]["messages"] == 6
