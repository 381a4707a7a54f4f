"""Each place in a repository that can hold the text, and what stays true of the snapshots."""

import base64
import json
from contextlib import closing

import apsw
import pytest
import zstandard

from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.patching import Patcher
from backup_tool.sqlite.errors import find_corruption
from tests.engine.erase.conftest import MASKED, PRIVATE, WITH_KEY, erase, holders, ids, secret_id
from tests.support.archives import snapshot_unfiltered
from tests.support.claude_code import append
from tests.support.secrets import GITHUB, KEY_LINES, PASSWORD, PRIVATE_KEY, letters
from tests.support.world import overwrite, size_of, tree, write

slow = pytest.mark.slow
soak = pytest.mark.soak


def type_prompt(claude, chat, text, project="/p/api"):
    append(claude.root / "history.jsonl", {"display": text, "sessionId": chat, "project": project})


def extracted(world, snapshot, name):
    folder = world.folder / f"out-{snapshot}"
    world.run("restore", snapshot, "--to", folder)
    return tree(folder)[name]


def test_a_chat_goes_and_the_snapshots_keep_their_meaning(world, claude):
    for chat, texts in (("private", PRIVATE), ("other", ("kept", "yes")), ("dismissed", ("one", "two"))):
        claude.chat(chat, *texts)
        type_prompt(claude, chat, texts[0])
    claude.subagent("private", "helper", "Look up Initech", "Done")
    first = world.snapshot("--label", "before")
    world.run("nickname", "private", "Initech-deal")
    world.run("tag", "add", "other", "work")
    claude.delete("dismissed")
    world.snapshot()
    world.run("dismiss", "dismissed")
    before, files = world.json("snapshots")["snapshots"], tree(world.repo)

    plan = world.json("erase", "Initech-deal", "--dry-run")
    assert ({chat["id"] for chat in plan["chats"]}, plan["applied"]) == ({"private", "helper"}, False)
    assert "Add --yes" in world.run("erase", "private", code=2).err
    assert tree(world.repo) == files

    result = erase(world, "Initech-deal")
    assert (result["snapshots"], result["not_erased"]) == (2, [])
    assert {str(claude.paths["private"]), str(claude.root / "history.jsonl")} <= set(result["still_on_disk"])
    assert holders(world, "Initech") == []
    after = world.json("snapshots")["snapshots"]
    assert [(s["created"], s["label"]) for s in after] == [(s["created"], s["label"]) for s in before]
    assert [s["chats"] for s in after] == [s["chats"] - 2 for s in before]
    assert (
        json.loads(extracted(world, first["id"], ".claude/history.jsonl").splitlines()[0])["display"]
        == "kept"
    )
    assert (world.lost(), world.chats()["other"]["tags"]) == ({}, ["work"])
    assert erase(world, "private")["snapshots"] == 0
    world.run("verify", "--deep")
    world.run("prune", "--keep-last", 1)


@soak
def test_wrong_requests_change_nothing(world, claude, codex):
    claude.chat("private", *PRIVATE)
    parent = codex.chat("parent", "one", "two")
    fork = codex.chat("fork", "three", "four", fork_of=parent)
    world.snapshot()
    files = tree(world.repo)
    assert "Nothing was chosen" in world.run("erase", "--yes", code=2).err
    assert "There is no chat" in world.run("erase", "About private", "--yes", code=1).err
    assert "No chat is of" in world.run("erase", "--project", "/nowhere", "--yes", code=1).err
    assert f"Name {fork} too" in world.run("erase", parent, "--yes", code=2).err
    assert tree(world.repo) == files


@soak
def test_a_project_goes_with_its_memory_and_the_others_stay(world, claude, cursor):
    claude.chat("theirs", *PRIVATE, project="/p/client")
    write(claude.paths["theirs"].with_name("memory") / "MEMORY.md", "Initech likes tabs")
    type_prompt(claude, "long-gone", "Call Initech", "/p/client/web")
    cursor.chat("editor", *PRIVATE, project="/p/client")
    cursor.chat("mine", "one", "two")
    claude.chat("own", "one", "two")
    world.snapshot()
    assert erase(world, "--project", "client")["projects"] == ["/p/client"]
    assert holders(world, "Initech") == []
    world.wipe()
    assert world.restore() == {"mine": "restore", "own": "restore"}


@soak
def test_every_encoding_of_a_secret(world, claude, cursor):
    claude.chat("leaky", WITH_KEY, "ok")
    cursor.chat("editor", "one", "two")
    text = WITH_KEY.encode()
    wrapped = [text.hex(), base64.b64encode(b"x" + text).decode(), zstandard.compress(text * 9)]
    for number, value in enumerate([*wrapped, letters(3_000, 11) + " " + WITH_KEY * 99]):
        cursor.put(f"unknown:{number}", value)
    cursor.put(f"in a key: {GITHUB}", "")
    write(claude.root / "plans/plan.md", WITH_KEY.encode("utf-16"))
    world.snapshot("--label", f"with {GITHUB}")
    erase(world, "--secret", secret_id(world))
    assert holders(world, GITHUB[:20], GITHUB[-20:]) == []
    assert extracted(world, "latest", ".claude/plans/plan.md").decode("utf-16") == MASKED
    assert world.json("secrets")["secrets"] == []


@soak
def test_a_private_key_and_a_short_password(world, claude):
    claude.chat("leaky", PRIVATE_KEY, f"DB_PASSWORD={PASSWORD}")
    world.snapshot()
    listed = [secret["id"] for secret in world.json("secrets", "--possible")["secrets"]]
    erase(world, *(word for name in listed for word in ("--secret", name)))
    assert holders(world, PASSWORD, *KEY_LINES[:3]) == []
    assert world.texts("leaky", "--snapshot", "latest")[1].startswith("DB_PASSWORD=*~")


@soak
def test_free_pages_and_an_old_login_in_an_unfiltered_import(world, cursor):
    login = letters(60, 9)
    cursor.chat("kept", "one", "two")
    cursor.chat("private", *PRIVATE)
    cursor.put("cursorAuth/accessToken", login, "ItemTable")
    with closing(apsw.Connection(str(cursor.database))) as database:
        database.pragma("secure_delete", False)
        database.execute("INSERT INTO cursorDiskKV VALUES ('old', ?)", [f"Initech {login} " * 500])
        database.execute("DELETE FROM cursorDiskKV WHERE key = 'old'")
    snapshot_unfiltered(world)
    (world.folder / "unfiltered.tar.zst").unlink()
    erase(world, "--secret", secret_id(world, login))
    assert holders(world, login) == []
    erase(world, "private")
    assert holders(world, "Initech") == []


@pytest.mark.parametrize("offset", [pytest.param(0, marks=slow), pytest.param(4096, marks=soak)])
def test_a_corrupt_database_and_a_spare_copy(world, cursor, offset):
    cursor.chat("private", *PRIVATE)
    cursor.chat("leaky", WITH_KEY, "ok")
    write(cursor.database.with_name("state.vscdb.backup"), cursor.database.read_bytes())
    world.snapshot()
    overwrite(cursor.database, offset, b"garbage!" * 4)
    world.snapshot(code=3)
    erase(world, "private", "--secret", secret_id(world))
    assert holders(world, "Initech", GITHUB) == []
    world.wipe()
    assert world.restore() == {"leaky": "restore"}
    assert world.texts("leaky", "--snapshot", "now")[0] == MASKED


@slow
def test_a_partial_snapshot(world, claude, cursor):
    cursor.chat("private", *PRIVATE)
    cursor.chat("other", "one", "two")
    for text in (f"Initech draft {GITHUB}", "final"):
        cursor.put("checkpointId:private:1", text)
        cursor.put("checkpointId:other:1", f"other's {text.replace('Initech', 'own')}")
        world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert [each["partial"] for each in world.json("snapshots")["snapshots"]].count(True) == 1
    erase(world, "private", "--secret", secret_id(world))
    assert holders(world, "Initech", GITHUB) == []
    assert holders(world, "other's own draft *~")


@pytest.mark.parametrize("app", [pytest.param("cursor", marks=slow), pytest.param("codex", marks=soak)])
def test_undo_takes_back_all_but_the_erased_chat(world, request, app):
    app = request.getfixturevalue(app)
    private, other = app.chat("private", *PRIVATE), app.chat("other", "one", "two")
    world.snapshot()
    app.say(private, "Initech again")
    world.restore("latest", "--overwrite", "--chat", private)
    app.delete(other)
    world.restore("--chat", other)
    erase(world, private)
    assert holders(world, "Initech", "About private") == []
    world.undo()
    assert world.lost() == {other: "vanished"}
    state = world.state()
    world.undo(code=None)
    assert world.state() == state
    world.run("prune")
    world.run("verify", "--deep")


def test_undo_has_nothing_left_to_take_back(world, claude):
    claude.chat("private", *PRIVATE)
    world.snapshot()
    claude.delete("private")
    world.restore()
    erase(world, "private")
    assert (world.undo()["actions"], claude.listed()) == ([], {"private"})


@soak
def test_rewritten_pages_are_shared_between_snapshots(world, cursor):
    cursor.chat("leaky", WITH_KEY, f" {GITHUB} ".join(letters(2_000, 20 + n) for n in range(100)))
    cursor.chat("private", *PRIVATE)
    for day in range(5):
        cursor.chat(f"day{day}", letters(900, day + 10), "ok")
        world.snapshot()
    size = size_of(world.repo / "packs")
    erase(world, "private", "--secret", secret_id(world))
    assert holders(world, "Initech", GITHUB) == []
    assert size_of(world.repo / "packs") < 1.5 * size  # five copies of the masked pages would be five times
    assert world.texts("day2", "--snapshot", "latest~1")[0] == letters(900, 12)


def test_text_that_stays_is_named_each_time(world, claude):
    claude.chat("private", *PRIVATE)
    write(claude.root / "plans/notes.md", f"Copied by hand: {PRIVATE[0]}")
    world.snapshot()
    for chats in (["private"], []):
        assert erase(world, *chats, code=3)["not_erased"] == [
            ".claude/plans/notes.md still holds some of the text."
        ]
    assert "still in the repository" in world.run("status", code=4).out


@soak
def test_a_chat_that_quotes_an_erased_one_is_named_and_stays(world, claude):
    claude.chat("private", *PRIVATE)
    claude.chat("quoting", f"It said: {PRIVATE[0]}", "ok")
    world.snapshot()
    assert "claude-code:quoting" in erase(world, "private")["warnings"][0]


@soak
def test_an_import_does_not_bring_it_back(world, claude):
    claude.chat("private", *PRIVATE)
    claude.chat("other")
    world.snapshot()
    world.run("archive", "latest", archive := world.home / "old.tar.zst")
    erase(world, "private")
    assert world.json("import", archive)["chats"] == 1
    assert holders(world, "Initech") == []


@pytest.mark.parametrize(
    "label", [pytest.param((), marks=slow), pytest.param(("--label", "pinned"), marks=soak)]
)
def test_a_forgotten_chats_prompts_go_with_its_last_copy(world, claude, label):
    for chat, texts in (("private", PRIVATE), ("other", ("kept", "yes"))):
        claude.chat(chat, *texts)
        type_prompt(claude, chat, texts[0])
    world.snapshot(*label)
    claude.delete("private")
    latest = world.snapshot()["id"]
    world.run("forget", "private", "--yes")
    world.run("prune", "--keep-last", 1)
    assert bool(holders(world, "Initech")) == bool(label)
    assert len(extracted(world, latest, ".claude/history.jsonl").splitlines()) == (2 if label else 1)
    assert len(ids(world)) == (2 if label else 1)
    world.run("verify", "--deep")


@soak
def test_an_ignored_project_can_be_erased_from_older_snapshots(world, claude):
    claude.chat("theirs", *PRIVATE, project="/p/client")
    claude.chat("own")
    world.snapshot()
    world.run("ignore", "/p/client")
    erase(world, "--project", "/p/client")
    world.snapshot()
    assert holders(world, "Initech") == []


@soak
@pytest.mark.parametrize("app", ["claude", "codex", "cursor"])
def test_a_masked_copy_never_overwrites_its_original(world, request, app):
    chat = request.getfixturevalue(app).chat("leaky", WITH_KEY, "ok")
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    for options in (("--chat", chat), ("--chat", chat, "--overwrite"), ("--exact",)):
        world.restore("latest", *options)
        assert not any(b"*~*~" in data for data in tree(world.home).values())
    assert (world.chats().keys(), world.lost()) == ({chat}, {})


@soak
def test_a_prefix_of_an_erased_chat_never_means_another(world, claude):
    claude.chat("private-1", *PRIVATE)
    claude.chat("private-2")
    world.snapshot()
    claude.delete("private-1")
    erase(world, "private-1")
    assert "2 chats match" in world.run("erase", "private", "--yes", code=1).err


@soak
def test_a_row_that_does_not_unpack_is_named_and_the_others_are_masked(world, cursor):
    cursor.chat("leaky", WITH_KEY, "ok")
    cursor.put("unknown", zstandard.FRAME_HEADER + b"\xff" * 40)
    world.snapshot()
    (problem,) = erase(world, "--secret", secret_id(world), code=3)["not_erased"]
    assert "state.vscdb: it holds compressed data" in problem
    assert holders(world, GITHUB) == []


@slow
def test_nothing_is_replaced_if_a_rewritten_database_has_lost_a_row(world, cursor, monkeypatch):
    def zero_the_cells(page, ranges):
        return page if page[0] != 13 else page[:-40] + bytes(40)

    cursor.chat("private", *PRIVATE)
    cursor.chat("other", "one", "two")
    snapshot = world.snapshot()["id"]
    monkeypatch.setattr("backup_tool.sqlite.scrub.with_zeros", zero_the_cells)
    assert "Nothing was deleted" in world.run("erase", "private", "--yes", code=1).err
    assert ids(world) == [snapshot]
    world.run("verify", "--deep")


@slow
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_large_database_is_checked_by_its_changed_pages(world, cursor, monkeypatch, is_damaged):
    def miscount_free_bytes(page):
        return page[:7] + b"\x30" + page[8:] if is_damaged and page[0] == 13 else page

    def runs_to_store(self, original, base, hashes, runs, size):
        runs = ((first, list(map(miscount_free_bytes, pages))) for first, pages in runs)
        return patched(self, original, base, hashes, runs, size)

    def check_whole(connection):
        whole_checks.append(fault := find_corruption(connection))
        return fault

    cursor.chat("leaky", WITH_KEY, "ok")
    snapshot, patched, whole_checks = world.snapshot()["id"], Patcher.patched, []
    monkeypatch.setattr("backup_tool.engine.erase.images._ALWAYS_CHECKED", 1)
    monkeypatch.setattr("backup_tool.engine.erase.images.find_corruption", check_whole)
    monkeypatch.setattr(Patcher, "patched", runs_to_store)
    result = world.run("erase", "--secret", secret_id(world), "--yes", code=int(is_damaged))
    assert ("Nothing was deleted" in result.err) == (ids(world) == [snapshot]) == is_damaged
    assert bool(whole_checks) == bool(holders(world, GITHUB)) == is_damaged


@slow
def test_what_a_second_process_found_clean_is_not_searched_again(world, claude, codex, monkeypatch):
    def note_and_unpack(frame):
        searched.append(raw := unpack_copy(frame))
        return raw

    codex.chat("other", "about gardening", "yes")
    world.snapshot()
    write(claude.root / "plans/notes.md", f"Copied by hand: {PRIVATE[0]}")
    world.snapshot()
    claude.chat("private", *PRIVATE)
    claude.chat("leaky", WITH_KEY, f"DB_PASSWORD={PASSWORD}")
    world.snapshot()
    searched, listed = [], world.json("secrets", "--possible")["secrets"]
    monkeypatch.setattr("backup_tool.engine.erase.search._WORTH_A_PROCESS", 1)
    monkeypatch.setattr("backup_tool.engine.erase.search.unpack_copy", note_and_unpack)
    result = erase(world, "private", *(f"--secret={secret['id']}" for secret in listed), code=3)
    assert result["not_erased"] == [".claude/plans/notes.md still holds some of the text."]
    assert holders(world, GITHUB, PASSWORD) == []
    assert b"gardening" not in b"".join(searched)


@slow
def test_a_journal_loses_a_copy_of_the_chat_that_no_snapshot_has(world, claude):
    claude.chat("private", *PRIVATE)
    claude.chat("copy", *PRIVATE)
    shorter = claude.paths["copy"].read_bytes()
    claude.say("copy", "more", "of it")
    world.snapshot()
    write(claude.paths["copy"], shorter)
    world.restore()
    claude.delete("copy")
    world.run("forget", "copy", "--yes")
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert erase(world, "private")["journals"] == 1
    assert holders(world, "Initech") == []
