"""Forks and reverted chats, which name other files, after a project or the whole home has moved."""

import shutil
import uuid

import pytest

from tests.clients.sandbox import Sandbox
from tests.clients.test_codex import assert_whole
from tests.support.doctor import findings
from tests.support.world import tree, write

pytestmark = pytest.mark.clients
FIRST, SECOND = (str(uuid.UUID(int=number, version=4)) for number in (1, 2))


@pytest.fixture
def project(world):
    return world.home / "code/Café Müller 日本"


def move(world, project, client, how):
    """Returns the client at work in the new place."""
    if how == "another home":
        world.snapshot()
        shutil.rmtree(world.home)
        home = world.folder / "bo"
        moved = Sandbox(client, home, home / project.relative_to(world.home))
        write(home / ".codex/config.toml", 'model_provider = "mock"')
        host = world.json("snapshots", "--home", home)["snapshots"][0]["host"]["name"]
        world.restore("--from", host, "--home", home)
    else:
        new = project.rename(
            project.with_name("x" if how == "shorter" else "a much longer name 🍣 than before")
        )
        assert findings(world).keys() == {"project-moved"}
        world.run("relink", project, new, "--yes")
        moved = Sandbox(client, world.home, new)
    assert findings(world, "--home", moved.home) == {}
    return moved


@pytest.mark.parametrize("how", ["longer", "another home"])
def test_claude_code(world, claude, project, how):
    claude.type_chat(FIRST, "The parent é", "Print it [big]")
    claude.type_chat(SECOND, "The fork", "Try another way", "--resume", FIRST, "--fork-session")
    claude = move(world, project, "ClaudeCode", how)
    claude.picker("The parent é", "The fork")
    assert claude.resume(FIRST) == ["Print it [big]"]
    assert claude.resume(SECOND) == ["Print it [big]", "Try another way"]
    assert len({name.split("/")[0] for name in tree(claude.home / ".claude/projects")}) == 1


@pytest.mark.parametrize("how", ["shorter", "longer", "another home"])
def test_codex(world, codex, project, how):
    parent = codex.start("The parent é", "one [shell]", "two")
    fork = codex.fork(parent, "The fork", "three")
    second = codex.fork(fork, "The fork's fork", "four")
    reverted = codex.start("Reverted", "kept", "dropped")
    codex.revert(reverted, "instead")
    legacy = codex.start("Legacy", "old", historyMode="legacy")
    names = codex.listed(cwd=str(project))
    assert len(names) == 5
    codex = move(world, project, "Codex", how)
    assert codex.listed(cwd=str(codex.project)) == names
    assert codex.listed(cwd=str(codex.project), useStateDbOnly=False).keys() == names.keys()
    assert codex.listed(cwd=str(project)) == {}
    assert_whole(codex, second, "one [shell]", "two", "three", "four")
    assert_whole(codex, fork, "one [shell]", "two", "three")
    assert_whole(codex, parent, "one [shell]", "two")
    assert_whole(codex, reverted, "kept", "instead")
    assert_whole(codex, legacy, "old")
    assert codex.shown(fork)[3:] == ["Resume probe"]
