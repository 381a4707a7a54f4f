"""Chats in files that lose their whole list of messages or some of their text, and then go on."""

import json

import pytest

from backup_tool.apps.gemini.replay import size_of
from backup_tool.model.refill import refill
from tests.support import gemini
from tests.support.cline import ClassicHome, SdkHome, read, say
from tests.support.codex import CodexHome
from tests.support.copilot import CopilotHome, request
from tests.support.kiro import CurrentHome
from tests.support.lost_text import replace_text
from tests.support.world import in_place, mostly_slow, write
from tests.support.zed import text_thread

FOUR = ["one", "a long reply", "three", "four"]


def now(world, chat):
    messages = world.json("show", chat, "--snapshot", "now")["messages"]
    return [message["text"] for message in messages if message["role"] != "system"]


def cline_session(home):
    sdk = SdkHome(home)
    chat = sdk.chat("c", *FOUR)
    yield chat
    sdk.rewrite(chat, "newer", "Done.")


def cline_task(home):
    classic = ClassicHome(home)
    chat = classic.chat("c", *FOUR)
    yield chat
    later = int(chat) + 900
    write(classic.transcript(chat), [say(later, "user_feedback", "newer"), say(later + 1, "text", "Done.")])


def gemini_log(home):
    client = gemini.GeminiHome(home)
    chat = client.chat("c", *FOUR)
    yield chat
    client.log(chat, {"$set": {"messages": []}}, gemini.message("newer"), gemini.message("Done.", "gemini"))


def copilot_log(home):
    editor = CopilotHome(home)
    yield editor.chat("c", *FOUR)
    editor.log("c", {"kind": 1, "k": ["requests"], "v": []})
    editor.log("c", {"kind": 2, "k": ["requests"], "v": [request("newer", "Done.")]})


def copilot_document(home):
    editor = CopilotHome(home, suffix=".json")
    yield editor.chat("c", *FOUR)
    editor.chat("c", "newer", "Done.")


def kiro(home):
    current = CurrentHome(home)
    chat = current.chat("c", *FOUR)
    yield chat
    current.rewrite(chat, "newer", "Done.")


@pytest.mark.parametrize(
    "story", mostly_slow([cline_session, cline_task, gemini_log, copilot_log, copilot_document, kiro])
)
def test_a_lost_list_comes_back_before_the_newer_messages(world, story):
    steps = story(world.home)
    chat = next(steps)
    world.snapshot()
    next(steps, None)
    # Gemini's log still has the earlier turns, although the client no longer shows them.
    change, action = ("damaged", "repair") if story is gemini_log else ("shrunk", "restore")
    assert world.changes() == {chat: change}
    world.snapshot(code=None)
    state = world.state()
    assert world.restore() == {chat: action}
    assert (now(world, chat), world.lost()) == ([*FOUR, "newer", "Done."], {})
    world.undo()
    assert in_place(world.state()) == state


@pytest.mark.slow
def test_a_log_that_empties_its_list_or_blanks_a_text_by_a_later_line(world):
    client, editor = gemini.GeminiHome(world.home), CopilotHome(world.home)
    emptied, blanked = client.chat("emptied", *FOUR), client.chat("blanked", *FOUR)
    editor.chat("c", *FOUR)
    world.snapshot()
    client.log(emptied, {"$set": {"messages": []}})
    client.log(blanked, {"$patch": {"id": "id of a long reply", "content": ""}}, gemini.message("newer"))
    editor.log("c", {"kind": 1, "k": ["requests", 0, "response"], "v": []})
    editor.say("c", "newer")
    assert world.restore().keys() == {emptied, blanked, "c"}
    assert [now(world, chat)[:5] for chat in (emptied, blanked, "c")] == [FOUR, *[[*FOUR, "newer"]] * 2]


@pytest.mark.slow
def test_the_context_that_gemini_injects_may_get_shorter(world):
    client, context = gemini.GeminiHome(world.home), gemini.message("<session_context> a.py b.py")
    chat = client.chat("c", *FOUR)
    client.log(chat, context)
    world.snapshot()
    client.log(chat, {"$patch": {"id": context["id"], "content": [{"text": "<session_context> a.py"}]}})
    assert world.changes() == {}


@pytest.mark.slow
def test_a_codex_chat_and_its_fork_get_the_text_back_that_they_share(world):
    codex = CodexHome(world.home)
    chat = codex.chat("c", *FOUR)
    fork = codex.chat("fork", "five", "six", fork_of=chat)
    world.snapshot()
    replace_text(world.home, "a long reply", "")
    codex.say(chat, "newer", "Done.")
    assert world.restore().keys() == {chat, fork}
    assert (now(world, chat), now(world, fork)) == ([*FOUR, "newer", "Done."], [*FOUR, "five", "six"])
    assert world.lost() == {}


@pytest.mark.slow
def test_a_zed_text_thread_that_was_cut_and_went_on_comes_back_as_a_copy(world):
    data = world.home / ".local/share/zed"
    text_thread(data, "Cut", *FOUR, thread_id="c")
    world.snapshot()
    text_thread(data, "Cut", "one", "a lo", "three", "four", "newer", thread_id="c")
    assert world.restore() == {"c": "copy"}
    assert sorted(now(world, chat)[1] for chat in world.chats()) == ["a lo", "a long reply"]
    assert world.lost() == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "facts", "change"),
    [
        (1, {"checkpoint": {"latest": {"runCount": 1}}}, "rewound"),
        (2, {"checkpoint": {"latest": {"runCount": 2}}, "restoredCheckpointRunCount": 2}, "rewound"),
        (1, {"checkpoint": {"latest": {"runCount": 2}}}, "shrunk"),
        (1, {}, "shrunk"),
    ],
)
def test_a_cline_session_that_went_back_to_a_checkpoint_stays_so(world, kept, facts, change):
    sdk = SdkHome(world.home)
    chat = sdk.chat("c", *FOUR)
    world.snapshot()
    document, manifest = read(sdk.transcript(chat)), read(sdk.manifest(chat))
    document |= {"messages": document["messages"][:kept], "updated_at": "2026-12-01T10:00:00.000Z"}
    write(sdk.transcript(chat), document)
    write(sdk.manifest(chat), json.dumps(manifest | {"metadata": manifest["metadata"] | facts}))
    assert world.changes() == {chat: change}
    world.restore()
    assert now(world, chat) == (FOUR[:kept] if change == "rewound" else FOUR)
    if change == "rewound":
        assert world.restore("--chat", chat) == {chat: "copy"}


@pytest.mark.parametrize(
    ("text", "expected"), [("The pool", "The pool leaks."), ("Fixed.", [{"text": "Fixed."}])]
)
def test_a_cut_text_that_the_app_has_reshaped_comes_back_and_other_words_stay(text, expected):
    live, saved = {"id": "1", "content": [{"text": text}]}, {"id": "1", "content": "The pool leaks."}
    assert refill(live, saved, size_of)["content"] == expected
