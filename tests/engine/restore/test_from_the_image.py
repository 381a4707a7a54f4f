"""A restore that starts from the saved image must end as one that copies each row, and so must its undo."""

import shutil
from contextlib import closing
from pathlib import Path
from unittest import mock

import apsw
import pytest

from backup_tool.engine.restore import saved_images
from backup_tool.engine.write import database_writes
from backup_tool.system.stamps import pending_files
from tests.support.cursor import CursorHome, field
from tests.support.quick import has_later_rows, make_large
from tests.support.world import dump, in_place, mostly_slow, sql, tree, write

CHATS = ("one", "two", "three", "four", "five", "six")
CONTENT = "composer.content." + "ab" * 32


class Scene:
    """Six chats and some rows that are no chat's. Each case goes on from there, and wipes the home."""

    def __init__(self, world, era="D"):
        self.world, self.cursor = world, CursorHome(world.home, era).install()
        for name in CHATS:
            self.cursor.chat(name, f"words of {name}", "the same answer", project=f"/p/{name}")
            self.cursor.put(f"checkpointId:{name}:1", {"files": [CONTENT, "x" * 60_000]})
        self.cursor.put(CONTENT, "a file")
        self.cursor.put("inlineDiff:old", "{}")
        self.cursor.put("composerData:draft", {"text": ""})
        self.cursor.put("old.setting", "1", "ItemTable")
        self.cursor.sql("CREATE TABLE other (thing); INSERT INTO other VALUES ('saved')")

    def wipe(self):
        self.world.snapshot()
        self.world.wipe()

    def reinstall(self, era=None):
        """Cursor has been started, signed in to and used since the wipe."""
        self.wipe()
        self.cursor.install(era)
        self.cursor.put("cursorAuth/accessToken", "the new login", "ItemTable")
        self.cursor.put("new.setting", b"\0\xff", "ItemTable")
        self.cursor.put("inlineDiff:new", None)
        self.cursor.sql("CREATE TABLE another (thing); INSERT INTO another VALUES (1.5), (1.5)")
        self.cursor.chat("newer", "words of newer", "the same answer")


def missing(world):
    scene = Scene(world)
    scene.wipe()
    return scene


def nearly_empty(world):
    scene = Scene(world)
    scene.reinstall()
    return scene


def upgraded(world):
    scene = Scene(world, "C")
    scene.reinstall("D")
    return scene


def listed_by_workspace(world):
    scene = Scene(world, "B")
    scene.wipe()
    return scene


def blank(world):
    scene = missing(world)
    write(scene.cursor.database, b"")
    return scene


def partly_there(world):
    scene = nearly_empty(world)
    scene.cursor.say("two", "a later question")
    scene.cursor.remove("checkpointId:two:*")
    return scene


def damaged_blob(world):
    scene = nearly_empty(world)
    scene.cursor.sql("UPDATE cursorDiskKV SET value = x'01' WHERE CAST(value AS TEXT) LIKE '%coding agent%'")
    return scene


def from_two_snapshots(world):
    scene = Scene(world)
    world.snapshot()
    scene.cursor.delete("two")
    scene.cursor.say("three", "a later question")
    world.snapshot(code=None)
    world.wipe()
    return scene


def damaged_in_the_older_snapshot(world):
    """The blob that all chats share is sound in the image, and not where the chat that was lost is."""
    scene, shared = Scene(world), "CAST(value AS TEXT) LIKE '%coding agent%'"
    ((key, sound),) = scene.cursor.sql(f"SELECT key, value FROM cursorDiskKV WHERE {shared}")
    scene.cursor.put(key, b"\1")
    world.snapshot(code=None)
    scene.cursor.put(key, sound)
    scene.cursor.delete("two")
    world.snapshot(code=None)
    world.wipe()
    return scene


def with_a_quick_snapshot(world):
    scene = Scene(world)
    make_large(scene.cursor, 300)
    world.snapshot()
    scene.cursor.say("three", "a later question")
    scene.cursor.chat("quick", "words of quick", "the same answer")
    with mock.patch("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1):
        world.snapshot("--quick")
    assert has_later_rows(world)
    world.wipe()
    return scene


def dismissed(world):
    scene = nearly_empty(world)
    world.run("dismiss", "two")
    scene.absent = "words of two"
    return scene


def withheld(*command):
    """Only an image that was stored under today's rules is started from."""

    def arrange(world):
        scene = Scene(world)
        world.snapshot()
        world.run(*command, "--yes")
        scene.reinstall()
        scene.absent = "words of two"
        return scene

    arrange.__name__ = command[0]
    return arrange


def ignored_on_disk(world):
    world.run("ignore", "/p/api", "--yes")
    return nearly_empty(world)


CASES = [
    nearly_empty,
    missing,
    blank,
    upgraded,
    listed_by_workspace,
    partly_there,
    damaged_blob,
    from_two_snapshots,
    damaged_in_the_older_snapshot,
    with_a_quick_snapshot,
    ignored_on_disk,
    dismissed,
    withheld("erase", "two"),
    withheld("ignore", "/p/two"),
]


def state(scene):
    database = scene.cursor.database
    return in_place(scene.world.state()), dump(database, logins=True) if database.exists() else None


def both_ways(scene, monkeypatch, tmp_path_factory, story):
    """Run the story row by row and then from the image. It yields what must be the same."""
    world, results = scene.world, []
    pristine = shutil.copytree(world.folder, tmp_path_factory.mktemp("pristine") / "world")
    chats, clock = {name: dict(chat) for name, chat in scene.cursor.chats.items()}, scene.cursor.clock
    for smallest in (saved_images.SMALLEST_IMAGE, 0):
        shutil.rmtree(world.folder)
        shutil.copytree(pristine, world.folder)
        scene.cursor.chats, scene.cursor.clock = {name: dict(chat) for name, chat in chats.items()}, clock
        monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", smallest)
        with world.api() as chatbak:
            kinds = {type(change).__name__ for change in chatbak.restore(dry_run=True).changes}
        assert ("GraftRows" in kinds) == (smallest == 0)
        results.append(list(story()))
    for by_rows, by_image in zip(*results, strict=True):
        assert by_image == by_rows


def outcomes(result):
    return {chat["id"]: chat["action"] for chat in result["chats"]}


@pytest.mark.parametrize("case", mostly_slow(CASES))
def test_restore_and_undo(world, monkeypatch, tmp_path_factory, case):
    scene = case(world)
    before = state(scene)

    def story():
        yield world.restore()
        yield state(scene)
        assert world.lost("--deep") == {}
        assert world.texts("one", "--snapshot", "now") == ["words of one", "the same answer"]
        assert sql(scene.cursor.database, "PRAGMA integrity_check") == [("ok",)]
        if hasattr(scene, "absent"):
            assert not any(scene.absent.encode() in data for data in tree(world.home).values())
        yield outcomes(world.undo())
        assert state(scene) == before

    both_ways(scene, monkeypatch, tmp_path_factory, story)


@pytest.mark.parametrize("case", mostly_slow([missing, nearly_empty, upgraded, dismissed]))
def test_undo_keeps_what_has_changed_since(world, monkeypatch, tmp_path_factory, case):
    scene = case(world)

    def story():
        world.restore()
        scene.cursor.say("three", "a later question")
        scene.cursor.put("checkpointId:four:1", {"files": []})
        scene.cursor.put("later.setting", "1", "ItemTable")
        scene.cursor.chat("newest", "words of newest", "the same answer")
        result = outcomes(world.undo(code=3))
        assert (result["one"], result["three"], result["four"]) == ("undo", "conflict", "conflict")
        yield result
        yield state(scene)

    both_ways(scene, monkeypatch, tmp_path_factory, story)


@pytest.mark.slow
def test_undo_spares_a_chat_that_was_erased_since(world, monkeypatch, tmp_path_factory):
    scene = nearly_empty(world)

    def story():
        world.restore()
        world.run("erase", "two", "--yes", code=None)
        world.undo(code=None)
        assert scene.cursor.keys("composerData:*") == {"composerData:two", "composerData:newer"}
        yield state(scene)

    both_ways(scene, monkeypatch, tmp_path_factory, story)


@pytest.mark.slow
def test_prune_keeps_the_image_that_undo_needs(world, monkeypatch):
    scene = missing(world)
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)
    world.restore()
    scene.cursor.say("three", "a later question")
    world.snapshot()
    world.run("prune", "--keep-last", "1")
    world.undo(code=3)
    assert scene.cursor.keys("composerData:*") == {"composerData:three"}


@pytest.mark.slow
def test_blobs_and_files_that_are_only_mentioned_come_back_unread(world, monkeypatch):
    scene = Scene(world)
    inner = scene.cursor.blob(b"see ~/.cursor/plans/big.plan.md")
    scene.cursor.put("agentKv:checkpoint:one", scene.cursor.blob(field(3, inner)).hex())
    plan = write(world.home / ".cursor/plans/big.plan.md", "the plan")
    blobs = scene.cursor.keys("agentKv:*")
    scene.wipe()
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)
    world.restore()
    assert (scene.cursor.keys("agentKv:*"), plan.read_text()) == (blobs, "the plan")


@pytest.mark.slow
@pytest.mark.parametrize("command", [("forget", "gone"), ("erase", "gone"), ("ignore", "/p/gone")], ids=str)
def test_an_unwanted_chat_does_not_return_in_free_pages(world, monkeypatch, command):
    """It was deleted before the first snapshot, which keeps free pages, and only its transcript was left."""
    scene = Scene(world)
    scene.cursor.sql("PRAGMA auto_vacuum = NONE; VACUUM")
    scene.cursor.chat("gone", "a question", project="/p/gone")
    scene.cursor.put("checkpointId:gone:1", "unwanted words " * 50_000)
    transcript = scene.cursor.transcript("gone", "/p/gone")
    scene.cursor.delete("gone")
    write(transcript, {"role": "user", "message": {"content": [{"type": "text", "text": "a question"}]}})
    scene.cursor.blob(b"unwanted words in a blob that was left behind")
    assert b"unwanted words " * 99 in scene.cursor.database.read_bytes()
    scene.wipe()
    world.run(*command, "--yes")
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)
    assert world.restore() == dict.fromkeys(CHATS, "restore")
    assert not any(b"unwanted words" in data for data in tree(world.home).values())


@pytest.mark.slow
def test_what_is_only_in_the_wal_stays(world, monkeypatch):
    scene = nearly_empty(world)
    with closing(apsw.Connection(str(scene.cursor.database))) as crashing:
        crashing.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        crashing.pragma("user_version")
        scene.cursor.chat("last", "words of last")
        scene.cursor.put("cursorAuth/accessToken", "the last login", "ItemTable")
    assert b"words of last" not in scene.cursor.database.read_bytes()
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)
    assert "The earlier database is kept" in str(world.run("restore", "--yes"))
    for expected in ({*CHATS, "newer", "last"}, {"newer", "last"}):
        assert world.chats("--snapshot", "now").keys() == expected
        assert ("the last login",) in scene.cursor.sql("SELECT value FROM ItemTable")
        world.undo()


@pytest.mark.slow
def test_chats_come_back_to_a_disk_that_has_no_room_for_the_image(world, monkeypatch):
    scene = Scene(world)
    make_large(scene.cursor, 4_000_000)
    scene.wipe()
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)
    world.run("config", "set", "reserve_mb", 1)
    usage = shutil.disk_usage(world.folder)._replace(free=4_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert world.restore() == dict.fromkeys(CHATS, "restore")


@pytest.mark.slow
def test_the_rows_that_go_take_no_room_in_a_wal(world, monkeypatch):
    scene, sidecars, drop_free_pages = Scene(world), [], database_writes.drop_free_pages
    make_large(scene.cursor, 4_000_000)
    scene.wipe()
    monkeypatch.setattr(saved_images, "SMALLEST_IMAGE", 0)

    def look(image):
        sidecars.append(pending_files(Path(image.filename)))
        drop_free_pages(image)

    monkeypatch.setattr(database_writes, "drop_free_pages", look)
    world.restore()
    assert sidecars == [{}]
    assert scene.cursor.sql("PRAGMA journal_mode; PRAGMA integrity_check") == [("wal",), ("ok",)]
    assert scene.cursor.database.stat().st_size < 1_000_000
