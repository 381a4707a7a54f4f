import shutil

import pytest
import zstandard

from tests.support.world import write


@pytest.fixture
def two_lost(world, claude, cursor):
    claude.subagent(claude.chat("old", "a secret question", "its answer", project="/p/old"), "agent-1")
    write(claude.root / "file-history/old/a@v1", "a secret file")
    cursor.clock += 90 * 86_400_000
    cursor.chat("new")
    claude.chat("stays")
    snapshot = world.snapshot()["id"]
    claude.delete("old")
    cursor.delete("new")
    return snapshot


@pytest.mark.parametrize(
    "choice", [["old"], ["--tool", "claude-code"], ["--project", "/p/old"], ["--before", "2026/7/1"]]
)
def test_a_dismissed_chat_leaves_lost_and_a_plain_restore(world, two_lost, choice):
    assert {chat["id"] for chat in world.json("dismiss", *choice)["chats"]} == {"old", "agent-1"}
    assert (list(world.lost()), world.lost("--dismissed").keys()) == (["new"], {"old", "agent-1"})
    assert "old" not in world.chats()
    assert world.texts("old")[0] == "a secret question"
    assert (world.restore(two_lost), world.restore()) == ({"new": "restore"}, {})
    world.run("dismiss", "--undo", *choice)
    assert world.lost().keys() == {"old", "agent-1"}


def test_it_still_comes_back_by_name_and_prune_keeps_it(world, two_lost):
    world.run("dismiss", "old", "new")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"] == []
    assert world.restore("--chat", "old")["old"] == "restore"


@pytest.mark.parametrize(
    ("args", "code"), [([], 2), (["stays"], 1), (["--before", "soon"], 2), (["--undo", "old"], 1)]
)
def test_what_cannot_be_dismissed(world, two_lost, args, code):
    world.run("dismiss", *args, code=code)
    assert len(world.lost()) == 3


def test_new_harm_to_a_dismissed_chat_is_a_new_loss(world, claude):
    claude.chat("c", "one", "two", "three")
    lines = claude.paths["c"].read_bytes().splitlines(keepends=True)
    for keep in (5, 4, 3):
        write(claude.paths["c"], b"".join(lines[:keep]))
        world.snapshot()
    world.run("dismiss", "c")
    assert world.lost() == {}
    claude.delete("c")
    assert (world.lost(), world.texts("c")[0]) == ({"c": "vanished"}, "one")


def test_a_dismissed_parent_comes_back_for_its_fork(world, codex):
    parent = codex.chat("parent")
    fork = codex.chat("fork", fork_of=parent)
    world.snapshot()
    for chat in (fork, parent):
        codex.delete(chat)
    world.run("dismiss", parent)
    assert world.restore() == {parent: "restore", fork: "restore"}


def test_a_transcript_is_dismissed_with_its_chat(world, cursor):
    cursor.cli_chat("c", "one", "two")
    write(cursor.transcript("c"), '{"role": "user", "content": "one"}\n')
    world.snapshot()
    shutil.rmtree(world.home / ".cursor")
    world.run("dismiss", "--tool", "cursor-cli")
    assert world.lost() == {}


def stored_bytes(world):
    packs = (pack.read_bytes() for pack in world.repo.glob("packs/*/*"))
    return b"".join(
        zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read() for data in packs
    )


def test_forget_asks_names_the_snapshots_and_lets_prune_erase_the_text(world, two_lost):
    world.run("dismiss", "old")
    world.run("forget", "old", code=2)
    assert two_lost[:8] in world.run("forget", "old", "--dry-run").out
    world.run("forget", "new", "--yes")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"] == []
    assert b"a secret" in stored_bytes(world)

    assert world.json("forget", "old", "--yes")["chats"][0]["snapshots"] == [two_lost]
    assert world.json("prune", "--keep-last", 1)["removed"] == [two_lost]
    assert b"a secret" not in stored_bytes(world)
    world.run("verify", "--deep")


def test_undo_takes_back_a_forget(world, two_lost):
    world.run("forget", "old", "new", "--yes")
    world.run("dismiss", "--undo", "old")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"] == []


def test_a_restored_chat_is_no_longer_forgotten(world, claude):
    claude.chat("other")
    claude.chat("c", "WANTED AFTER ALL", "answer")
    world.snapshot()
    claude.delete("c")
    world.run("forget", "c", "--yes")
    world.restore("--chat", "c")
    claude.delete("c")
    assert world.lost() == {"c": "vanished"}


def test_diff_promises_no_restore_of_a_dismissed_chat(world, claude):
    claude.chat("c")
    claude.chat("other")
    world.snapshot()
    claude.delete("c")
    world.snapshot()
    world.run("dismiss", "c")
    assert world.restore() == {}
    assert "brings back all" not in world.run("diff").out


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_forgotten_chats_plan_goes_with_it_unless_another_chat_needs_it(world, claude, is_shared):
    claude.chat("c", slug="bold-plan")
    claude.chat("other", slug="bold-plan" if is_shared else "another")
    (plan := claude.root / "plans/bold-plan.md").parent.mkdir()
    plan.write_text("the steps")
    first = world.snapshot()["id"]
    claude.delete("c"), plan.unlink()
    world.run("forget", "c", "--yes")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"] == ([] if is_shared else [first])
