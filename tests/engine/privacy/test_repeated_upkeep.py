"""Commands that are run again and again leave an ignored project as it is."""

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.client_project import CLIENT, PROJECT, record_erasure
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.secrets import GITHUB

pytestmark = pytest.mark.soak


@pytest.mark.parametrize(("make", "keyword"), [(CursorHome, "project"), (CodexHome, "cwd")])
def test_a_second_exact_restore_has_nothing_to_do(world, make, keyword):
    record_erasure(world, secrets={"key": GITHUB.encode()})
    app = make(world.home)
    ours = app.chat("ours", f"Use {GITHUB} here", "two")
    theirs = app.chat("theirs", "confidential", "two", **{keyword: PROJECT})
    world.run("ignore", CLIENT)
    first = world.snapshot()["id"]
    app.say(ours, "three", "four")
    assert world.restore(first, "--exact") == {ours: "restore"}
    assert world.json("restore", first, "--exact", "--yes")["actions"] == []
    world.run("ignore", CLIENT, "--undo")
    assert world.texts(theirs, "--snapshot", "now") == ["confidential", "two"]
    assert len(world.texts(ours, "--snapshot", "now")) == 2


def test_prune_keeps_the_last_copy_of_an_ignored_chat(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours")
    claude.chat("theirs", project=PROJECT)
    world.snapshot()
    claude.delete("theirs")
    world.run("ignore", CLIENT)
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    world.run("ignore", CLIENT, "--undo")
    assert world.restore() == {"theirs": "restore"}
