"""What every app must do, in every layout. Each app's module beside this one lists its `HOMES`.

`HOMES` maps a name to a function that takes the home folder and returns an object with:

- `chat(name, *texts)`: write a chat as the app does, and return its id. The texts alternate between
  the user and the assistant, and the title is "About <name>".
- `delete(id)`: remove it as the app does.
- `listed()`: the ids that the app's own list would show.
- `plant_credentials(secret)`: write the secret wherever the app keeps logins.
- `has_turns = False`, only if its chats cannot be read as prompts and replies.

The quick tests take an app's first layout through everything. Of its others they check only that chats are
collected and credentials are not. `SLOW_HOMES` may list further layouts, which run only with the slow tests.
"""

import importlib

import pytest

from backup_tool.apps.registry import APPS
from tests.support.world import in_place, tree

SECRET = "a-planted-credential"
MODULES = {tool: importlib.import_module(f"tests.contract.{tool.replace('-', '_')}") for tool in APPS}


def layouts(quick=None):
    """Yield each layout of each app. Only its `HOMES`, or the first `quick` of them, are not marked slow."""
    for tool, module in MODULES.items():
        for name, make in (module.HOMES | getattr(module, "SLOW_HOMES", {})).items():
            marks = () if name in list(module.HOMES)[:quick] else pytest.mark.slow
            yield pytest.param((tool, make), id=f"{tool}-{name}", marks=marks)


HOMES = list(layouts(quick=1))


@pytest.fixture(params=HOMES)
def app(request, world):
    tool, make = request.param
    home = make(world.home)
    home.tool = tool
    return home


def test_a_lost_chat_comes_back_beside_newer_work(world, app):
    gone, stays = app.chat("gone", "Pourquoi ? é日本", "Because."), app.chat("stays", "one", "two")
    assert world.snapshot()["tools"][app.tool]["chats"] == 2
    app.delete(gone)
    newer = app.chat("newer", "three", "four")
    assert world.changes() == {gone: "vanished", newer: "new"}
    (lost,) = world.json("lost")["chats"]
    turns = [("user", "Pourquoi ? é日本"), ("assistant", "Because.")] * getattr(app, "has_turns", True)
    assert (lost["tool"], lost["title"], lost["prompts"]) == (app.tool, "About gone", len(turns) // 2)

    state, files = world.state(), tree(world.home)
    assert world.json("restore", "--dry-run")["actions"]
    assert tree(world.home) == files

    assert world.restore() == {gone: "restore"}
    assert app.listed() == {gone, stays, newer}
    messages = world.json("show", gone, "--snapshot", "now")["messages"]
    assert [(m["role"], m["text"]) for m in messages if m["role"] != "system"] == turns
    assert world.changes() == {newer: "new"}

    files = tree(world.home)
    assert world.json("restore", "--yes")["actions"] == []
    assert tree(world.home) == files

    world.undo()
    assert world.state() == state


def test_a_wiped_home_comes_back(world, app):
    ids = {app.chat("first", "one", "two"), app.chat("second", "three", "four")}
    world.snapshot()
    world.wipe()
    assert world.restore() == dict.fromkeys(ids, "restore")
    assert app.listed() == ids
    assert world.lost() == {}


def test_an_exact_restore_and_its_undo(world, app):
    first = app.chat("first", "one", "two")
    snapshot = world.snapshot()["id"]
    app.delete(first)
    app.chat("newer", "three", "four")
    state = world.state()
    world.restore(snapshot, "--exact")
    assert app.listed() == {first}
    world.undo()
    assert in_place(world.state()) == state


@pytest.mark.parametrize("app", list(layouts()), indirect=True)
def test_no_credential_is_collected(world, app):
    app.chat("c", "one", "two")
    app.plant_credentials(SECRET)
    assert any(SECRET.encode() in data for data in tree(world.home).values())
    assert world.snapshot()["tools"][app.tool]["chats"] == 1
    world.run("restore", "latest", "--to", world.folder / "out")
    assert [name for name, data in tree(world.folder / "out").items() if SECRET.encode() in data] == []
