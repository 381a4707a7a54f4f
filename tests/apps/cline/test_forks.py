"""Roo Code and Kilo Code."""

import shutil

import pytest

from backup_tool import Chatbak
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from tests.support.cline import PROJECT
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.copilot import CopilotHome
from tests.support.editor import get_state
from tests.support.world import write

pytestmark = pytest.mark.slow


@pytest.fixture(params=[RooHome, KiloHome])
def fork(request, world):
    return request.param(world.home)


def test_a_task_with_no_entry_gets_the_saved_one_or_one_made_from_its_messages(world, fork):
    saved, never = fork.chat("saved", mode="code"), fork.chat("never", " Fix it \n", "Done.")
    entry = fork.entries()[saved]
    fork.unlist(never)
    world.snapshot()
    fork.unlist(saved)
    assert world.changes() == {saved: "unlisted"}
    assert world.restore("--chat", saved, "--chat", never) == {saved: "relist", never: "repair"}
    made = {"number": 1, "task": "Fix it", "workspace": PROJECT, "tokensIn": 100, "totalCost": 0.75}
    assert fork.entries()[saved] == entry
    assert made.items() <= fork.entries()[never].items()


def test_subtasks_and_included_checkpoints_come_back_with_their_task(world, fork):
    parent = fork.chat("parent")
    child = fork.chat("child", parentTaskId=parent)
    head = write(fork.folder(parent) / "checkpoints/.git/HEAD", "ref")
    world.run("config", "set", "include", "roo.checkpoints", "kilo.checkpoints")
    world.snapshot()
    fork.delete(parent), fork.delete(child)
    assert world.restore("--chat", parent) == {parent: "restore", child: "restore"}
    assert head.read_text() == "ref"


def test_only_the_editor_that_has_the_tasks_counts_as_open(world, fork):
    fork.chat("c")
    for name, is_open in (("code", True), ("windsurf", False)):
        api = world.api(processes=lambda name=name: [Process(1, name, paths_in_use=lambda: None)])
        assert [bool(source.processes) for source in api.sources()] == [is_open]


def test_the_folder_that_the_settings_name_is_found(world, fork):
    task, moved = fork.chat("c"), world.folder / "elsewhere"
    shutil.move(fork.root / "tasks", moved / "tasks")
    names = ("roo-cline.customStoragePath", "kilo-code.customStoragePath")
    write(fork.user / "settings.json", dict.fromkeys(names, str(moved)))
    api = Chatbak(world.repo, config=world.config, machine=Machine("linux", world.home, "id", "name"))
    assert [listed.chat.id for listed in api.chats()] == [task]


def test_an_editor_in_which_kilo_never_ran_is_not_one_of_its_sources(world):
    RooHome(world.home).chat("c")
    RooHome(world.home).plant_credentials("state")
    assert world.snapshot()["tools"].keys() == {"roo"}


def test_kilos_other_state_stays_as_it_is(world):
    kilo = KiloHome(world.home)
    task = kilo.chat("c")
    snapshot = world.snapshot()["id"]
    for how in ((), (snapshot, "--exact")):
        kilo.delete(task)
        kilo.plant_credentials(f"newer {how}")
        world.restore(*how)
        assert (kilo.listed(), get_state(kilo.database, kilo.extension)["headers"]) == (
            {task},
            f"newer {how}",
        )


@pytest.mark.parametrize("wiped", [False, True])
def test_two_tools_that_share_the_editors_database_both_come_back(world, wiped):
    kilo, code = KiloHome(world.home), CopilotHome(world.home, workspace=None)
    task, chat = kilo.chat("task"), code.chat("chat")
    world.snapshot()
    kilo.delete(task), code.delete(chat)
    if wiped:
        world.wipe()
    assert world.restore() == {task: "restore", chat: "restore"}
    assert (kilo.listed(), code.listed(), world.lost()) == ({task}, {chat}, {})


def test_an_exact_restore_of_a_shared_database_says_to_run_it_again(world):
    kilo, code = KiloHome(world.home), CopilotHome(world.home, workspace=None)
    task, chat = kilo.chat("task"), code.chat("chat")
    snapshot = world.snapshot()["id"]
    kilo.delete(task), code.delete(chat)
    assert "Run this again" in world.run("restore", snapshot, "--exact", "--yes", code=3).out
    world.restore(snapshot, "--exact")
    assert (kilo.listed(), code.listed()) == ({task}, {chat})
