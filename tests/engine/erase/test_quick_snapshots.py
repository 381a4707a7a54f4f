"""Quick snapshots can come in the middle of a turn, and list the chats of a large database from the disk."""

import json

import pytest

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, erase, holders, secret_id
from tests.support.quick import has_later_rows, make_large
from tests.support.secrets import GITHUB

REPLY = "Initech will pay nine million"


@pytest.fixture(autouse=True)
def full(world, cursor, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)
    cursor.chat("old", transcript=False)
    cursor.chat("other", transcript=False)
    cursor.chat("private", *PRIVATE, project="/p/client", transcript=False)
    make_large(cursor, 300)


def snapshot_each_half_of_a_turn(world, cursor, chat, prompt, reply):
    """The reply's blob is written before the chat's root refers to it."""
    cursor.say(chat, prompt)
    cursor.blob(json.dumps({"role": "assistant", "content": reply}, separators=(",", ":")).encode())
    world.snapshot("--quick")
    cursor.say(chat, reply)
    world.snapshot("--quick")


@pytest.mark.parametrize("what", [["private"], ["--project", "/p/client"]])
def test_erase_finds_a_blob_that_its_chat_claimed_only_later(world, cursor, what):
    world.snapshot()
    snapshot_each_half_of_a_turn(world, cursor, "private", "How much?", REPLY)
    snapshot_each_half_of_a_turn(world, cursor, "old", "more", "done")
    assert has_later_rows(world)
    erase(world, *what)
    assert holders(world, "Initech") == []
    cursor.delete("old")
    assert (world.restore(), world.texts("old")[-1]) == ({"old": "restore"}, "done")
    assert world.lost("--deep") == {}


def test_a_blob_waits_for_its_chat_while_an_ignored_one_is_in_use(world, cursor):
    world.run("ignore", "/p/client")
    world.snapshot()
    snapshot_each_half_of_a_turn(world, cursor, "private", "How much?", REPLY)
    snapshot_each_half_of_a_turn(world, cursor, "old", "more", "done")
    assert (has_later_rows(world), holders(world, "Initech")) == (True, [])
    blobs = cursor.keys("agentKv:blob:*")
    (done,) = cursor.sql("SELECT key FROM cursorDiskKV WHERE key GLOB 'agentKv*' AND instr(value, 'done')")
    cursor.delete("old")
    cursor.remove(done[0])
    assert (world.restore(), cursor.keys("agentKv:blob:*")) == ({"old": "restore"}, blobs)


def test_a_title_that_is_cut_inside_an_erased_secret_has_none_of_it(world, cursor, files_have_settled):
    cursor.chat("first", WITH_KEY, "ok", transcript=False)
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    world.snapshot()
    cursor.chat("new", f"{'x' * 70} {GITHUB}", "ok", name="", transcript=False)
    world.snapshot("--quick")
    assert (has_later_rows(world), holders(world, GITHUB[:14])) == (True, [])


def test_a_masked_chat_is_no_loss_between_quick_and_full_snapshots(world, cursor):
    cursor.chat("first", WITH_KEY, "ok", transcript=False)
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    for options in ([], ["--quick"], [], ["--quick"]):
        cursor.say("first", WITH_KEY, "ok")
        assert [change["change"] for change in world.snapshot(*options)["changes"]] == ["grown"]
    assert world.lost() == {}


def test_a_forgotten_chat_goes_from_the_image_that_a_later_quick_snapshot_built_on(world, cursor):
    holders_of_it = [world.snapshot()["id"]]
    cursor.say("old", "before", "ok")
    holders_of_it.append(world.snapshot("--quick")["id"])
    cursor.delete("private")
    cursor.sql("DELETE FROM cursorDiskKV WHERE instr(value, 'Initech')")
    assert world.json("forget", "private", "--yes")["chats"][0]["snapshots"] == holders_of_it
    cursor.say("old", "after", "ok")
    world.snapshot("--quick")
    assert has_later_rows(world)
    world.snapshot()
    world.run("prune", "--keep-last", 1)
    assert (holders(world, "Initech"), world.texts("old")[-2:]) == ([], ["after", "ok"])


def test_erase_names_the_database_of_a_chat_that_only_later_rows_hold(world, cursor):
    world.snapshot()
    erase(world, "private")  # which clears the image's unused bytes, so the next erase leaves it as it is
    world.snapshot()
    cursor.chat("new", transcript=False)
    world.snapshot("--quick")
    assert has_later_rows(world)
    cursor.delete("new")  # which leaves its blobs
    assert str(cursor.database) in erase(world, "new")["still_on_disk"]


def test_a_secret_is_listed_with_its_chat_after_another_chat_has_changed(world, cursor):
    world.snapshot()
    for chat, prompt in (("old", WITH_KEY), ("other", "more")):
        cursor.say(chat, prompt, "ok")
        world.snapshot("--quick")
    (secret,) = world.json("secrets")["secrets"]
    assert [chat["id"] for chat in secret["chats"]] == ["old"]
    assert [path.endswith("state.vscdb") for path in secret["files"]] == [True]
