"""In every app, a message that is blanked or cut while its id stays is a loss, and comes back."""

import shutil

import pytest

from backup_tool.apps.chat import Outline, Tally
from backup_tool.apps.registry import APPS
from tests.contract.test_every_app import HOMES
from tests.support.lost_text import replace_text
from tests.support.world import in_place

TEXTS = [
    "First prompt",
    "The cache is keyed by path.",
    "Why does the pool leak?",
    "It is never closed at all.",
]
REMAINDERS = {"blanked": lambda text: "", "cut": lambda text: text[:9], "marked": lambda text: text[:9] + "…"}
QUICK = ("cursor-linux", "codex-paginated")


def layouts(*, quick=(), others=pytest.mark.soak):
    return [
        pytest.param(*home.values, id=home.id, marks=() if home.id in quick else others)
        for home in HOMES
        if home.id != "windsurf-cascade" and not home.id.startswith("files-")  # they have no readable text
    ]


def one_of_each_format():
    """The layouts that differ only in their folders are left to the soak tests."""
    elsewhere = ("macos", "windows", "flatpak", "server", "era-")
    return [
        pytest.param(
            *home.values,
            id=home.id,
            marks=pytest.mark.soak if any(word in home.id for word in elsewhere) else pytest.mark.slow,
        )
        if home.marks
        else home
        for home in layouts(quick=QUICK)
        if not home.id.startswith("zed-text")  # its offsets would have to follow; see its own tests
    ]


@pytest.fixture
def app(request, world):
    tool, make = request.param
    home = make(world.home)
    home.tool = tool
    return home


def shorten(world, app, text, remainder):
    start = (
        2 if app.tool == "windsurf" else 0
    )  # its home writes the first two letters as a chunk of their own
    assert replace_text(world.home, text[start:], remainder[start:])


def losses_in_a_snapshot(world):
    return [change["id"] for change in world.snapshot(code=None)["changes"] if change["loss"]]


def turns(world, chat):
    messages = world.json("show", chat, "--snapshot", "now")["messages"]
    return [message["text"] for message in messages if message["role"] != "system"]


@pytest.mark.parametrize("app", one_of_each_format(), indirect=True)
def test_lost_text_comes_back_and_a_reply_that_grew_stays(world, app):
    chat = app.chat("c", *TEXTS)
    whole = shutil.copytree(world.home, world.folder / "whole")
    shorten(world, app, TEXTS[3], "It is never")
    world.snapshot()
    shutil.copytree(whole, world.home, dirs_exist_ok=True)
    assert world.lost() == {}

    shorten(world, app, TEXTS[1], "")
    shorten(world, app, TEXTS[2], "Why does")
    assert world.changes() == {chat: "shrunk"}
    assert losses_in_a_snapshot(world) == [chat]
    state = world.state()
    assert world.restore().keys() == {chat}
    assert (turns(world, chat), world.lost()) == (TEXTS, {})
    world.undo()
    assert in_place(world.state()) == state


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize("harm", REMAINDERS)
@pytest.mark.parametrize("app", layouts(), indirect=True)
def test_each_way_to_lose_text(world, app, harm, position):
    chat, text = app.chat("c", *TEXTS), TEXTS[position]
    world.snapshot()
    shorten(world, app, text, REMAINDERS[harm](text))
    assert world.lost() == {chat: "shrunk"}
    assert world.restore().keys() == {chat}
    assert (turns(world, chat), world.lost(), app.listed()) == (TEXTS, {}, {chat})


@pytest.fixture
def take_old_snapshot(world, monkeypatch):
    """Takes a snapshot as 0.1.0 did, whose outlines have only ids."""

    def take():
        with monkeypatch.context() as patch:
            patch.setattr(Outline, "pack_sizes", lambda _: b"")
            for app in APPS.values():
                patch.setattr(type(app), "reader_version", 1)
            world.snapshot(code=None)

    return take


@pytest.mark.parametrize("app", layouts(quick=QUICK[:1]), indirect=True)
def test_text_that_was_lost_before_an_upgrade_comes_back(world, app, take_old_snapshot):
    before, after, _ = (app.chat(name, name, f"The reply to {name}.") for name in ("early", "late", "sound"))
    take_old_snapshot()
    shorten(world, app, "The reply to early.", "The r")
    take_old_snapshot()
    assert world.changes() == {}
    shorten(world, app, "The reply to late.", "")
    assert world.changes() == {after: "shrunk"}
    assert losses_in_a_snapshot(world) == [after]
    assert world.lost() == {before: "shrunk", after: "shrunk"}
    assert world.restore().keys() == {before, after}
    assert [turns(world, chat)[1] for chat in (before, after)] == [
        "The reply to early.",
        "The reply to late.",
    ]
    assert world.lost() == {}


@pytest.mark.parametrize("app", layouts(quick=QUICK[:1]), indirect=True)
def test_an_upgrade_reads_no_old_chat_that_is_unchanged(world, app, take_old_snapshot, monkeypatch):
    app.chat("c", *TEXTS)
    take_old_snapshot()
    read = []
    monkeypatch.setattr(type(APPS[app.tool]), "tally", lambda *args: read.append(args) or Tally())
    assert (losses_in_a_snapshot(world), world.changes("latest~1", "latest"), world.lost()) == ([], {}, {})
    assert read == []
