"""Restoring into another home, of another user or OS."""

import json
import os
from itertools import permutations
from types import SimpleNamespace

import pytest

from backup_tool import Chatbak
from backup_tool.apps.claude_code.relink import folder_name
from backup_tool.model.names import FileNames
from backup_tool.system.machine import Machine
from tests.contract.test_every_app import HOMES
from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.cursor import LAYOUTS, CursorHome
from tests.support.doctor import chat_in, md5, window
from tests.support.editor import editor_path, uri_of
from tests.support.opencode import JsonFilesHome, OpenCode2Home, OpenCodeHome, project_id
from tests.support.world import linux_only, mostly_slow, posix_only, sql, tree, write

slow = pytest.mark.slow
WITHOUT_PROJECTS = ("windsurf", "files")
BORN = 1_700_000_000_123
SLASHES = "20260601010001_normalize_storage_paths"  # as in a database of OpenCode 1.19.5


def computer(world, system, user, *, named=False, **env):
    """Its home, `named` as by --home, and its chatbak. Every folder on it was made at the same instant."""

    def stat(path):
        status = os.stat(path)
        return SimpleNamespace(st_ino=status.st_ino, st_dev=0, st_ctime=0, st_birthtime=(BORN + 0.2) / 1000)

    home = world.folder / system / user
    home.mkdir(parents=True, exist_ok=True)
    machine = Machine(system, home, system, f"{user}-{system}", env, named, processes=list, stat=stat)
    return home, Chatbak(world.repo, config=world.config, machine=machine)


def projects(chatbak):
    return {listed.chat.id: listed.chat.project for listed in chatbak.chats("now")}


def test_from_windows_to_macos(world):
    old, windows = computer(world, "windows", "Ada")
    cursor, claude, codex = CursorHome(old, layout="windows"), ClaudeHome(old), CodexHome(old)
    chat_in(cursor, "editor", "c:\\Users\\Ada\\shop", md5("old"), {"folder": "file:///c%3A/Users/Ada/shop"})
    claude.chat("deleted", project="C:\\Users\\Ada\\shop"), claude.chat("mapped", project="D:\\src\\lib")
    thread = codex.chat("thread", cwd="C:\\Users\\Ada\\absent")
    codex.update(thread, cwd="C:\\Users\\Ada\\absent")
    windows.snapshot()
    claude.delete("deleted")
    windows.snapshot()

    new, mac = computer(world, "macos", "lovelace")
    (new / "shop").mkdir(), (new / "code/lib").mkdir(parents=True)
    request = {"host": "Ada-windows", "mapping": {"d:/src": str(new / "code")}}
    notes = mac.restore(dry_run=True, **request).notes
    assert f"Projects that are not here yet: {new / 'absent'}. Clone" in " ".join(notes)
    assert tree(new) == {}
    asked = []
    assert not mac.restore(**request, confirm=lambda plan: not asked.append(plan)).partial
    assert (len(asked), mac.doctor(kinds=["project-moved"])[0].chats[0].id) == (1, thread)
    assert "project-moved" not in [finding.kind for finding in mac.doctor()]
    shop = str(new / "shop")
    assert projects(mac) == {
        "editor": editor_path(shop),
        "deleted": shop,
        "mapped": str(new / "code/lib"),
        thread: str(new / "absent"),
    }
    assert window(CursorHome(new, layout="macos"), md5(f"{editor_path(shop)}{BORN}")) == {"editor"}
    assert (new / ".claude/projects" / folder_name(shop) / "deleted.jsonl").exists()
    assert not (new / "AppData").exists()
    assert not mac.restore(**request).changes
    assert CodexHome(new).listed() == {thread}
    mac.undo()
    assert tree(new) == {}


@slow
def test_codex_on_windows_gets_the_spelling_that_its_picker_looks_for(world):
    old, linux = computer(world, "linux", "ada")
    codex = CodexHome(old)
    codex.update(codex.chat("thread", cwd="/src/shop"), cwd="/src/shop")
    linux.snapshot()
    new, windows = computer(world, "windows", "Ada")
    windows.restore(host="ada-linux", mapping={"/src": "D:\\code"})
    codex, expected = CodexHome(new), [("\\\\?\\D:\\code\\shop",)]
    assert sql(codex.state, "SELECT cwd FROM threads") == expected
    sql(codex.state, "DELETE FROM threads")
    windows.fix(kinds=["unlisted"])
    assert sql(codex.state, "SELECT cwd FROM threads") == expected


@pytest.mark.parametrize("folder", mostly_slow(["D:\\code", "\\\\nas\\code"]))
def test_opencode_on_windows_gets_the_slashes_that_its_list_looks_for(world, folder):
    old, linux = computer(world, "linux", "ada")
    OpenCode2Home(old).chat("c")
    linux.snapshot()
    new, windows = computer(world, "windows", "Ada")
    windows.restore(host="ada-linux", mapping={"/work": folder})
    query = "SELECT directory, worktree, project_id FROM session_v2 JOIN project ON project_id = project.id"
    stored = folder.replace("\\", "/") + "/café"
    assert sql(OpenCode2Home(new).database, query) == [(stored, stored, project_id(f"{folder}\\café"))]


@slow
@pytest.mark.parametrize("saved_in", ["files", "rows"])
@pytest.mark.parametrize(("migration", "expected"), [(SLASHES, "D:/code"), ("earlier", "D:\\code")])
def test_an_older_opencodes_chat_gets_the_slashes_of_this_one(world, saved_in, migration, expected):
    files, rows = JsonFilesHome(world.home), OpenCodeHome(world.home)
    if saved_in == "files":
        path = files.root / f"storage/session/global/{files.chat('old')}.json"
        write(path, json.loads(path.read_bytes()) | {"directory": "D:\\code"})
    else:
        sql(rows.database, "UPDATE session SET directory = ? WHERE id = ?", "D:\\code", rows.chat("old"))
    world.snapshot()
    world.wipe()
    rows.create()
    sql(rows.database, "INSERT INTO migration VALUES (?, 1)", migration)
    assert world.restore() == {"ses_old": "restore"}
    assert sql(rows.database, "SELECT directory FROM session") == [(expected,)]
    assert world.lost() == {}
    world.undo()
    assert sql(rows.database, "SELECT directory FROM session") == []


@slow
@pytest.mark.parametrize("era", "BCD")
def test_from_macos_to_linux_beside_other_chats(world, era):
    old, mac = computer(world, "macos", "ada")
    cursor = CursorHome(old, era, "macos")
    chat_in(cursor, "there", old / "shop", md5("1")), chat_in(cursor, "later", old / "later", md5("2"))
    ClaudeHome(old).chat("claude", project=str(old / "shop"))
    mac.snapshot()

    new, linux = computer(world, "linux", "al", CLAUDE_CONFIG_DIR="~/work-claude")
    shop = new / "shop"
    shop.mkdir()
    here, shop_id = CursorHome(new, era), md5(f"{shop}{shop.stat().st_ino}")
    chat_in(here, "own", shop, shop_id)
    before = world.state(new)
    assert not linux.restore("latest").partial
    assert window(here, shop_id) == {"own", "there"}
    assert (new / "work-claude/projects" / folder_name(str(shop)) / "claude.jsonl").exists()
    assert linux.doctor() == []
    assert [finding.chats[0].id for finding in linux.doctor(kinds=["project-moved"])] == ["later"]

    linux.undo()
    assert world.state(new) == before

    linux.restore("latest")
    (later := new / "later").mkdir()
    linux.fix()
    assert window(here, md5(f"{later}{later.stat().st_ino}")) == {"later"}


@slow
def test_the_same_path_on_a_new_disk_gets_a_new_id(world, cursor, project):
    chat_in(cursor, "c", project, md5("on the old disk"))
    world.api(id="old").snapshot()
    world.wipe()
    project.mkdir(parents=True)
    world.restore("latest")
    assert world.json("doctor")["findings"] == []


@slow
@pytest.mark.parametrize("home", [home for home in HOMES if not home.id.startswith(WITHOUT_PROJECTS)])
@pytest.mark.parametrize("system", ["linux", "macos"])
def test_every_app_arrives(world, home, system):
    chat = home[1](world.home).chat("c", "one", "two")
    world.snapshot()
    new, chatbak = computer(world, system, "new")
    old = world.chats()[chat]["project"]
    (new / "shop").mkdir()
    assert not chatbak.restore("latest", mapping={old or "/p": str(new / "shop")}).partial
    assert projects(chatbak) == {chat: old and str(new / "shop")}
    assert chatbak.doctor() == []
    assert [(c.chat.id, c.chat.listed, c.chat.damage) for c in chatbak.chats("now")] == [(chat, True, None)]
    assert not (new / "AppData").exists()
    assert not chatbak.undo().partial
    assert tree(new) == {}


@slow
@pytest.mark.parametrize("home", [home for home in HOMES if home.id.startswith(WITHOUT_PROJECTS)])
def test_what_cannot_be_relinked_arrives_too(world, home):
    chat = home[1](world.home).chat("c", "one", "two")
    world.snapshot()
    there = home[1](world.folder / "macos/new")  # first, as it may write the configuration
    new, chatbak = computer(world, "macos", "new")
    assert not chatbak.restore("latest", mapping={"/work": str(new)}).partial
    assert (there.listed(), chatbak.doctor()) == ({chat}, [])
    assert not chatbak.undo().partial
    assert tree(new) == {}


@slow
def test_the_command_line(world, claude, codex):
    claude.chat("c", project=str(world.home / "shop")), claude.chat("mapped")
    codex.chat("t")
    world.snapshot()
    host = world.json("snapshots")["snapshots"][0]["host"]["name"]
    (new := world.folder / "new").mkdir()
    ClaudeHome(new).chat("own")
    world.snapshot("--home", new)
    assert "OLD=NEW" in world.run("restore", "--from", host, "--map", "/p", code=2).err
    said = world.run("restore", "--from", host, "--map", "/p=/a", "--home", new, "--yes").out
    assert "Projects that are not here yet: /a" in said
    found = {key: chat["project"] for key, chat in world.chats("--home", new).items()}
    assert [found[key] for key in ("c", "mapped", "own")] == [str(new / "shop"), "/a/api", "/p/api"]
    assert sql(new / ".codex/state_5.sqlite", "SELECT cwd FROM threads") == [("/a",)]


@pytest.mark.parametrize("pair", mostly_slow([*permutations(["windows", "linux", "macos"], 2)]), ids="-".join)
def test_a_named_home_keeps_its_own_layout(world, pair):
    system, layout = pair
    old, there = computer(world, system, "old")
    CursorHome(old, layout=system).chat("theirs", transcript=False)
    there.snapshot()
    new, here = computer(world, system, "new", named=True)
    (new / ".config").mkdir()
    cursor = CursorHome(new, layout=layout)
    cursor.chat("own", transcript=False)
    here.restore(host=f"old-{system}")
    assert set(cursor.sidebar()) == {"own", "theirs"}
    assert not (new / LAYOUTS[system] / "Cursor").exists()


@posix_only
@pytest.mark.parametrize(
    "pair", mostly_slow([("windows", "linux"), ("windows", "macos"), ("linux", "windows"), ("windows",) * 2])
)
def test_names_that_windows_refuses_or_confuses(world, pair):
    system, layout = pair
    old, linux = computer(world, "linux", "ada")
    claude = ClaudeHome(old)
    claude.chat("c")
    for name in ("a:b?.txt", "con.txt", "Plan.md", "plan.md", "dot."):
        write(claude.root / "projects/-p-api/c/tool-results" / name, name)
    saved = tree(claude.root / "projects/-p-api/c/tool-results")
    linux.snapshot()
    new, windows = computer(world, system, "Lovelace", named=system != layout)
    (new / LAYOUTS[layout]).mkdir(parents=True)
    windows.restore("latest")
    files = tree(new / ".claude/projects/-p-api/c/tool-results")
    assert sorted(files.values()) == sorted(saved.values())
    assert len({name.lower() for name in files}) == len(files)
    assert {"a%3Ab%3F.txt", "%63on.txt", "dot%2E"} < files.keys()
    assert not windows.restore("latest", chats=["c"]).changes
    windows.undo()
    assert tree(new) == {}


def test_a_folder_keeps_the_spelling_that_is_there():
    assert (
        FileNames("macos", ["projects/X--a/1.jsonl"]).place_for("projects/x--a/2.jsonl")
        == "projects/X--a/2.jsonl"
    )
    assert len(FileNames("linux", []).place_for("é" * 200 + ".txt").encode()) <= 255


@slow
@linux_only
def test_an_untitled_workspace_gets_the_id_of_its_new_place(world):
    old, mac = computer(world, "macos", "ada")
    cursor = CursorHome(old, layout="macos")
    file = write(cursor.data / "Workspaces/17/workspace.json", {"folders": []})
    chat_in(cursor, "c", file, md5("old"), {"workspace": uri_of(file)})
    mac.snapshot()
    new, linux = computer(world, "linux", "al")
    linux.restore("latest")
    linux.fix()
    here = CursorHome(new)
    assert window(here, md5(str(here.data / "Workspaces/17/workspace.json"))) == {"c"}
    assert linux.doctor() == []


@slow
def test_a_second_restore_from_there_keeps_no_copy_of_what_the_first_wrote(world):
    old, mac = computer(world, "macos", "ada")
    claude, codex = ClaudeHome(old), CodexHome(old)
    claude.chat("c", project=str(old / "shop"))
    thread = codex.chat("thread", cwd=str(old / "shop"))
    new, linux = computer(world, "linux", "al")
    for text in ("first", "second"):
        claude.say("c", text, "ok"), codex.say(thread, text, "ok")
        mac.snapshot()
        assert not linux.restore(host="ada-macos").partial
    assert {listed.chat.messages for listed in linux.chats("now")} == {6}
    assert set(projects(linux).values()) == {str(new / "shop")}
    assert list(new.rglob("*.damaged-*")) == []
