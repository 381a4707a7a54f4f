"""Cursor's workspace ids, and chats that are filed under the wrong one."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.workspaces import Workspace
from tests.support.cursor import CursorHome
from tests.support.doctor import chat_in, cure, findings, folder_id, md5, open_workspace, window
from tests.support.editor import OWN_LAYOUT, uri_of
from tests.support.world import linux_only, write

slow = pytest.mark.slow
HEX_HOST = "7b22686f73744e616d65223a22646576626f78227d"
UNTITLED = "/Users/alice/Library/Application Support/Cursor/Workspaces/1700000000456/workspace.json"
VECTORS = [
    ("macos", "/Users/ben/projects/temp/cursortest", 1780325447182, "93c175a1e1761d404ef54f2a5f463464"),
    ("linux", "/home/alice/proj", 1234567, "0682485160a84fb9c8ee9c9812ab76de"),
    ("linux", "/home/alice/proj", 1234568, "dae3a8f748ebda0a597cd9d1887cda53"),
    ("linux", "/home/alice/prójekt", 42, "d7b203c57e11092ad115a2e326af1cb7"),
    ("macos", "/Users/alice/My Project", 1700000000122.6, "0c0ae20d3dd4b6eda1759bf5065cd680"),
    ("windows", "C:\\Users\\alice\\proj", 1700000000123.6, "a3aafc14db6e9b8e78a2153c39c9a1b1"),
    ("linux", "vscode-remote://ssh-remote+devbox/home/alice/proj", 1, "f369a0fdc94e922ec0d821986429a789"),
    (
        "macos",
        f"vscode-remote://ssh-remote+{HEX_HOST}/home/alice/proj",
        1,
        "27ffe7d5a5253db066766a7aeca8f7cc",
    ),
    ("windows", "vscode-remote://wsl+ubuntu/home/alice/proj", 1, "bd82c1297fc6c56db44753dfa447fd1d"),
    ("linux", "/home/alice/App.code-workspace", 1, "5aca31d28b7c49ab79e4a4507d7b27fe"),
    ("macos", "/Users/alice/App.code-workspace", 1, "40a8325be88dac4857d61892ec465917"),
    ("windows", "C:\\Users\\alice\\App.code-workspace", 1, "38776e29ddf83a83f111256bf53308d1"),
    ("macos", UNTITLED, 1, "6ca981682ee345e9e0fd1a7006cd53e0"),
]


@pytest.mark.parametrize(("system", "project", "number", "expected"), VECTORS)
def test_the_published_ids(system, project, number, expected):
    status = SimpleNamespace(st_ino=number, st_birthtime=number / 1000, st_ctime=0)
    machine = replace(Machine(system, Path("/h"), "", ""), stat=lambda _: status)
    assert Workspace.at(project, machine).id == expected


def test_the_published_name_of_a_cli_folder():
    assert vscode.hashed("/home/alice/proj") == "152b95b29f0e1d3e9e75fef8efa3277c"


def shows(cursor, real_id, *chats):
    def check():
        assert window(cursor, real_id) == set(chats)

    return check


@pytest.mark.parametrize("era", [*(pytest.param(era, marks=slow) for era in "ABC"), "D"])
def test_a_folder_that_was_cloned_again(world, project, era):
    cursor = CursorHome(world.home, era, OWN_LAYOUT)
    chat_in(cursor, "old", project, days_ago=3)
    assert findings(world) == {}
    project.rename(world.folder / "keeps its inode")
    project.mkdir()
    cure(world, {"other-workspace": {"old"}}, shows(cursor, folder_id(project), "old"))


@slow
@linux_only
def test_another_letter_case(world, cursor, project):
    chat_in(cursor, "c", project.with_name("CAFÉ SHOP"), md5("earlier"))
    cure(world, {"other-workspace": {"c"}}, shows(cursor, folder_id(project), "c"))


@slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"vscode-remote://ssh-remote%2B{HEX_HOST}/p", "vscode-remote://ssh-remote%2Bdevbox/p"),
        ("vscode-remote://ssh-remote%2Bbox.example/p", "vscode-remote://ssh-remote%2Bdevbox/p"),
        ("vscode-remote://wsl%2BUbuntu/p", "vscode-remote://wsl%2Bubuntu/p"),
        ("file://wsl.localhost/Ubuntu/p", "vscode-remote://wsl%2Bubuntu/p"),
    ],
)
def test_another_spelling_of_a_remote_folder(world, cursor, old, new):
    write(world.home / ".ssh/config", "Host devbox\r\n  HostName box.example\r\n")
    unrelated = "vscode-remote://ssh-remote%2Bother/p"
    chat_in(cursor, "elsewhere", "/p", md5(unrelated), {"folder": unrelated}, days_ago=9)
    chat_in(cursor, "c", "/p", md5(old), {"folder": old}, days_ago=3)
    open_workspace(cursor, md5(new), {"folder": new})

    def check():
        ((head,),) = cursor.sql("SELECT value FROM composerHeaders WHERE workspaceId = ?", md5(new))
        assert "+" in json.loads(head)["workspaceIdentifier"]["uri"]["authority"]

    cure(world, {"other-workspace": {"c"}}, check)


@slow
@linux_only
def test_a_workspace_file_counts_only_once_the_folder_is_used_instead(world, cursor, project):
    file = write(project / "App.code-workspace", '{"folders": [{"path": "."},], // a comment\n}')
    chat_in(cursor, "c", file, md5(str(file)), {"workspace": uri_of(file)}, days_ago=3)
    open_workspace(cursor, folder_id(project), {"folder": uri_of(project)}, days_ago=9)
    assert findings(world) == {}
    open_workspace(cursor, folder_id(project), {"folder": uri_of(project)})
    cure(world, {"other-workspace": {"c"}}, shows(cursor, folder_id(project), "c"))


@slow
def test_a_window_with_no_folder(world, cursor, project):
    chat_in(cursor, "own", project)
    chat_in(cursor, "general", "/none", "1780000000123", {})
    chat_in(cursor, "c", "/none", "1780000000123", {}, texts=[f"Edit {uri_of(project)}/a.py", "Done"])
    cure(world, {"other-workspace": {"c"}}, shows(cursor, folder_id(project), "own", "c"))


def untitled(cursor, *texts):
    file = cursor.data / "Workspaces/1700000000456/workspace.json"
    chat_in(cursor, "c", file, md5(str(file)), {"workspace": uri_of(file)}, days_ago=3, texts=texts)
    return file


@slow
def test_a_discarded_workspace_is_recreated(world, cursor):
    file = untitled(cursor)

    def check():
        assert json.loads(file.read_bytes()) == {"folders": []}

    cure(world, {"untitled-workspace": {"c"}}, check)


@slow
@pytest.mark.parametrize("how", ["discarded", "added a folder"])
def test_the_chats_of_an_untitled_workspace_go_to_their_folder(world, cursor, project, how):
    file = untitled(cursor, f"Edit {uri_of(project)}/a.py", "Done")
    if how == "added a folder":
        write(file, {"folders": [{"path": str(project)}, {"path": "/other"}]})
        assert findings(world) == {}
    open_workspace(cursor, folder_id(project), {"folder": uri_of(project)})
    cure(world, {"untitled-workspace": {"c"}}, shows(cursor, folder_id(project), "c"))


@slow
def test_a_renamed_folder_is_known_by_its_id(world, cursor, project):
    chat_in(cursor, "c", project)
    project.with_name("Café shops").mkdir()
    new = project.rename(project.with_name("nothing alike"))
    command = world.json("doctor", code=4)["findings"][0]["command"]
    assert command[2] == str(new)
    cure(world, {"project-moved": {"c"}}, shows(cursor, folder_id(new), "c"), command)


@slow
def test_a_fix_of_two_steps_is_undone_at_once(world, cursor, project):
    cursor.unlist(chat_in(cursor, "c", project, md5("an earlier clone")))
    cure(world, {"unlisted": {"c"}}, shows(cursor, folder_id(project), "c"))
