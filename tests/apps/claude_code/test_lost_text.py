"""Transcripts that keep their ids and lose their words, and those that hold words in a new way."""

import json
from functools import partial
from types import SimpleNamespace

import pytest

from backup_tool.apps.claude_code.layout import TranscriptFile
from backup_tool.apps.claude_code.transcript import TranscriptSummary, messages_in
from backup_tool.model.view import Tree
from tests.support.claude_code import append
from tests.support.world import write

PROSE = "These words are in a place where no reader has looked before."


def edit(path, text, change):
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    change(next(record for record in records if text in json.dumps(record)))
    path.unlink()
    append(path, *records)


@pytest.mark.parametrize(
    ("text", "change"),
    [
        pytest.param("a prompt", lambda record: record["message"].update(content=""), marks=pytest.mark.soak),
        ("a reply", lambda record: record["message"]["content"][0].update(text="a re")),
        ("a reply", lambda record: record.update(message={})),
        pytest.param(
            "typed", lambda record: record["message"]["content"][1].update(text=""), marks=pytest.mark.soak
        ),
        pytest.param(
            "its output",
            lambda record: record["message"]["content"][0].update(content=""),
            marks=pytest.mark.soak,
        ),
    ],
    ids=["blanked", "cut", "emptied", "beside injected text", "tool result"],
)
def test_lost_text_comes_back_and_newer_turns_stay(world, claude, text, change):
    path = claude.paths[claude.chat("c", "a prompt", "a reply")]
    claude.record("c", "user", [{"type": "tool_result", "content": "its output"}])
    claude.record("c", "user", [{"type": "text", "text": t} for t in ("<ide_opened_file>a.py", "typed")])
    world.snapshot()
    claude.say("c", "newer", "turns")
    whole = path.read_bytes()
    edit(path, text, change)
    world.snapshot()
    assert world.lost() == {"c": "shrunk"}
    harmed = world.state()
    assert world.restore().keys() == {"c"}
    assert (path.read_bytes(), world.lost(), list(world.chats())) == (whole, {}, ["c"])
    world.undo()
    assert world.state() == harmed


def test_a_transcript_that_the_client_cannot_open_is_damaged(world, claude):
    path = claude.paths[claude.chat("c", "one", "two")]
    saved = path.read_bytes()
    world.snapshot()
    claude.say("c", "in no snapshot")
    unreadable = write(path, path.read_text().encode("utf-16")[:-1]).read_bytes()
    assert (world.lost(), world.restore()) == ({"c": "damaged"}, {"c": "restore"})
    assert path.read_bytes() == saved
    assert [kept.read_bytes() for kept in path.parent.glob("*.damaged-*")] == [unreadable]


@pytest.mark.parametrize("has_newer_turns", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_transcript_in_utf_16_gets_every_turn_of_its_own_and_of_the_snapshot(
    world, claude, has_newer_turns
):
    path = claude.paths[claude.chat("c", "one", "two é 👩‍🔧")]
    earlier = path.read_bytes()
    claude.say("c", "three")
    world.snapshot()
    if has_newer_turns:
        claude.say("c", "in no snapshot")
    whole = path.read_bytes()
    write(path, (whole if has_newer_turns else earlier).decode().encode("utf-16"))
    assert (world.lost(), world.restore()) == ({"c": "damaged"}, {"c": "restore"})
    assert path.read_bytes() == whole


def test_the_catalogue_measures_messages_as_they_are_shown(world, claude):
    claude.chat("c", " typed ", "a reply\n")
    thoughts = [{"type": "thinking", "thinking": text} for text in (" hm", "", "so ")]
    claude.record("c", "assistant", [*thoughts, {"type": "tool_use", "name": "Read"}, {"type": "tool_use"}])
    claude.record("c", "user", [{"type": "tool_result", "content": each} for each in ("", "out", [], [{}])])
    tree = SimpleNamespace(open=lambda _path: claude.paths["c"].open("rb"))
    tree.read_log = partial(Tree.read_log, tree)
    place = TranscriptFile(tree, "projects/p/c.jsonl", "c", "projects/p", None, None)
    shown = [message.size for message in messages_in(place, ())]
    assert list(TranscriptSummary(place).tally.sizes.values()) == shown == [5, 7, 6, 1]


@pytest.mark.parametrize(
    "record",
    [
        {"turns": [{"said": "hi"}]},
        {"type": "turn", "body": [{"says": PROSE}]},
        pytest.param(
            {"type": "user-v2", "message": {"role": "user", "content": "hi"}}, marks=pytest.mark.soak
        ),
        pytest.param(
            {"type": "user", "uuid": "u", "message": {"role": "user", "parts": [{"text": "hi"}]}},
            marks=pytest.mark.soak,
        ),
        pytest.param(
            {"type": "assistant", "uuid": "u", "message": {"content": [{"type": "prose", "value": PROSE}]}},
            marks=pytest.mark.soak,
        ),
    ],
    ids=["no kind", "new kind", "new name", "new body", "new block"],
)
def test_words_in_a_new_shape_are_reported_although_the_rest_reads(world, claude, record, files_have_settled):
    append(claude.paths[claude.chat("c", "one", "two")], record)
    (warning,) = world.snapshot()["warnings"]
    assert "c.jsonl" in warning
    assert world.texts("c")[:2] == ["one", "two"]
    claude.chat("other")
    world.snapshot()
    manifests = sorted((json.loads(p.read_bytes()) for p in world.repo.glob("snapshots/*")), key=str)
    assert ["c.jsonl" in json.dumps(manifest) for manifest in manifests] == [True, True]


def test_words_in_a_new_shape_are_reported_in_a_second_transcript_too(world, claude, files_have_settled):
    path = claude.paths[claude.chat("c", "one", "two")]
    append(write(claude.root / "projects/-z-other/c.jsonl", path.read_bytes()), {"turns": [{"said": "hi"}]})
    world.snapshot()
    claude.chat("other")
    world.snapshot()
    assert ["-z-other" in path.read_text("utf-8") for path in world.repo.glob("snapshots/*")] == [True, True]


def test_a_transcript_whose_turns_are_now_in_a_new_shape_is_not_replaced(world, claude):
    path = claude.paths[claude.chat("c")]
    world.snapshot()
    path.unlink()
    append(path, {"type": "ai-title", "aiTitle": "About c"}, {"type": "turn", "says": PROSE})
    migrated = path.read_bytes()
    assert (world.restore(), path.read_bytes()) == ({"c": "copy"}, migrated)


def test_a_new_file_in_a_side_folder_is_reported_and_restored(world, claude):
    path = write(claude.paths[claude.chat("c")].with_suffix("") / "transcript.v2", PROSE)
    (warning,) = world.snapshot()["warnings"]
    assert "transcript.v2" in warning
    claude.delete("c")
    assert (world.restore(), path.read_text()) == ({"c": "restore"}, PROSE)


def test_new_kinds_of_notes_are_no_news(world, claude):
    claude.chat("c")
    append(claude.paths["c"], {"type": "new-latch", "state": "on", "cwd": f"/p/{PROSE}"})
    append(claude.paths["c"], {"type": "api-request-blob", "message": {"content": PROSE}})
    claude.record("c", "assistant", [{"type": "web_search_tool_result", "content": PROSE}])
    write(
        claude.root / "projects/-p-api/c/subagents/workflows/w/journal.jsonl", {"type": "x", "result": PROSE}
    )
    assert world.snapshot()["warnings"] == []
