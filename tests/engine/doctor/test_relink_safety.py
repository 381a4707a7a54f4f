"""Relinks that meet other files, what people did by hand, or an interruption."""

import json
import shutil

import pytest

from tests.contract.test_every_app import HOMES
from tests.engine.doctor.test_relink import WITHOUT_RELINK, relink
from tests.support.doctor import md5
from tests.support.interruptions import interruptions
from tests.support.world import posix_only, sql, tree, write

pytestmark = pytest.mark.slow


def test_two_versions_of_a_chat_are_not_moved_onto_each_other(world, claude):
    claude.chat("c")
    write(claude.root / "projects/-earlier/c.jsonl", claude.paths["c"].read_bytes())
    claude.say("c", "only in one", "of them")
    assert relink(world, "/p/api", "/q", code=3) == {"c": "conflict"}
    assert b"only in one" in b"".join(tree(claude.root).values())


def test_two_projects_mapped_to_one_keep_both_memories(world, claude):
    for name in "ab":
        claude.chat(name, project=f"/{name}")
        write(claude.root / f"projects/-{name}/memory/MEMORY.md", f"notes on {name}")
    world.snapshot()
    world.wipe()
    world.restore("--map", "/a=/q", "--map", "/b=/q")
    assert {b"notes on a", b"notes on b"} <= set(tree(claude.root).values())


@posix_only
@pytest.mark.parametrize("link", ["-q", "-p-api"])
def test_a_link_between_the_old_folder_and_the_new_loses_nothing(world, claude, link):
    claude.chat("c", "one", "two")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    old, new = claude.root / "projects/-p-api", claude.root / "projects/-q"
    if link == "-q":
        new.symlink_to(old)
    else:
        old.symlink_to(old.rename(new))
    assert relink(world, "/p/api", "/q") == {"c": "relink"}
    assert world.texts("c") == ["one", "two"]
    assert (new / "c.jsonl").exists()
    assert (new / "memory/MEMORY.md").read_text() == "notes"


@posix_only
def test_a_link_between_cursors_folders_loses_nothing(world, cursor):
    cursor.cli_chat("cli", "one", "two")
    cursor.chat("editor", "one", "two", project="/p/api")
    folders = world.home / ".cursor"
    (folders / "chats" / md5("/q")).symlink_to(folders / "chats" / md5("/p/api"))
    (folders / "projects/q").symlink_to(folders / "projects/p-api")
    relink(world, "/p/api", "/q", code=None)
    assert cursor.transcript("editor", "/q").exists()
    assert world.texts("cli")[-2:] == ["one", "two"]


def test_a_folder_that_was_copied_by_hand_is_not_in_the_way(world, claude):
    claude.chat("c")
    shutil.copytree(claude.root / "projects/-p-api", claude.root / "projects/-q")
    before = world.state()
    assert relink(world, "/p/api", "/q") == {"c": "relink"}
    assert list(tree(claude.root)) == ["projects/-q/c.jsonl"]
    world.undo()
    assert world.state() == before


def test_a_project_that_stays_keeps_its_memory(world, claude):
    claude.chat("moves"), claude.chat("stays", project="/p-api")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    assert relink(world, "/p/api", "/q") == {"moves": "relink"}
    assert {path.parts[-3] for path in claude.root.rglob("MEMORY.md")} == {"-p-api", "-q"}


def test_memory_moves_after_its_chats_have_expired(world, claude):
    claude.chat("other", project="/elsewhere")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    relink(world, "/p/api", "/q")
    assert [path.parts[-3] for path in claude.root.rglob("MEMORY.md")] == ["-q"]


def test_memory_arrives_wherever_a_relink_is_interrupted(world, claude, monkeypatch):
    claude.subagent(claude.chat("c"), "agent-1")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    for _ in interruptions(world, monkeypatch, "relink", "/p", "/q"):
        assert {path.split("/")[1] for path in tree(claude.root)} == {"-q-api"}
        assert len(tree(claude.root)) == 4


def test_offsets_are_right_wherever_a_relink_is_interrupted(world, codex, project, monkeypatch):
    parent = codex.chat("parent")
    forks = codex.chat("fork", fork_of=parent), codex.chat("far", fork_of=parent, cwd="/elsewhere")
    codex.update(forks[1], cwd="/elsewhere")
    for stop in interruptions(world, monkeypatch, "relink", "/p", project):
        sizes = {chat: path.stat().st_size for chat, path in codex.paths.items()}
        for fork in forks:
            base = json.loads(codex.paths[fork].read_bytes().splitlines()[0])["payload"]["history_base"]
            assert base["end_byte_offset"] == sizes[parent], stop
        ends = dict(sql(codex.history, "SELECT * FROM thread_history_projection_state"))
        assert ends.items() <= sizes.items(), stop


@pytest.mark.parametrize("home", [home for home in HOMES if not home.id.startswith(WITHOUT_RELINK)])
def test_every_app_finishes_an_interrupted_relink(world, project, home, monkeypatch):
    chat = home[1](world.home).chat("c", "one", "two")
    old, texts = world.chats()[chat]["project"] or "/p", world.texts(chat)
    for stop in interruptions(world, monkeypatch, "relink", old, project):
        assert (world.chats()[chat]["project"], world.texts(chat)) == (str(project), texts), stop
        assert world.json("doctor")["findings"] == [], stop


@pytest.mark.parametrize("new", ["/q", "/r", "/s", "/t"])  # whose hashes sort before and after the old one's
def test_cursor_leaves_nothing_behind_wherever_a_relink_is_interrupted(world, cursor, monkeypatch, new):
    cursor.chat("editor")
    cursor.cli_chat("cli", "one", "two")
    for stop in interruptions(world, monkeypatch, "relink", "/p", new):
        files = [path for path in tree(world.home / ".cursor") if "set-aside" not in path]
        assert [path for path in files if md5("/p/api") in path or "/p-api/" in path] == [], stop
        assert (world.texts("cli")[-2:], world.chats()["cli"]["project"]) == (["one", "two"], f"{new}/api")


def test_a_second_relink_fits_a_fork_to_a_parent_from_before_the_move(world, codex, project):
    parent = codex.chat("parent")
    fork = codex.chat("fork", fork_of=parent)
    world.snapshot()
    relink(world, "/p", project)
    codex.delete(parent)
    world.restore()
    relink(world, "/p", project)
    base = json.loads(codex.paths[fork].read_bytes().splitlines()[0])["payload"]["history_base"]
    assert base["end_byte_offset"] == codex.paths[parent].stat().st_size


def test_undo_leaves_the_memory_beside_a_chat_that_went_on(world, claude):
    claude.chat("c")
    write(claude.root / "projects/-p-api/memory/MEMORY.md", "notes")
    relink(world, "/p/api", "/q")
    claude.paths["c"] = claude.root / "projects/-q/c.jsonl"
    claude.say("c", "more", "work")
    world.undo(code=3)
    assert {path.parts[-3] for path in claude.root.rglob("MEMORY.md")} == {"-p-api", "-q"}


@pytest.mark.parametrize(("days", "warns"), [(3, False), (28, True), (45, True)])
def test_a_relink_warns_of_chats_that_are_about_to_expire(world, claude, project, days, warns):
    claude.chat("c")
    claude.age(days)
    assert ("chatbak snapshot" in world.run("relink", "/p/api", project, "--yes").out) == warns


def test_the_placeholder_in_doctors_advice_is_not_taken_for_a_folder(world, claude):
    claude.chat("c")
    assert "in place of NEW" in world.run("relink", "/p/api", "NEW", "--yes", code=2).err
    assert claude.paths["c"].exists()


def test_a_relink_to_a_folder_above_is_not_made_twice(world, claude):
    claude.chat("top", project="/p/api"), claude.chat("nested", project="/p/api/api")
    assert relink(world, "/p/api", "/p").keys() == {"top", "nested"}
    assert "before" in world.run("relink", "/p/api", "/p", "--yes").out
    assert {name: chat["project"] for name, chat in world.chats().items()} == {
        "top": "/p",
        "nested": "/p/api",
    }
    world.undo()
    assert relink(world, "/p/api", "/p").keys() == {"top", "nested"}
    for mark in world.repo.glob("undo/*.done.json"):  # as if it had been cut short
        mark.unlink()
    assert "undo` first" in world.run("relink", "/p/api", "/p", "--yes", code=1).err
