"""One Windows folder is one project, however an app spells it. These tests run on every system."""

import pytest

from backup_tool.model.places import as_verbatim, below, without_verbatim
from tests.support.world import sql

SPELLINGS = ("C:\\code\\Shop", "c:\\code\\shop", "\\\\?\\C:\\code\\Shop")


@pytest.fixture
def chats(claude):
    return [claude.chat(f"c{n}", project=each, folder="C--code-Shop") for n, each in enumerate(SPELLINGS)]


def test_the_chats_are_counted_and_chosen_together(world, claude, chats):
    claude.chat("upper", project="/p/Shop"), claude.chat("lower", project="/p/shop")
    counts = {each["project"]: each["chats"] for each in world.json("projects")["projects"]}
    assert sorted(counts.values()) == [1, 1, 3]
    assert max(counts, key=counts.get) in SPELLINGS[:2]
    assert world.chats("--project", "c:/code/shop").keys() == set(chats)


def test_doctor_names_the_missing_folder_once(world, claude):
    for number, project in enumerate(("C:\\Shop", "c:\\shop")):
        claude.chat(f"c{number}", project=project, folder="C--Shop")
    findings = world.api(other_home=False).doctor(kinds=["project-moved"])
    assert [len(finding.chats) for finding in findings] == [2]


def test_prune_keeps_a_plan_that_a_chat_of_the_other_spelling_needs(world, claude):
    for chat, project in zip(("forgotten", "other"), SPELLINGS, strict=False):
        claude.chat(chat, project=project, folder="C--code-Shop", slug="bold-plan")
    (plan := claude.root / "plans/bold-plan.md").parent.mkdir()
    plan.write_text("the steps")
    world.snapshot()
    claude.delete("forgotten"), plan.unlink()
    world.run("forget", "forgotten", "--yes")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"] == []


@pytest.mark.parametrize(("old", "cell"), [("C:\\old", "\\\\?\\C:\\old"), ("/old", "/old")])
def test_codex_gets_the_spelling_that_its_picker_looks_for(world, codex, old, cell):
    chat = codex.chat("a", cwd=old)
    codex.update(chat, cwd=cell)
    world.run("relink", old, "d:/new", "--yes")
    assert sql(codex.state, "SELECT cwd FROM threads") == [("\\\\?\\D:\\new",)]
    assert world.chats()[chat]["project"] == "d:\\new"


@pytest.mark.parametrize(
    ("plain", "verbatim"), [("C:\\a", "\\\\?\\C:\\a"), ("\\\\nas\\a", "\\\\?\\UNC\\nas\\a"), ("/a", "/a")]
)
def test_the_prefix_changes_no_folder(plain, verbatim):
    assert (as_verbatim(plain), as_verbatim(verbatim)) == (verbatim, verbatim)
    assert without_verbatim(verbatim) == plain
    assert below(verbatim, plain) == []
