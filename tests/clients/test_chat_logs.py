"""GitHub Copilot CLI, Pi and Qwen Code have subagents, processes and prompt histories of their own."""

import shutil

import pytest

from tests.clients.sandbox import Sandbox
from tests.support.archives import holders
from tests.support.client_project import places_with
from tests.support.world import tree

pytestmark = pytest.mark.clients
TOOLS = {"CopilotCli": "copilot-cli", "Pi": "pi", "Qwen": "qwen"}


@pytest.fixture
def project(world):
    return world.home / "code/Café 日本"


@pytest.fixture(params=TOOLS)
def client(request, world, project):
    return Sandbox(request.param, world.home, project)


def test_a_subagent_comes_back_with_its_chat_and_an_open_client_is_seen(world, client, project):
    chat = client.say("Survey it [agent]")
    of_the_chat = {name: data for name, data in tree(world.home).items() if chat in name}
    world.snapshot()
    world.wipe()
    project.mkdir(parents=True)
    assert world.restore() == {chat: "restore"}
    assert tree(world.home) == {
        name: data for name, data in of_the_chat.items() if not name.endswith((".lock", "tracking.json"))
    }
    tools = client.while_open(chat, str(world.repo), "snapshot")["tools"]
    assert tools[TOOLS[client.client]]["state"] == "live"


@pytest.mark.parametrize("client", ["CopilotCli", "Qwen"], indirect=True)
def test_no_history_or_index_gives_away_a_withheld_chat(world, client, project):
    other = Sandbox(client.client, world.home, world.folder / "other").say("Another matter")
    client.type_chat("The purple teapot is secret")
    world.snapshot()
    (chat,) = world.chats().keys() - {other}
    assert [name for name, data in tree(world.home).items() if b"teapot" in data and chat not in name]

    world.run("archive", "latest", world.folder / "one.tar.zst", "--chat", other)
    assert holders(world.folder / "one.tar.zst", "teapot") == []
    assert places_with(world, "teapot")
    world.run("erase", chat, "--yes")
    assert places_with(world, "teapot") == []

    shutil.rmtree(world.repo)
    world.run("ignore", project)
    world.snapshot()
    assert (world.chats().keys(), places_with(world, "teapot")) == ({other}, [])
