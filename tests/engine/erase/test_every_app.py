"""An erased secret, chat or project is in no byte that chatbak keeps, and all else still restores."""

import pytest

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, erase, holders, secret_id
from tests.support.layouts import LAYOUTS
from tests.support.secrets import GITHUB
from tests.support.world import tree


@pytest.fixture(params=LAYOUTS)
def app(request, world):
    return request.param[1](world.home)


def leave_copies_everywhere(world, app, drive, chat):
    """Put a chat in several snapshots, an undo journal, the search index and a destination."""
    world.snapshot()
    app.delete(chat)
    newer = app.chat("newer", "five", "six")
    world.snapshot()
    world.restore()
    world.snapshot()
    world.run("search", "Deploy", code=None)
    world.run("push", drive, "--no-encrypt")
    return newer


def assert_restores(world, app, texts):
    world.run("verify", "--deep")
    world.wipe()
    assert world.restore() == dict.fromkeys(texts, "restore")
    assert app.listed() == set(texts)
    assert {chat: world.texts(chat, "--snapshot", "now") for chat in texts} == texts


def test_a_secret_a_chat_and_a_project(world, app, drive):
    leaky, private = app.chat("leaky", WITH_KEY, f"Used {GITHUB}."), app.chat("private", *PRIVATE)
    newer = leave_copies_everywhere(world, app, drive, private)
    texts = {chat: [text.replace(GITHUB, "*~" * 20) for text in world.texts(chat)] for chat in (leaky, newer)}
    files = tree(world.home)

    if holders(world, GITHUB):  # an app that encrypts its chats shows no secret
        result = erase(world, "--secret", secret_id(world))
        assert (result["snapshots"], bool(result["still_on_disk"])) == (3, True)
        world.run("push")
        assert holders(world, GITHUB) == []
        assert world.lost() == {}
        assert leaky not in world.changes()
        assert world.json("restore", "latest", "--chat", leaky, "--yes")["actions"] == []

    assert holders(world, "Initech", "About private")
    assert erase(world, private)["still_on_disk"]
    world.run("push")
    assert holders(world, "Initech", "About private") == []
    assert {name: data for name, data in tree(world.home).items() if name in files} == files
    assert_restores(world, app, texts)

    if project := world.chats()[leaky]["project"]:
        assert len(erase(world, "--project", project)["chats"]) == 2
        world.run("push")
        assert holders(world, "Deploy it", "About leaky", "About newer") == []
        world.run("verify", "--deep")
        assert {snapshot["chats"] for snapshot in world.json("snapshots")["snapshots"]} == {0}
