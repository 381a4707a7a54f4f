"""Commands that are run again and again leave an ignored project as it is."""

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.client_project import CLIENT, PROJECT, record_erasure
from tests.support.codex import CodexHome
from tests.support.copilot import CopilotHome
from tests.support.cursor import CursorHome
from tests.support.secrets import GITHUB
from tests.support.world import sql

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


def test_a_second_exact_restore_leaves_an_excerpt_alone(world):
    copilot = CopilotHome(world.home)
    copilot.chat("ours", "one", "two")
    copilot.chat("theirs", "confidential", "two")
    record_erasure(world, [("copilot", "theirs")])
    first = world.snapshot()["id"]
    copilot.chat("newer", "three", "four")
    assert world.restore(first, "--exact") == {"newer": "remove"}
    assert world.json("restore", first, "--exact", "--yes")["actions"] == []
    assert copilot.listed() == {"ours", "theirs"}


def test_a_second_exact_restore_leaves_a_full_text_index_alone(world, cursor):
    cursor.chat("ours", "one", "two")
    cursor.chat("theirs", "confidential", "two", project=PROJECT)
    sql(cursor.database, "CREATE VIRTUAL TABLE words USING fts5(composerId UNINDEXED, body)")
    sql(cursor.database, "INSERT INTO words VALUES ('theirs', 'confidential'), ('ours', 'harmless')")
    world.run("ignore", CLIENT)
    first = world.snapshot()["id"]
    cursor.say("ours", "three", "four")
    assert world.restore(first, "--exact") == {"ours": "restore"}
    assert world.json("restore", first, "--exact", "--yes")["actions"] == []
    assert sql(cursor.database, "SELECT composerId FROM words('confidential')") == [("theirs",)]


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
