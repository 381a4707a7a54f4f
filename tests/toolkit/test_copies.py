"""What holds for every format that keeps a chat's messages in a file which a restore may have to replace."""

import json

import pytest

from backup_tool.toolkit.copies import Copy
from tests.support.cline import ClassicHome, SdkHome
from tests.support.kiro import CliHome, CurrentHome, OldHome
from tests.support.world import tree, write

FOUR = ("one", "two", "three", "four")
DOCUMENTS = (ClassicHome, SdkHome, OldHome)
every_format = pytest.mark.parametrize("app", [*DOCUMENTS, CurrentHome, CliHome], indirect=True)
documents = pytest.mark.parametrize("app", DOCUMENTS, indirect=True)


@pytest.fixture
def app(request, world):
    return request.param(world.home)


@every_format
def test_a_shrunk_chat_is_made_whole(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    app.rewrite(chat, "one", "two")
    state = world.state()
    assert world.changes() == {chat: "shrunk"}
    assert world.restore() == {chat: "restore"}
    assert world.texts(chat, "--snapshot", "now") == list(FOUR)
    world.undo()
    assert world.state() == state


@every_format
def test_a_chat_that_went_on_differently_is_replaced_only_on_request(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    new_ids = {"gap": 7} if isinstance(app, ClassicHome | OldHome) else {}
    app.rewrite(chat, "one", "two", "five", "six", **new_ids)
    assert world.restore() == {chat: "copy"}
    assert world.texts(chat, "--snapshot", "now") == ["one", "two", "five", "six"]
    world.undo()
    assert world.restore("--overwrite") == {chat: "restore"}
    assert world.texts(chat, "--snapshot", "now") == list(FOUR)


@every_format
def test_a_chat_that_grew_is_left_alone(world, app):
    chat = app.chat("c", "one", "two")
    world.snapshot()
    app.rewrite(chat, *FOUR)
    files = tree(world.home)
    assert world.changes() == {chat: "grown"}
    assert world.restore("--chat", chat) == {chat: "unchanged"}
    assert tree(world.home) == files


@every_format
def test_undo_spares_a_chat_that_was_continued_and_its_entry(world, app):
    continued, untouched = app.chat("a", "one", "two"), app.chat("b", "one", "two")
    world.snapshot()
    app.delete(continued)
    app.delete(untouched)
    world.restore()
    app.rewrite(continued, *FOUR)
    newer = app.chat("newer", "one", "two")
    assert {c["id"]: c["action"] for c in world.undo(code=3)["chats"]} == {
        continued: "conflict",
        untouched: "undo",
    }
    assert app.listed() == set(world.chats("--snapshot", "now")) == {continued, newer}
    assert world.texts(continued) == list(FOUR)


@every_format
def test_a_file_that_was_cut_off_comes_back(world, app):
    chat = app.chat("c", *FOUR)
    files = tree(world.home)
    world.snapshot()
    whole = app.transcript(chat).read_bytes()
    write(app.transcript(chat), whole[: len(whole) * 2 // 3])
    assert world.changes() == {chat: "shrunk" if app.transcript(chat).suffix == ".jsonl" else "damaged"}
    world.restore()
    assert tree(world.home) == files


@documents
def test_a_broken_file_keeps_the_messages_that_no_snapshot_has(world, app):
    chat = app.chat("c", "one", "two")
    world.snapshot()
    app.rewrite(chat, *FOUR, "five", "six")
    whole = app.transcript(chat).read_bytes()
    broken = write(app.transcript(chat), whole[: whole.index(b"five")] + b"\0" * 9).read_bytes()
    state = world.state()
    assert world.restore() == {chat: "repair"}
    assert json.loads(app.transcript(chat).read_bytes())
    assert world.texts(chat) == list(FOUR)
    assert [path.read_bytes() for path in world.home.rglob("*.damaged-*")] == [broken]
    assert (list(world.chats()), world.lost()) == ([chat], {})
    world.undo()
    assert world.state() == state


@every_format
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_other_spellings_of_a_file_are_the_same_chat(world, app, encoding):
    app.chat("c", "Pourquoi ? é日本", "two")
    world.snapshot()
    for path in world.home.rglob("*.json*"):
        write(path, ("\r\n" + path.read_text().replace("\n", "\r\n\r\n")).encode(encoding))
    assert world.changes() == {}


@every_format
def test_only_chats_that_changed_are_parsed_again(world, app, files_have_settled, monkeypatch):
    changed, _ = app.chat("a", "one", "two"), app.chat("b", "one", "two")
    world.snapshot()
    app.rewrite(changed, *FOUR)
    parsed = []
    monkeypatch.setattr(Copy.chat, "func", lambda copy: parsed.append(copy.id) or copy.examine())
    assert world.changes() == {changed: "grown"}
    world.snapshot()
    assert parsed == [changed, changed]
