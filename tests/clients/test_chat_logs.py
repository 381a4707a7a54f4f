"""GitHub Copilot CLI, Pi and Qwen Code list and resume what chatbak puts back."""

import shutil
import subprocess

import pytest

from tests.clients.sandbox import Sandbox
from tests.clients.test_moves import move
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


def log_of(world, chat):
    logs = (world.home / name for name in tree(world.home) if name.endswith(".jsonl"))
    (path,) = (path for path in logs if chat in (path.stem.rpartition("_")[2], path.parent.name))
    return path


def test_a_deleted_chat_comes_back_beside_a_newer_one(world, client, project):
    chat = client.say("Check the build [shell]")
    assert world.snapshot()["warnings"] == []
    assert world.json("status")["gaps"] == []
    found, messages = world.chats()[chat], world.json("show", chat)["messages"]
    assert (found["title"], found["project"]) == ("Check the build [shell]", str(project))
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert "hello from the tool" in messages[2]["tools"][0]["output"]

    log = log_of(world, chat)
    log.unlink()
    shutil.rmtree(log.parent.with_name(chat), ignore_errors=True)
    client.say("Something newer")
    assert world.restore() == {chat: "restore"}
    client.find_in_list("Check the build", "Something newer")
    assert client.resume(chat) == ["Check the build [shell]"]
    assert world.lost() == {}


def test_a_wiped_home_comes_back(world, client, project):
    chat = client.say("Survey it [agent]")
    of_the_chat = {name: data for name, data in tree(world.home).items() if chat in name}
    world.snapshot()
    world.wipe()
    project.mkdir(parents=True)
    assert world.restore() == {chat: "restore"}
    assert tree(world.home) == {
        name: data for name, data in of_the_chat.items() if not name.endswith((".lock", "tracking.json"))
    }
    client.find_in_list("Survey it")
    assert client.resume(chat) == ["Survey it [agent]"]
    tools = client.while_open(chat, str(world.repo), "snapshot")["tools"]
    assert tools[TOOLS[client.client]]["state"] == "live"


@pytest.mark.parametrize("how", ["longer", pytest.param("another home", marks=pytest.mark.soak)])
def test_a_chat_follows_its_project(world, client, project, how):
    subprocess.run(["git", "init", "--quiet", project], check=True)
    chat = client.say("Before the move")
    client = move(world, project, client.client, how)
    client.find_in_list("Before the move")
    assert client.resume(chat) == ["Before the move"]
    # Had the client gone back to the old folder, the new records would name it.
    logs = [data for name, data in tree(client.home).items() if chat in name and name.endswith(".jsonl")]
    assert [str(project).encode() + b'"' in data for data in logs] == [False]


def test_a_diverged_chat_comes_back_as_a_copy(world, client):
    chat = client.say("one")
    start = log_of(world, chat).read_bytes()
    client.say("two", chat)
    world.snapshot()
    log_of(world, chat).write_bytes(start)
    client.say("three", chat)
    assert world.restore() == {chat: "copy"}
    (copy,) = world.chats("--snapshot", "now").keys() - {chat}
    client.find_in_list("one (restored copy)")
    assert (client.resume(copy), client.resume(chat)) == (["one", "two"], ["one", "three"])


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
