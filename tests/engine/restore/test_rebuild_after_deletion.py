"""A corrupt database is rebuilt from an image that holds a chat which the user has deleted since."""

from functools import partial

import pytest

from tests.contract.cursor import Home as CursorHome
from tests.support import kiro
from tests.support.codex import CodexHome
from tests.support.opencode import OpenCodeHome
from tests.support.world import overwrite, sql, tree
from tests.support.zed import ZedHome


class CodexIndex(CodexHome):
    def listed(self):
        """Also those whose file is gone, since a row holds the title and the first prompt."""
        return {chat for (chat,) in sql(self.state, "SELECT id FROM threads")}


HOMES = {
    "cursor": partial(CursorHome, era="D", layout="linux"),
    "cursor-era-C": partial(CursorHome, era="C", layout="linux"),
    "opencode": OpenCodeHome,
    "zed": ZedHome,
    "codex": CodexIndex,
    "kiro": kiro.CliDatabaseHome,
}
CASES = [
    ("cursor", "forget", "restore"),
    pytest.param("cursor", "dismiss", "doctor --fix", marks=pytest.mark.slow),
    *(pytest.param(name, "dismiss", "restore", marks=pytest.mark.slow) for name in list(HOMES)[1:]),
]


def ruin_databases(world):
    for name, data in tree(world.home).items():
        if data.startswith(b"SQLite format 3") and "workspaceStorage" not in name:
            overwrite(world.home / name, 100, b"\xff" * (len(data) - 100))


@pytest.mark.parametrize(("name", "decision", "command"), CASES)
def test_it_stays_out_until_it_is_asked_for(world, name, decision, command):
    app = HOMES[name](world.home)
    gone, stays = app.chat("gone", "regretted", "words"), app.chat("stays", "one", "two")
    world.snapshot()
    app.delete(gone)
    world.run(decision, gone, *(["--yes"] if decision == "forget" else []))
    ruin_databases(world)
    world.run(*command.split(), "--yes", *(["--chat", stays] if name == "codex" else []))
    assert app.listed() == {stays}
    assert world.texts(stays, "--snapshot", "now")[-2:] == ["one", "two"]
    assert [chat["id"] for chat in world.chats("--snapshot", "now").values() if not chat["remnant"]] == [
        stays
    ]
    assert world.restore("--chat", gone) == {gone: "restore"}
    assert app.listed() == {gone, stays}


@pytest.mark.soak
def test_a_chat_that_was_lost_and_not_dismissed_comes_back(world):
    app = HOMES["cursor"](world.home)
    gone, dismissed, stays = (app.chat(name, "one", "two") for name in ("gone", "dismissed", "stays"))
    world.snapshot()
    app.delete(gone)
    app.delete(dismissed)
    world.run("dismiss", dismissed)
    ruin_databases(world)
    world.restore()
    assert app.listed() == {gone, stays}


@pytest.mark.slow
def test_overwrite_still_applies_once_the_database_is_rebuilt(world, cursor):
    cursor.chat("c", "q1", "a1", transcript=False)
    first = world.snapshot()["id"]
    cursor.say("c", "q2", "a2")
    world.snapshot()
    ruin_databases(world)
    world.restore(first, "--chat", "c", "--overwrite")
    assert world.texts("c", "--snapshot", "now") == ["q1", "a1"]
