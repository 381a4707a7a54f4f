import json
import shutil
import time

import pytest

from backup_tool.errors import AppOpen
from backup_tool.system.processes import Process
from tests.support.claude_code import append
from tests.support.world import mostly_slow, posix_only, write


def is_fresh(path):
    return time.time() - path.stat().st_mtime < 600


def test_case_8_the_transcript_was_swept_and_its_side_folder_remains(world, claude):
    claude.subagent(claude.chat("c"), "agent-1")
    world.snapshot()
    claude.paths["c"].unlink()
    assert world.lost() == {"c": "vanished"}
    assert world.restore() == {"c": "restore"}


@pytest.mark.parametrize("how", [[], ["latest", "--exact"]])
def test_case_9_every_restored_file_is_dated_now(world, claude, how):
    claude.subagent(claude.chat("c", slug="bold-plan"), "agent-1")
    for name in ("file-history/c/a@v1", "projects/-p-api/c/tool-results/r.txt", "plans/bold-plan.md"):
        write(claude.root / name, name)
    for name in (
        "projects/-p-api/memory/MEMORY.md",
        "history.jsonl",
        "tasks/c/1.json",
        "todos/c-agent-c.json",
    ):
        write(claude.root / name, name)
    claude.age(90)
    whole = world.state()
    world.snapshot()
    world.wipe()
    assert "dated today" in world.run("restore", "--yes", *how).out
    assert world.state() == whole
    assert all(is_fresh(world.home / name) for name in whole)


@posix_only
def test_case_10_projects_is_a_link_to_another_disk(world, claude):
    disk = world.folder / "disk"
    disk.mkdir()
    claude.root.mkdir()
    (claude.root / "projects").symlink_to(disk)
    claude.chat("c")
    world.snapshot()
    claude.delete("c")
    assert world.restore() == {"c": "restore"}
    assert (disk / "-p-api/c.jsonl").exists()
    assert (claude.root / "projects").is_symlink()
    disk.rename(world.folder / "unplugged")
    assert world.lost() == {}


def test_case_11_only_the_title_records_are_left(world, claude):
    claude.chat("c", "one", "two")
    world.snapshot()
    write(claude.paths["c"], "")
    claude.rename("c", "Named since")
    assert world.changes() == {"c": "shrunk"}
    world.snapshot()
    assert world.restore() == {"c": "restore"}
    assert (world.texts("c", "--snapshot", "now"), world.chats()["c"]["title"]) == (
        ["one", "two"],
        "Named since",
    )


def test_case_12_half_an_emoji(world, claude):
    claude.chat("c", "half \ud83d", "two")
    claude.rename("c", "title \ud83d")
    world.snapshot()
    whole = world.state()
    claude.delete("c")
    assert world.chats()["c"]["title"] == "title \ufffd"
    assert "half \ufffd" in world.run("show", "c").out
    world.restore()
    assert world.state() == whole


def test_case_13_one_project_under_two_folder_names(world, claude):
    claude.chat("upper", project="X:\\한글", folder="X-----")
    claude.chat("lower", project="X:\\한글", folder="x-----")
    claude.record("lower", "user", "later, elsewhere", cwd="X:\\한글\\src")
    assert {chat["project"] for chat in world.chats("--project", "한글").values()} == {"X:\\한글"}
    assert len(world.chats("--project", "한글")) == 2


@pytest.mark.parametrize("keep", mostly_slow([0.5, 0, 0.9]))
def test_a_transcript_cut_short_is_extended(world, claude, keep):
    claude.chat("c", "one", "two", "three")
    whole = claude.paths["c"].read_bytes()
    world.snapshot()
    write(claude.paths["c"], whole[: int(len(whole) * keep)])
    assert world.restore() == {"c": "restore"}
    assert claude.paths["c"].read_bytes() == whole


@pytest.mark.parametrize("harm", mostly_slow(["cut", "garbled"]))
def test_diverged_transcripts_are_both_kept(world, claude, harm):
    claude.chat("c", "one", "two", "three")
    write(claude.root / "file-history/c/a@v1", "old")
    world.snapshot()
    *start, last = claude.paths["c"].read_bytes().splitlines(keepends=True)
    write(claude.paths["c"], b"".join(start) + (last[:20] + b"\n") * (harm == "garbled"))
    claude.say("c", "not three", after=2)
    before = world.state()
    assert world.restore() == {"c": "copy"}
    (copy,) = world.chats().keys() - {"c"}
    assert before.items() <= world.state().items()
    assert (world.texts(copy), world.chats()[copy]["title"]) == (
        ["one", "two", "three"],
        "About c (restored copy)",
    )
    assert (claude.root / f"file-history/{copy}/a@v1").exists()
    assert (world.lost(), world.restore("--chat", "c")) == ({}, {"c": "unchanged"})
    world.undo()
    assert world.state() == before
    assert world.restore("--overwrite") == {"c": "restore"}
    assert world.texts("c") == ["one", "two", "three"]


@pytest.mark.slow
def test_a_copy_gets_the_saved_plan_under_a_name_of_its_own(world, claude):
    claude.chat("c", "one", "two", "three", slug="bold-plan")
    plan = write(claude.root / "plans/bold-plan.md", "the first steps")
    world.snapshot()
    write(claude.paths["c"], b"".join(claude.paths["c"].read_bytes().splitlines(keepends=True)[:-1]))
    claude.say("c", "not three", after=2)
    write(plan, "other steps")
    assert world.restore() == {"c": "copy"}
    (copy,) = world.chats().keys() - {"c"}
    records = map(json.loads, claude.paths["c"].with_stem(copy).read_bytes().splitlines())
    (name,) = {record["slug"] for record in records if "slug" in record}
    assert (plan.read_text(), plan.with_stem(name).read_text()) == ("other steps", "the first steps")


def test_a_file_in_an_unknown_format_is_never_replaced(world, claude):
    claude.chat("c")
    world.snapshot()
    write(claude.paths["c"], '{"kind": "turn", "says": "migrated, and newer"}\n')
    assert world.restore() == {"c": "copy"}
    assert b"migrated" in claude.paths["c"].read_bytes()


def test_a_chat_whose_project_moved_is_mended_where_it_is(world, claude):
    claude.subagent(claude.chat("c", "one", "two"), "agent-1")
    start = claude.paths["c"].read_bytes()
    claude.say("c", "three")
    world.snapshot()
    shutil.rmtree(claude.root / "projects")
    write(claude.root / "projects/-moved/c.jsonl", start)
    assert world.restore() == {"c": "restore", "agent-1": "restore"}
    assert [folder.name for folder in (claude.root / "projects").iterdir()] == ["-moved"]
    assert world.changes() == {"c": "moved", "agent-1": "moved"}


def test_a_note_that_was_deleted_from_memory_stays_deleted(world, claude):
    claude.chat("c")
    notes = [write(claude.root / f"projects/-p-api/memory/{name}.md", name) for name in ("kept", "wrong")]
    world.snapshot()
    claude.delete("c")
    notes[1].unlink()
    world.restore()
    assert [note.exists() for note in notes] == [True, False]


@pytest.mark.parametrize("folder", mostly_slow(["Library/Application Support", "AppData/Roaming"]))
def test_the_desktop_record_comes_back_with_its_chat(world, claude, folder):
    claude.chat("c", entrypoint="claude-desktop")
    fields = {"sessionId": "local_1", "cliSessionId": "c", "title": "In the sidebar"}
    record = write(world.home / folder / "Claude/claude-code-sessions/account/org/local_1.json", fields)
    claude.age(90)
    whole = world.state()
    world.snapshot()
    record.unlink()
    assert (world.lost(), world.restore()) == ({"c": "unlisted"}, {"c": "relist"})
    record.unlink()
    claude.delete("c")
    assert [(c["title"], c["expired"]) for c in world.json("lost")["chats"]] == [("In the sidebar", False)]
    world.restore()
    assert world.state() == whole


@pytest.mark.parametrize(
    ("open_chat", "allowed"), [("other", {"gone", "cut"}), ("cut", {"gone"}), (None, {"gone"})]
)
def test_which_changes_an_open_client_allows(world, claude, open_chat, allowed):
    for name in ("gone", "cut", "other"):
        claude.chat(name)
    world.snapshot()
    claude.delete("gone")
    write(claude.paths["cut"], "")
    if open_chat:
        append(claude.root / "sessions/7.json", {"pid": 7, "sessionId": open_chat})
    client = Process(7, "claude", paths_in_use=lambda: [str(world.home)])
    chatbak = world.api(processes=lambda: [client])
    for name in ("gone", "cut"):
        if name in allowed:
            assert chatbak.restore(chats=[name]).applied
        else:
            with pytest.raises(AppOpen, match="pid 7"):
                chatbak.restore(chats=[name])
