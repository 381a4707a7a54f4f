"""A chat that went on differently comes back beside the current one, in the apps that are not plain logs."""

from functools import partial

import pytest

from tests.support.antigravity import AntigravityHome
from tests.support.cline import ClassicHome, SdkHome
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.copilot import CopilotHome
from tests.support.cursor import SYSTEM_PROMPT, CursorCliHome, CursorHome
from tests.support.gemini import GeminiHome
from tests.support.kiro import CliDatabaseHome, CliHome, CurrentHome, OldHome
from tests.support.opencode import Kilo7Home, OpenCode2Home, OpenCodeHome
from tests.support.world import in_place, sql
from tests.support.zed import ZedHome

SAVED = ["one", "two", "this way", "Done."]
CURRENT = ["one", "two", "not so", "Done."]
INJECTED = ("<session_context>", "<user_info>", SYSTEM_PROMPT["content"])


def write_again(home, _chat):
    home.chat("c", *CURRENT)


def rewrite(home, chat, **options):
    home.rewrite(chat, *CURRENT, **options)


def go_on_in_other_rows(home, chat):
    table = "session_message" if isinstance(home, OpenCode2Home) else "message"
    sql(home.database, f"PRAGMA foreign_keys = ON; DELETE FROM {table} WHERE rowid > 2")
    home.say(chat, *CURRENT[2:])


def go_on_in_other_bubbles(home, chat):
    for bubble, _ in home.chats[chat]["messages"][2:]:
        home.remove(f"bubbleId:{chat}:{bubble}")
    home.clock += 5000
    home.say(chat, *CURRENT[2:], after=2)


HOMES = {
    "gemini": (GeminiHome, write_again),
    "gemini-json": (partial(GeminiHome, suffix=".json"), write_again),
    "opencode": (OpenCodeHome, go_on_in_other_rows),
    "opencode-2": (OpenCode2Home, go_on_in_other_rows),
    "kilo-7": (Kilo7Home, go_on_in_other_rows),
    "cline-sessions": (SdkHome, rewrite),
    "cline-tasks": (ClassicHome, partial(rewrite, gap=7)),
    "roo": (RooHome, lambda home, _chat: home.chat("c", *CURRENT, gap=7)),
    "kilo-5": (KiloHome, lambda home, _chat: home.chat("c", *CURRENT, gap=7)),
    "copilot": (CopilotHome, write_again),
    "copilot-json": (partial(CopilotHome, suffix=".json"), write_again),
    **{f"cursor-{era}": (partial(CursorHome, era=era), go_on_in_other_bubbles) for era in "DCB"},
    "cursor-cli": (CursorCliHome, write_again),
    "zed": (ZedHome, write_again),
    "kiro": (CurrentHome, rewrite),
    "kiro-old": (OldHome, partial(rewrite, gap=7)),
    "kiro-cli": (CliHome, rewrite),
    "kiro-cli-database": (CliDatabaseHome, rewrite),
    **{
        f"antigravity-{product}": (partial(AntigravityHome, product=product), write_again)
        for product in ("desktop", "ide", "cli", "acp")
    },
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "cline-tasks" else pytest.mark.slow) for name in HOMES]
)
def test_a_diverged_chat_comes_back_as_a_copy(world, name):
    make, go_another_way = HOMES[name]
    home = make(world.home)
    chat = home.chat("c", *SAVED)
    snapshot = world.snapshot()["id"]
    go_another_way(home, chat)
    before = world.state()

    assert world.restore() == {chat: "copy"}
    (copy,) = home.listed() - {chat}
    texts = [world.texts(each, "--snapshot", "now") for each in (chat, copy)]
    assert [[text for text in each if not text.startswith(INJECTED)] for each in texts] == [CURRENT, SAVED]
    chats = world.chats()
    assert (chats[copy]["listed"], chats[copy]["project"]) == (True, chats[chat]["project"])
    assert chats[copy]["title"] == ("one" if name == "kiro-cli-database" else "About c (restored copy)")
    assert world.lost() == {}
    assert world.restore(snapshot, "--chat", chat) == {chat: "unchanged"}

    world.undo()
    assert in_place(world.state()) == before


@pytest.mark.slow
def test_a_copy_of_a_subtask_claims_no_parent(world):
    roo = RooHome(world.home)
    parent = roo.chat("parent")
    child = roo.chat("c", *SAVED, parentTaskId=parent, mode="code")
    world.snapshot()
    roo.chat("c", *CURRENT, parentTaskId=parent, gap=7)
    assert world.restore() == {child: "copy"}
    (copy,) = roo.listed() - {parent, child}
    assert (roo.entries()[copy]["mode"], "parentTaskId" in roo.entries()[copy]) == ("code", False)


@pytest.mark.slow
def test_a_copy_that_was_continued_is_never_replaced(world):
    code = CopilotHome(world.home)
    code.chat("c", *SAVED)
    snapshot = world.snapshot()["id"]
    code.chat("c", *CURRENT)
    world.restore()
    (copy,) = code.listed() - {"c"}
    code.say(copy, "an edit", i=1)
    assert world.restore(snapshot, "--chat", "c", code=3) == {"c": "conflict"}
    assert world.texts(copy)[2] == "an edit"


@pytest.mark.slow
def test_a_copy_of_rows_that_has_lost_some_is_not_called_restored(world):
    home = OpenCodeHome(world.home)
    chat = home.chat("c", *SAVED)
    snapshot = world.snapshot()["id"]
    go_on_in_other_rows(home, chat)
    world.restore()
    (copy,) = home.listed() - {chat}
    sql(home.database, "DELETE FROM part WHERE session_id = ? AND data LIKE '%this way%'", copy)
    assert world.restore(snapshot, "--chat", chat, code=3) == {chat: "conflict"}
