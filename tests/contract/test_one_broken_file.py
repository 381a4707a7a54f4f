"""Breaks each file of a chat in turn, for the apps that spread one over several files and lists."""

from functools import partial

import pytest

from tests.support import kiro
from tests.support.antigravity import AntigravityHome
from tests.support.cline import ClassicHome, SdkHome
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.copilot import CopilotHome
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCodeHome
from tests.support.windsurf import DevinHome
from tests.support.world import tree, write

SAVED, LATER = ("one", "two", "three", "four"), ("five", "six")
HOMES = {
    "cline-classic": ClassicHome,
    "cline-sdk": SdkHome,
    "roo": RooHome,
    "kilo": KiloHome,
    "kiro-current": kiro.CurrentHome,
    "kiro-old": kiro.OldHome,
    "kiro-cli": kiro.CliHome,
    "kiro-database": kiro.CliDatabaseHome,
    "antigravity-ide": partial(AntigravityHome, product="first-ide"),
    "antigravity-desktop": AntigravityHome,
    "copilot-log": CopilotHome,
    "copilot-json": partial(CopilotHome, suffix=".json"),
    "gemini-log": GeminiHome,
    "gemini-json": partial(GeminiHome, suffix=".json"),
    "opencode": OpenCodeHome,
    "devin": DevinHome,
}
HARMS = {
    "deleted": None,
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) * 3 // 5],
    "holed": lambda data: data[: len(data) // 2] + bytes(16) + data[len(data) // 2 + 16 :],
}


def go_on(home, chat):
    if isinstance(home, OpenCodeHome):
        home.say(chat, *LATER)
    elif hasattr(home, "rewrite"):
        home.rewrite(chat, *SAVED, *LATER)
    else:
        home.chat("c", *SAVED, *LATER)


def readable(world):
    """(chat, text) of all that is on disk."""
    chats = world.json("chats", "--snapshot", "now", code=None)["chats"]
    shown = (world.json("show", chat["id"], "--snapshot", "now", code=None) for chat in chats)
    texts = {(each["chat"]["id"], m["text"]) for each in shown for m in each.get("messages", ())}
    return {pair for pair in texts if pair[1] in (*SAVED, *LATER)}


@pytest.mark.soak
@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", HOMES)
def test_a_restore_loses_nothing_and_tells_what_it_cannot_mend(world, name, harm, goes_on):
    home = HOMES[name](world.home)
    chat = home.chat("c", *SAVED)
    world.snapshot()
    if goes_on:
        go_on(home, chat)
    files = tree(world.home)
    for path, data in files.items():
        world.wipe()
        for other, content in files.items():
            if other != path or HARMS[harm]:
                write(world.home / other, HARMS[harm](data) if other == path else content)
        before, broken = readable(world), tree(world.home)
        result = world.json("restore", "--yes", code=None)
        after, is_settled = readable(world), not world.json("lost", code=None)["chats"]
        assert "error" not in result, path
        is_only_for_the_model = any("has later messages" in note for note in result["notes"])
        assert {text for _, text in before} <= {text for _, text in after} or is_only_for_the_model, path
        is_copied = goes_on and any(each["action"] == "copy" for each in result["chats"])
        holders = {holder for holder, _ in after} if is_copied else {chat}
        assert not is_settled or any(all((c, text) in after for text in SAVED) for c in holders), path
        for name, content in tree(world.home).items():
            if ".damaged-" in name:
                assert content == broken[name.partition(".damaged-")[0]], name
        assert is_settled or (goes_on and result["chats"][0]["action"] == "conflict"), path
        assert world.json("restore", "--yes", code=None)["actions"] == [], path
        if result["actions"] and not data.startswith(b"SQLite"):
            world.undo()
            assert tree(world.home).get(path) == broken.get(path), path
