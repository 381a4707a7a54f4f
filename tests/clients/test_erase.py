"""The real clients go on with a chat that is restored after an erase."""

import shutil

import pytest

from tests.engine.erase.conftest import MASKED, WITH_KEY, erase, holders, secret_id
from tests.support.secrets import GITHUB

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_masked_chat_resumes_and_an_erased_one_is_gone(world, request, name):
    client = request.getfixturevalue(name)
    private = client.say("The merger with Initech closes on Friday")
    chat = client.say(WITH_KEY)
    client.say("And then?", chat)
    world.snapshot()
    erase(world, private, "--secret", secret_id(world))
    ours = (str(world.repo), str(world.folder / "own-home"))
    assert [name for name in holders(world, "Initech", GITHUB) if name.startswith(ours)] == []

    shutil.rmtree(world.home / f".{name}")
    assert world.restore() == {chat: "restore"}
    if name == "codex":
        assert client.shown(chat) == [MASKED, "And then?"]
    assert client.resume(chat) == [MASKED, "And then?"]
    assert world.lost() == {}
