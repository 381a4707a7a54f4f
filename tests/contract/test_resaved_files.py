"""A file that an editor or a shell saved again is the same chat, unless it is no longer UTF-8."""

import codecs
import io

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.stored import StoredTree
from backup_tool.model.view import Tree
from tests.contract.test_every_app import HOMES
from tests.support.resaving import ALL_AT_ONCE, UTF_16, WAYS, resave

CASES = [
    pytest.param(*home.values, way, id=f"{home.id}-{name}", marks=mark)
    for home in HOMES
    for ways, mark in (({"all": ALL_AT_ONCE}, pytest.mark.slow), (WAYS, pytest.mark.soak))
    for name, way in ways.items()
]
IN_TEXT_FILES = [
    *("claude-code-any", "claude-code-desktop-macos", "cline-classic-linux", "cline-sdk", "roo-linux"),
    *("kilo-windows", "kiro-old-linux", "kiro-current", "kiro-cli", "antigravity-first-ide"),
    *("copilot-linux", "copilot-macos-json", "windsurf-devin"),
    *("codex-paginated", "gemini-log", "gemini-json", "zed-text-linux"),
]
"""One layout for each format that keeps its messages in JSON files."""


def seen(world):
    chats = world.chats("--snapshot", "now")
    return {
        chat_id: (chat, world.json("show", chat_id, "--snapshot", "now")["messages"])
        for chat_id, chat in chats.items()
    }


@pytest.mark.parametrize(("layout", "way"), CASES)
def test_resaved_files_give_what_the_clean_ones_do(world, layout, way):
    tool, make = layout
    app = make(world.home)
    gone, stays = app.chat("gone", "Pourquoi ? é日本 👩‍🔧", "Потому."), app.chat("stays", "one", "two")
    clean = seen(world)
    world.snapshot()
    app.delete(gone)
    resave(world.home, way)
    assert world.changes() == {gone: "vanished"}
    assert world.restore() == {gone: "restore"}

    resave(world.home, way)
    assert seen(world) == clean
    assert world.json("restore", "--yes")["actions"] == []

    assert world.snapshot()["warnings"] == []
    world.wipe()
    assert world.restore() == {gone: "restore", stays: "restore"}
    assert seen(world) == clean

    if (old := clean[stays][0]["project"]) and APPS[tool].relinker is not None:
        new = world.folder / "Données 日本 (2)"
        new.mkdir()
        world.run("relink", old, new, "--yes")
        after = seen(world)
        assert after[stays][0]["project"] == str(new)
        assert [messages for _, messages in after.values()] == [messages for _, messages in clean.values()]


@pytest.mark.parametrize("way", ["little-endian", pytest.param("big-endian", marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in IN_TEXT_FILES[::3]),
        *(
            pytest.param(name, marks=pytest.mark.soak)
            for name in IN_TEXT_FILES
            if name not in IN_TEXT_FILES[::3]
        ),
    ],
)
def test_a_chat_that_was_saved_again_as_utf_16_is_damaged_and_comes_back(world, name, way):
    _, make = next(home.values[0] for home in HOMES if home.id == name)
    chat = make(world.home).chat("c", "Pourquoi ? é日本", "Потому.")
    clean = seen(world)
    world.snapshot()
    resave(world.home, UTF_16[way])
    world.snapshot(code=None)
    assert world.lost() == {chat: "damaged"}
    assert world.restore() == {chat: "restore"}
    assert (seen(world), world.lost()) == (clean, {})


def open_as_utf_8(tree, path):
    with Tree.open(tree, path) as stream:
        data = stream.read()
    return io.BytesIO(data.decode("utf-16").encode() if data.startswith(codecs.BOM_UTF16_LE) else data)


@pytest.mark.parametrize("is_deleted", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name == "gemini-json" else pytest.mark.soak)
        for name in IN_TEXT_FILES
    ],
)
def test_a_chat_that_is_stored_only_as_utf_16_reads_and_comes_back(world, monkeypatch, name, is_deleted):
    _, make = next(home.values[0] for home in HOMES if home.id == name)
    chat = make(world.home).chat("c", "Pourquoi ? é日本", "Потому.")
    clean, texts = seen(world), world.texts(chat)
    resave(world.home, UTF_16["little-endian"])
    with monkeypatch.context() as version_0_1:  # its readers took such a file for a sound one
        version_0_1.setattr(StoredTree, "open", open_as_utf_8)
        snapshot = world.snapshot()["id"]
    if is_deleted:
        world.wipe()
    assert world.texts(chat, "--snapshot", snapshot) == texts
    assert world.lost().keys() == {chat}
    assert world.restore().keys() == {chat}
    assert (seen(world)[chat][1], world.lost()) == (clean[chat][1], {})
