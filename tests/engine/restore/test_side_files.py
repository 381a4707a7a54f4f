"""A file that goes with a chat is deleted, and later snapshots lack it too."""

import shutil

import pytest

from backup_tool.apps.registry import APPS
from tests.contract.test_every_app import HOMES
from tests.support.antigravity import AntigravityHome
from tests.support.claude_code import ClaudeHome
from tests.support.cline import ClassicHome
from tests.support.gemini import GeminiHome
from tests.support.world import mostly_slow, write


def tool_result(home):
    claude = ClaudeHome(home)
    return claude.chat("c"), claude.root / "projects/-p-api/c/tool-results/r.txt"


def antigravity_plan(home):
    app = AntigravityHome(home)
    chat = app.chat("c", "one", "two")
    return chat, app.root / f"brain/{chat}/implementation_plan.md"


def cline_context(home):
    app = ClassicHome(home)
    chat = app.chat("c", "one", "two")
    return chat, app.transcript(chat).with_name("context_history.json")


def gemini_output(home):
    app = GeminiHome(home)
    chat = app.chat("c", "one", "two")
    return chat, next(home.glob(".gemini/tmp/*")) / f"tool-outputs/session-{chat}/out.txt"


@pytest.mark.parametrize("make", mostly_slow([tool_result, antigravity_plan, cline_context, gemini_output]))
@pytest.mark.parametrize("by", ["--chat", pytest.param("--project", marks=pytest.mark.soak)])
def test_a_restore_that_asks_for_the_chat_reaches_back(world, make, by):
    chat, path = make(world.home)
    for version in ("[1]", "[2]"):
        write(path, version)
        world.snapshot()
    whole = world.state()
    path.unlink()
    world.snapshot()
    without, asked = world.state(), (by, chat if by == "--chat" else world.chats()[chat]["project"])
    assert world.restore() == {}
    assert world.restore(*asked) == {chat: "repair"}
    assert world.state() == whole
    assert world.json("restore", "--yes", *asked)["actions"] == []
    world.undo()
    assert world.state() == without


@pytest.mark.soak
def test_files_that_went_one_by_one_return_with_a_lost_chat_and_no_other_does(world, claude):
    folder = claude.paths[claude.chat("c", slug="a-plan")].parent
    claude.chat("other")
    paths = [write(folder / name, name) for name in ("c/tool-results/a", "other/tool-results/b")]
    paths.append(write(claude.root / "plans/a-plan.md", "a plan"))
    for path in paths:
        world.snapshot()
        path.unlink()
    world.snapshot()
    claude.delete("c")
    assert world.restore("--chat", "c") == {"c": "restore"}
    assert [path.exists() for path in paths] == [True, False, True]


def test_memory_returns_as_it_last_was(world, claude):
    memory = claude.paths[claude.chat("c")].parent / "memory"
    notes = [write(memory / name, name) for name in ("kept.md", "wrong.md")]
    world.snapshot()
    notes[1].unlink()
    world.snapshot()
    shutil.rmtree(memory)
    world.snapshot()
    for expected in ({"c": "repair"}, {}):
        assert world.restore("--project", "api") == expected
        assert [note.exists() for note in notes] == [True, False]


def test_a_dismissed_loss_stays_dismissed_when_a_side_file_returns(world, claude):
    path = claude.paths[claude.chat("c", "one", "two")]
    shorter = path.read_bytes()
    claude.say("c", "regretted")
    result = write(path.with_suffix("") / "tool-results/r.txt", "output")
    world.snapshot()
    write(path, shorter)
    world.run("dismiss", "c")
    result.unlink()
    assert world.restore("--project", "api") == {"c": "repair"}
    assert (result.exists(), world.texts("c"), world.lost()) == (True, ["one", "two"], {})


@pytest.mark.soak
def test_a_dismissed_subagent_is_no_side_file(world, claude):
    claude.subagent(claude.chat("c"), "agent-1")
    world.snapshot()
    shutil.rmtree(claude.paths["agent-1"].parent)
    world.snapshot()
    world.run("dismiss", "agent-1")
    world.restore("--project", "api")
    assert not claude.paths["agent-1"].exists()


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(*home.values, id=home.id, marks=() if home.id == "kiro-old-linux" else pytest.mark.soak)
        for home in HOMES
    ],
)
def test_files_that_only_moved_are_not_brought_back(world, layout):
    tool, make = layout
    chat = make(world.home).chat("c", "one", "two")
    world.snapshot()
    if (old := world.chats()[chat]["project"]) and APPS[tool].relinker is not None:
        (world.folder / "new").mkdir()
        world.run("relink", old, world.folder / "new", "--yes")
    world.snapshot()
    assert world.json("restore", "--yes", "--chat", chat)["actions"] == []
