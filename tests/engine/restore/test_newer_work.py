"""Restore and undo in the corners where they could take away something newer."""

import pytest
import zstandard

from tests.apps.codex.test_reading import compress
from tests.support.claude_code import append
from tests.support.codex import CodexHome
from tests.support.cursor import line
from tests.support.world import mostly_slow, tree, write


def on_disk(world, text):
    return any(text.encode() in data for data in tree(world.home).values())


def test_overwrite_of_a_fork_leaves_its_parent(world, codex):
    parent = codex.chat("p")
    end = codex.end_of(parent)
    fork = codex.chat("f", fork_of=parent)
    codex.say(parent, "old turn", "old answer")
    world.snapshot()
    codex.delete(fork)
    codex.revert(parent, end)
    codex.say(parent, "NEW WORK", "new answer")
    assert world.lost() == {fork: "vanished"}
    world.run("restore", "--chat", fork, "--overwrite", "--yes")
    assert "NEW WORK" in world.texts(parent)


def test_overwrite_leaves_a_rewound_chat_that_was_not_lost(world, claude):
    claude.chat("p", "q1", "a1", "q2", "a2")
    claude.subagent("p", "agent-1")
    world.snapshot()
    claude.paths["agent-1"].unlink()
    claude.say("p", "NEW WORK", "new answer", after=2)
    assert world.lost() == {"agent-1": "vanished"}
    world.run("restore", "--overwrite", "--yes")
    assert on_disk(world, "NEW WORK")


@pytest.fixture(params=["claude", "codex"])
def rolled_back(request, world, claude):
    """An app's home, and a chat in it that lost its last turn after the snapshot."""
    own = claude if request.param == "claude" else CodexHome(world.home, mode="legacy")
    chat = own.chat("c")
    path = own.paths[chat]
    short = path.read_bytes()
    own.say(chat, "q2", "a2")
    world.snapshot()
    write(path, short)
    return own, chat


def test_restore_keeps_newer_text_in_a_damaged_line(world, rolled_back):
    own, chat = rolled_back
    path = own.paths[chat]
    short = path.read_bytes()
    own.say(chat, "NEWER PROMPT")
    write(path, short + path.read_bytes()[len(short) :].replace(b"}\n", b"\n"))
    assert on_disk(world, "NEWER PROMPT")
    world.run("restore", "--yes")
    assert on_disk(world, "NEWER PROMPT")


def test_restore_keeps_newer_records_that_it_cannot_read(world, rolled_back):
    own, chat = rolled_back
    path = own.paths[chat]
    append(path, {"type": "turn", "uuid": "u9", "payload": {"role": "user", "text": "NEWER PROMPT"}})
    world.restore()
    assert on_disk(world, "NEWER PROMPT")


def test_undo_does_not_hide_a_compressed_chat_that_went_on(world):
    codex = CodexHome(world.home, mode="legacy")
    chat = codex.chat("c")
    path = codex.paths[chat]
    short = path.read_bytes()
    codex.say(chat, "q2", "a2")
    world.snapshot()
    write(path, short)
    world.restore()
    codex.say(chat, "NEW WORK", "answer")
    compress(path)
    assert "NEW WORK" in world.texts(chat)
    world.run("undo", "--yes", code=None)
    assert "NEW WORK" in world.texts(chat)


def test_undo_does_not_put_one_id_in_two_folders(world, claude):
    path = claude.paths[claude.chat("c")]
    short = path.read_bytes()
    claude.say("c", "q2", "a2")
    world.snapshot()
    write(path, short)
    world.restore()
    claude.say("c", "NEW WORK", "answer")
    path.parent.rename(path.parent.with_name("-p-renamed"))
    world.undo(code=None)
    assert len(list(claude.root.glob("projects/*/c.jsonl"))) == 1


def test_a_plain_restore_does_not_overwrite_a_compressed_twin(world):
    codex = CodexHome(world.home, mode="legacy")
    chat = codex.chat("c")
    path = codex.paths[chat]
    short = path.read_bytes()
    codex.say(chat, "q2", "a2")
    saved = path.read_bytes()
    packed = compress(path)
    world.snapshot()
    packed.unlink()
    write(path, saved)
    codex.say(chat, "NEW WORK", "answer")
    compress(path)
    write(path, short)  # as a sync program would
    world.restore()
    assert any(
        b"NEW WORK" in (zstandard.decompress(d) if ".zst" in n else d) for n, d in tree(world.home).items()
    )


def test_restore_that_stops_short_says_so(world, claude):
    claude.chat("other")
    path = claude.paths[claude.chat("c")]
    short = path.read_bytes()
    for number in range(4):
        write(path, short)
        claude.say("c", f"branch {number}", "answer", after=2)
        world.snapshot()
    claude.delete("c")
    result = world.run("restore", "--yes", code=None)
    assert (result.code, world.lost()) in ((0, {}), (3, {"c": "shrunk"}))


def test_a_garbled_archive_is_kept_beside_its_replacement(world):
    codex = CodexHome(world.home, mode="legacy")
    chat = codex.chat("c")
    path = codex.paths[chat]
    world.snapshot()
    codex.say(chat, "NEW WORK", "answer")
    path.rename(path.with_suffix(".jsonl.zst"))  # as if unpacked in place
    assert world.restore() == {chat: "restore"}
    assert on_disk(world, "NEW WORK")


def test_a_relink_leaves_an_archive_whose_end_does_not_unpack(world, codex):
    chat = codex.chat("c", "one", "two", "more than is unpacked at once " * 5000)
    packed = compress(codex.paths[chat])
    codex.say(chat, "NEW WORK", "answer")
    write(packed, packed.read_bytes() + b"garbage!" + codex.paths[chat].read_bytes())
    codex.paths[chat].unlink()
    assert "compressed file is damaged" in world.run("relink", "/p", "/q", "--yes", code=3).out
    assert b"NEW WORK" in packed.read_bytes()


def test_a_cursor_transcript_that_cannot_be_read_is_kept_beside_its_replacement(world, cursor):
    path = write(cursor.transcript("c"), line("user", "one") + line("assistant", "two"))
    world.snapshot()
    write(path, (path.read_text() + line("user", "NEW WORK")).replace("\n", ",\n"))
    assert world.restore() == {"c": "restore"}
    assert on_disk(world, "NEW WORK")


@pytest.mark.parametrize("chunked", mostly_slow([False, True]))
def test_cursor_lists_the_messages_that_are_newer_than_its_restored_list(world, cursor, chunked):
    cursor.chat("c", "one", "two", "dropped", "by an edit", chunked=chunked)
    cursor.say("c", "three", "four", after=2)
    world.snapshot()
    cursor.say("c", "NEW WORK", "answer")
    entries = [
        {"bubbleId": name, "type": 1 + n % 2} for n, (name, _) in enumerate(cursor.chats["c"]["messages"])
    ]
    cursor.put("composerData:c", '{"cut off')
    before = world.state()
    assert (world.restore(), world.lost()) == ({"c": "restore"}, {})
    assert world.texts("c", "--snapshot", "now") == ["one", "two", "three", "four", "NEW WORK", "answer"]
    assert cursor.get("composerData:c")["fullConversationHeadersOnly"] == entries
    assert not cursor.keys("composerConvHeaders:*")
    world.undo()
    assert world.state() == before


@pytest.mark.slow
def test_a_restore_that_takes_back_a_relink_says_how_to_repeat_it(world, rolled_back):
    _, chat = rolled_back
    old, new = world.chats()[chat]["project"], str(world.folder / "new")
    world.run("relink", old, new, "--yes")
    assert any(f'chatbak relink "{old}" "{new}"' in note for note in world.json("restore", "--yes")["notes"])
    world.run("relink", old, new, "--yes")
    assert (world.chats()[chat]["project"], world.texts(chat)[-1]) == (new, "a2")
