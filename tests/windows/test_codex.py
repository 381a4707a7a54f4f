"""Codex's Windows build judges a restore and a relink. Its picker must list the chat, and go on with it."""

import os
import shutil
import threading
import uuid

import pytest

from tests.clients.client import PORT
from tests.clients.codex import Codex
from tests.clients.mock_model import MockServer
from tests.support.world import sql, write

pytestmark = [
    pytest.mark.clients,
    pytest.mark.skipif("WINDOWS_CODEX" not in os.environ, reason="tests/windows/test_wine.py runs it"),
]


@pytest.fixture
def codex_in(world):
    """Returns Codex at work in a project of a home."""

    def at_work(home, project):
        project.mkdir(parents=True, exist_ok=True)
        write(
            home / ".codex/installation_id", str(uuid.uuid4())
        )  # to make one, it needs a lock that Wine lacks
        codex = Codex(str(home), str(project), str(world.folder), model)
        codex.program = (os.environ["WINDOWS_CODEX"], *codex.program[1:])
        codex.where["env"] |= {"CODEX_HOME": str(home / ".codex"), "SYSTEMROOT": os.environ["SYSTEMROOT"]}
        return codex

    with MockServer(PORT) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        yield at_work
        model.shutdown()


def assert_listed_and_whole(codex, chat):
    listed, turns = codex.visit(("shows", [chat]), ("carry_on", chat, "And then?"))
    assert listed == [chat]
    assert [turn.text for turn in turns if turn.role == "user"][:2] == ["première", "two"]


@pytest.mark.parametrize("event", ["deleted", "never indexed", "project moved", "another home"])
def test_a_chat_is_listed_in_its_project_and_goes_on(world, codex_in, event):
    home, project = world.home, world.home / "code/Café 日本"
    codex = codex_in(home, project)
    (chat,) = codex.visit(("hold", "première", "two"))
    (state,) = home.glob(".codex/state_*.sqlite")
    if event == "never indexed":
        sql(state, "DELETE FROM threads")
    world.snapshot()

    if event == "project moved":
        old, project = project, project.rename(project.with_name("a longer name 🍣"))
        world.run("relink", old, project, "--yes")
    elif event == "another home":
        shutil.rmtree(home)
        home = world.folder / "Bo"
        project = home / project.relative_to(world.home)
        project.mkdir(parents=True)
        (host,) = {each["host"]["name"] for each in world.json("snapshots", "--home", home)["snapshots"]}
        world.restore("--from", host, "--home", home)
    else:
        next(home.glob(f".codex/sessions/**/*{chat}.jsonl")).unlink()
        sql(state, "DELETE FROM threads")
        assert world.restore() == {chat: "restore"}
    assert_listed_and_whole(codex_in(home, project), chat)
