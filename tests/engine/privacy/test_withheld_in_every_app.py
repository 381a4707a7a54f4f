"""In every app and layout: what is ignored or erased is never stored, and no restore removes it."""

import pytest

from backup_tool.library.cache import remove_caches
from tests.contract.test_every_app import HOMES
from tests.support.archives import holders
from tests.support.client_project import CLIENT, places_with, record_erasure, second_home
from tests.support.layouts import LAYOUTS
from tests.support.secrets import GITHUB, OPENING
from tests.support.world import in_place

PROMPT, REPLY, TITLE = "a confidential question", "a confidential answer", "About hush"
CANARIES = ("confidential", TITLE)
EVERY_LAYOUT_IN_SOAK = [pytest.param(*home.values, id=home.id, marks=pytest.mark.soak) for home in HOMES]


def home_of(world, layout):
    tool, make = layout
    app = make(world.home)
    app.tool = tool
    return app


def withhold(world, app, chat):
    """Ignore the chat's project. Where the app records none, that is said, and the chat is erased instead."""
    result = world.json("ignore", CLIENT)
    if not result["projects"][0]["chats"]:
        assert app.tool == "files" or any(chat in limit for limit in result["limits"])
        record_erasure(world, [(app.tool, chat)])


def words_on_disk(world):
    return repr(in_place(world.state())).count("confidential")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_ignored_project_is_never_stored_and_never_removed(world, layout):
    app = home_of(world, layout)
    client = second_home(app, world.home)
    gone, stays = app.chat("gone", "one", "two"), app.chat("stays", "three", "four")
    hushed = client.chat("hush", PROMPT, REPLY)
    withhold(world, app, hushed)
    first = world.snapshot()
    assert first["tools"][app.tool]["chats"] == 2
    words = words_on_disk(world)

    app.delete(gone)
    assert world.lost() == {gone: "vanished"}
    assert world.restore() == {gone: "restore"}
    assert {gone, stays, hushed} <= app.listed() | client.listed()
    world.undo()
    newer = app.chat("newer", "five", "six")
    world.restore(first["id"], "--exact", code=None)
    assert {gone, stays, hushed} <= app.listed() | client.listed()
    assert words_on_disk(world) == words

    assert {gone, stays} <= set(world.chats()) <= {gone, stays, newer}
    assert hushed not in world.run("search", "confidential", "--json", code=None).out
    world.run("push", world.folder / "destination", "--no-encrypt")
    world.run("archive", "latest", archive := world.folder / "all.tar.zst")
    assert holders(archive, "confidential") == []
    assert places_with(world, *(CANARIES if app.tool != "files" else CANARIES[:1])) == []


@pytest.mark.parametrize("layout", EVERY_LAYOUT_IN_SOAK)
def test_an_older_snapshot_shows_and_gives_out_nothing_of_it(world, layout):
    app = home_of(world, layout)
    client = second_home(app, world.home)
    stays, hushed = app.chat("stays", "one", "two"), client.chat("hush", PROMPT, REPLY)
    old = world.snapshot()["id"]
    withhold(world, app, hushed)
    assert world.snapshot()["changes"] == []
    assert set(world.chats()) == set(world.chats("--snapshot", old)) == {stays}
    assert world.lost() == {}
    world.run("archive", old, archive := world.folder / "all.tar.zst")
    assert holders(archive, "confidential") == holders(archive, TITLE) == []
    world.run("restore", "latest", "--to", folder := world.folder / "unpacked", "--yes")
    assert not any(b"confidential" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    words = words_on_disk(world)
    app.chat("newer", "three", "four")
    assert world.json("restore", old, "--exact", "--yes", code=None)["applied"]
    assert words_on_disk(world) == words
    assert hushed in client.listed()


@pytest.mark.parametrize("layout", EVERY_LAYOUT_IN_SOAK)
def test_an_erased_chat_goes_and_its_neighbour_keeps_every_word(world, layout):
    app = home_of(world, layout)
    hushed, stays = app.chat("hush", PROMPT, REPLY), app.chat("stays", "one", "two")
    texts = world.texts(stays)
    record_erasure(world, [(app.tool, hushed)])
    remove_caches(world.api()._context)
    first = world.snapshot()["id"]
    assert places_with(world, "confidential") == []
    app.delete(stays)
    world.restore(first, "--exact")
    assert app.listed() == {hushed, stays}
    world.wipe()
    assert world.restore() == {stays: "restore"}
    assert world.texts(stays) == texts


@pytest.mark.parametrize("layout", EVERY_LAYOUT_IN_SOAK)
def test_an_erased_secret_is_masked_and_its_original_stays(world, layout):
    app = home_of(world, layout)
    record_erasure(world, secrets={"key": GITHUB.encode()})
    chat, gone = app.chat("leaky", f"{OPENING}Use {GITHUB} here", "Done."), app.chat("gone", "one", "two")
    first = world.snapshot()["id"]
    assert world.lost() == {}
    state, count = world.state(), repr(world.state()).count(GITHUB)
    assert set(world.restore(first, "--chat", chat).values()) <= {"unchanged"}
    assert world.state() == state
    app.delete(gone)
    world.restore(first, "--exact")
    assert repr(in_place(world.state())).count(GITHUB) == count
    assert app.listed() == {chat, gone}
    world.run("search", "here", code=None)
    assert places_with(world, GITHUB) == []
