"""In every app, a message that is blanked or cut while its id stays is a loss, and comes back."""

import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.model.message import Tally
from backup_tool.model.outline import Outline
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
QUICK = ["codex-paginated"]
ONE_OF_EACH_FORMAT = [
    *("cursor-linux", "cursor-cli-any", "claude-code-any", "cline-classic-linux", "cline-sdk", "zed-linux"),
    *("kiro-current", "kiro-old-linux", "antigravity-ide", "copilot-linux", "gemini-log", "opencode-any"),
    "windsurf-devin",
]


def layouts(*, quick=(), slow=(), without=()):
    """The homes with readable text. Those that are not named are for the soak tests."""
    marks = dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys(quick, ())
    return [
        pytest.param(*home.values, id=home.id, marks=marks.get(home.id, pytest.mark.soak))
        for home in HOMES
        if not home.id.startswith(("windsurf-cascade", "files-", *without))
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


# The offsets in a Zed text thread would have to follow the text, so it has a test of its own.
@pytest.mark.parametrize(
    "app", layouts(quick=QUICK, slow=ONE_OF_EACH_FORMAT, without=["zed-text"]), indirect=True
)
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
@pytest.mark.parametrize("app", layouts(without=["zed-text"]), indirect=True)
def test_each_way_to_lose_text(world, app, harm, position):
    chat, text = app.chat("c", *TEXTS), TEXTS[position]
    world.snapshot()
    shorten(world, app, text, REMAINDERS[harm](text))
    assert world.lost() == {chat: "shrunk"}
    assert world.restore().keys() == {chat}
    assert (turns(world, chat), world.lost(), app.listed()) == (TEXTS, {}, {chat})


@pytest.mark.parametrize(
    "app",
    # A blob of Cursor's command line is named by its hash, so other words in it are damage.
    layouts(
        quick=["cursor-linux"], slow=["claude-code-any", "opencode-any"], without=["zed-text", "cursor-cli"]
    ),
    indirect=True,
)
def test_other_words_in_a_messages_place_stay_unless_the_user_overwrites_them(world, app):
    chat = app.chat("c", *TEXTS)
    world.snapshot()
    shorten(world, app, TEXTS[2], "What is up?")
    action = world.restore(code=None)[chat]
    assert turns(world, chat)[2].strip() == "What is up?"
    if action != "copy":
        assert action == "conflict"
        world.restore("--chat", chat, "--overwrite")
        assert turns(world, chat) == TEXTS
    assert world.lost() == {}


@pytest.fixture
def take_old_snapshot(world, monkeypatch):
    """Takes a snapshot as 0.1.0 did, whose outlines have only ids."""

    def take():
        with monkeypatch.context() as patch:
            patch.setattr(Outline, "pack_sizes", lambda _: b"")
            for app in APPS.values():
                patch.setitem(vars(app), "reader_version", 1)
            world.snapshot(code=None)

    return take


@pytest.mark.parametrize("app", layouts(quick=QUICK), indirect=True)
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


@pytest.mark.parametrize("app", layouts(quick=QUICK), indirect=True)
def test_an_upgrade_reads_no_old_chat_that_is_unchanged(
    world, app, take_old_snapshot, files_have_settled, monkeypatch
):
    app.chat("c", *TEXTS)
    take_old_snapshot()
    read = []
    monkeypatch.setattr(APPS[app.tool].reader, "tally", lambda *args: read.append(args) or Tally())
    assert (losses_in_a_snapshot(world), world.changes("latest~1", "latest"), world.lost()) == ([], {}, {})
    assert read == []
