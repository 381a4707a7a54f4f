"""Archives and copies, in every app and layout."""

import shutil

import pytest

from tests.contract.test_every_app import HOMES
from tests.support.archives import members

pytestmark = pytest.mark.slow


@pytest.fixture(params=HOMES)
def app(request, world):
    home = request.param[1](world.home)
    home.ids = home.chat("wanted", "one", "two"), home.chat("unrelated", "not for you", "nor this")
    return home


def start_afresh(world):
    world.wipe()
    shutil.rmtree(world.repo, ignore_errors=True)


@pytest.mark.parametrize("narrowed", [False, True])
def test_an_archive_restores(world, app, narrowed):
    chats = app.ids[:1] if narrowed else app.ids
    texts, file = {chat: world.texts(chat) for chat in chats}, world.folder / "a.tar.zst"
    world.snapshot()
    assert world.json("archive", "latest", file, *["--chat", chats[0]] * narrowed)["chats"] == len(chats)
    for name, data in members(file).items():
        for trace in ("archiving", *["About unrelated", "not for you", app.ids[1]] * narrowed):
            assert trace.encode() not in name.encode() + data, name
    start_afresh(world)
    assert world.restore(world.json("import", file)["id"]) == dict.fromkeys(chats, "restore")
    assert app.listed() == set(chats)
    assert {chat: world.texts(chat, "--snapshot", "now") for chat in chats} == texts


def test_a_copy_of_the_home_restores(world, app):
    shutil.copytree(world.home, world.folder / "old disk/Users/ada")
    start_afresh(world)
    assert world.restore(world.json("import", world.folder / "old disk")["id"]) == dict.fromkeys(
        app.ids, "restore"
    )
    assert app.listed() == set(app.ids)
