import json
from pathlib import Path

import pytest
import zstandard

from backup_tool.apps.claude_code.relink import folder_name
from backup_tool.apps.kiro.sessions import bucket_of
from backup_tool.model.relocation import Relocation
from backup_tool.system.machine import Machine
from tests.contract.test_every_app import HOMES
from tests.support import kiro
from tests.support.antigravity import AntigravityHome, summary
from tests.support.claude_code import append
from tests.support.doctor import chat_in, findings, folder_id, md5, window
from tests.support.world import in_place, sql, tree, write
from tests.support.zed import ZedHome

slow = pytest.mark.slow
WITHOUT_RELINK = ("zed-text", "windsurf-cascade", "files")
LONG = "/".join(f"long-segment-{n:02}" for n in range(1, 16)) + "/end"


def relink(world, old, new, *args, code=0):
    return {c["id"]: c["action"] for c in world.json("relink", old, new, "--yes", *args, code=code)["chats"]}


@pytest.mark.parametrize(
    ("old", "new", "place", "expected"),
    [
        ("/p/api", "/q", "/p/api/sub", "/q/sub"),
        ("/p/api", "/q", "/p/api-v2", None),
        ("/p/api", "/q", "/P/API", None),
        ("/p/cafe\u0301", "/q", "/p/café", "/q"),
        ("/p", "/p/inner", "/p/inner/a", None),
        ("C:\\Users\\Ada", "/Users/ada", "c:\\users\\ada\\My App", "/Users/ada/My App"),
        ("C:\\Users\\Ada", "/Users/ada", "file:///c%3A/Users/Ada/My%20App", "file:///Users/ada/My%20App"),
        ("/home/ada", "D:\\ada", "file:///home/ada/%C3%A9", "file:///d%3A/ada/%C3%A9"),
        ("/home/ada", "/q", "vscode-remote://ssh-remote%2Bbox/home/ada/p", None),
    ],
)
def test_whole_names_are_matched(old, new, place, expected):
    assert Relocation([(old, new)], Machine("linux", Path("/h"), "", "")).moved(place) == expected


def test_the_published_folder_names():
    assert folder_name("/home/dev/code/🍣 sushi") == "-home-dev-code----sushi"
    assert folder_name(f"/home/dev/code/{LONG}").endswith("long-segm-x4lj1u")
    assert folder_name(f"/home/dev/code/é/{LONG}").endswith("long-se-lqutpk")
    assert bucket_of(["/home/dev/app"]) == "720d8948da0bcc78"
    assert bucket_of(["c:\\Users\\dev\\app"]) == "a0efd336fbde1007"


@slow
@pytest.mark.parametrize("home", [home for home in HOMES if not home.id.startswith(WITHOUT_RELINK)])
def test_every_app_follows_its_project(world, project, home):
    app = home[1](world.home)
    chat = app.chat("c", "one", "two")
    old, before = world.chats()[chat]["project"], world.state()
    if old is None:  # this layout records none
        assert relink(world, "/p", project) == {}
        return
    world.snapshot()
    files = tree(world.home)
    assert world.json("relink", old, project, "--dry-run")["actions"]
    assert tree(world.home) == files
    assert relink(world, old, project) == {chat: "relink"}
    assert world.chats()[chat]["project"] == str(project)
    assert (findings(world), world.lost(), relink(world, old, project)) == ({}, {}, {})
    world.undo()
    assert in_place(world.state()) == before


def test_one_plan_moves_all_apps_and_nothing_that_was_said(world, project, cursor, claude, codex):
    said = "Look at /p/api/main.py"
    chat_in(cursor, "editor", "/p/api", md5("old"), texts=[said, "ok"])
    cursor.cli_chat("cli", said, "ok")
    claude.subagent(claude.chat("claude", said, "ok"), "agent-1")
    claude.chat("neighbour", project="/p/api-v2")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    append(claude.root / "history.jsonl", {"sessionId": "claude", "project": "/p/api", "display": said})
    thread = codex.chat("codex", said, "ok", cwd="/p/api")
    codex.update(thread, cwd="/p/api")
    claude.age(3)
    before, age = world.state(), claude.paths["claude"].stat().st_mtime_ns

    moved = relink(world, "/p/api/", project)
    assert moved == dict.fromkeys(("editor", "cli", "claude", thread), "relink")
    assert {world.texts(chat)[-2] for chat in moved} == {said}
    assert window(cursor, folder_id(project)) == {"editor"}
    assert cursor.transcript("editor", str(project)).exists()
    assert (world.home / ".cursor/chats" / md5(str(project)) / "cli/store.db").exists()
    folder = claude.root / "projects" / folder_name(str(project))
    assert (folder / "claude.jsonl").stat().st_mtime_ns == age
    assert (folder / "memory/MEMORY.md").exists()
    assert {path.name for path in folder.parent.iterdir()} == {folder.name, "-p-api-v2"}
    assert json.loads((claude.root / "history.jsonl").read_bytes())["project"] == str(project)
    as_codex_spells = rf"\\?\{project}" if project.drive else str(project)
    assert sql(codex.state, "SELECT cwd FROM threads") == [(as_codex_spells,)]
    world.undo()
    assert in_place(world.state()) == before


@pytest.mark.parametrize("packed", [False, pytest.param(True, marks=slow)])
def test_what_points_into_a_rollout_follows_its_new_length(world, codex, project, packed):
    parent = codex.chat("parent")
    fork = codex.chat("fork", fork_of=parent, cwd="/elsewhere")
    second = codex.chat("second", fork_of=fork)
    if packed:
        write(Path(f"{codex.paths[parent]}.zst"), zstandard.compress(codex.paths[parent].read_bytes()))
        codex.paths[parent].unlink()

    def content(chat):
        if packed and chat == parent:
            return zstandard.decompress(Path(f"{codex.paths[chat]}.zst").read_bytes(), 1 << 20)
        return codex.paths[chat].read_bytes()

    relink(world, "/p", project)
    metas = {chat: json.loads(content(chat).splitlines()[0])["payload"] for chat in codex.paths}
    assert [meta["cwd"] for meta in metas.values()] == [str(project), "/elsewhere", str(project)]
    for child, base in ((fork, parent), (second, fork)):
        assert metas[child]["history_base"]["end_byte_offset"] == len(content(base))
    ends = dict(sql(codex.history, "SELECT * FROM thread_history_projection_state"))
    assert ends == {chat: len(content(chat)) for chat in codex.paths}


@slow
def test_undo_leaves_the_forks_of_a_chat_that_went_on(world, codex, project):
    parent = codex.chat("parent")
    fork = codex.chat("fork", fork_of=parent)
    relink(world, "/p", project)
    codex.say(parent, "more", "work")
    relinked = codex.paths[fork].read_bytes()
    world.undo(code=3)
    assert codex.paths[fork].read_bytes() == relinked


@slow
def test_another_file_in_the_way_stops_only_its_chat(world, claude):
    claude.chat("free"), claude.chat("blocked")
    other = write(claude.root / "projects/-q/blocked.jsonl", "{}\n")
    assert relink(world, "/p/api", "/q", code=3) == {"free": "relink", "blocked": "conflict"}
    assert (other.read_text(), claude.paths["blocked"].exists()) == ("{}\n", True)


@slow
def test_an_interrupted_move_is_finished(world, claude):
    original = claude.paths[claude.chat("c")].read_bytes()
    relink(world, "/p/api", "/q")
    write(claude.paths["c"], original)
    relink(world, "/p/api", "/q")
    assert [path.parent.name for path in claude.root.rglob("c.jsonl")] == ["-q"]


@slow
def test_kiro_gets_its_buckets_and_folders(world):
    current, old = kiro.CurrentHome(world.home), kiro.OldHome(world.home)
    chats = current.chat("a", "one", "two"), old.chat("b", "one", "two")
    row = kiro.CliDatabaseHome(world.home).chat("c", "one", "two")
    relink(world, kiro.PROJECT, "/home/dev/new")
    assert kiro.CurrentHome(world.home, kiro.hashed("/home/dev/new")[:16]).listed() == {chats[0]}
    moved = kiro.OldHome(world.home, project="/home/dev/new")
    assert (moved.listed(), old.listed(), current.listed()) == ({chats[1]}, set(), set())
    assert moved.execution(chats[1], 1).exists()
    assert world.chats()[row]["project"] == "/home/dev/new"


@slow
def test_zed_sorts_its_folders_again(world):
    zed = ZedHome(world.home)
    zed.chat("c", "one", "two", folders="/a\n/m")
    zed.edit_entry("c", "folder_paths_order", "0,1")
    relink(world, "/a", "/z")
    assert sql(zed.state, "SELECT folder_paths, folder_paths_order FROM sidebar_threads") == [
        ("/m\n/z", "1,0")
    ]


@slow
def test_antigravity_gets_new_lengths_and_keeps_unknown_fields(world):
    app, new = AntigravityHome(world.home), "/work/" + "x" * 200
    chat = app.chat("c", "one", "two")
    relink(world, "/work/my shöp", new)
    assert summary("About c", f"file://{new}") in app.entries()[chat]
    rows = sql(app.table, "SELECT workspace_uris, raw_summary FROM conversation_summaries")
    assert rows == [(f'["file://{new}"]', summary("About c", f"file://{new}"))]


def test_bad_paths_are_refused(world):
    assert "both" in world.run("relink", "/p", "/p/", code=2).err
    assert "empty" in world.run("relink", "", "/p", code=2).err
    assert "No chat is filed under" in world.run("relink", "/p", "/q").out
