"""`undo` never deletes a moved file whose earlier place `erase` has emptied in the journal."""

import pytest

from tests.engine.erase.conftest import erase
from tests.support.world import tree, write

pytestmark = pytest.mark.slow
PROMPT = "Please carry on with the next step"


@pytest.fixture
def folders(world):
    (world.home / "new").mkdir()
    return str(world.home / "old"), str(world.home / "new")


def test_a_chat_that_no_snapshot_has_and_that_shares_a_prompt(world, claude, folders):
    claude.chat("private", PROMPT, "ok")
    world.snapshot()
    claude.chat("other", PROMPT, "fine", project=folders[0])
    world.run("relink", *folders, "--yes")
    erase(world, "private")
    world.undo(code=None)
    assert world.texts("other") == [PROMPT, "fine"]


def test_the_memory_of_a_project(world, claude, folders):
    claude.chat("moved", project=folders[0])
    [folder] = (world.home / ".claude/projects").iterdir()
    write(folder / "memory/MEMORY.md", note := b"Remember the private matter")
    world.snapshot()
    world.run("relink", *folders, "--yes")
    erase(world, "--project", folders[0])
    world.undo(code=None)
    assert note in tree(world.home).values()
