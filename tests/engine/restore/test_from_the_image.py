"""A restore that starts from the saved image must end as one that copies each row, and so must its undo."""

import shutil

import pytest

from backup_tool.engine.restore import saved_images
from tests.support.cursor import CursorHome, field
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


def unwanted(*command):
    def arrange(world):
        scene = Scene(world)
        scene.reinstall()
        world.run(*command)
        scene.absent = "words of two"
        return scene

    arrange.__name__ = command[0]
    return arrange


def ignored_on_disk(world):
    scene = nearly_empty(world)
    world.run("ignore", "/p/api", "--yes")
    return scene


CASES = [
    nearly_empty,
    missing,
    blank,
    upgraded,
    listed_by_workspace,
    partly_there,
    damaged_blob,
    from_two_snapshots,
    ignored_on_disk,
    unwanted("dismiss", "two"),
    unwanted("forget", "two", "--yes"),
    unwanted("erase", "two", "--yes"),
    unwanted("ignore", "/p/two", "--yes"),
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


@pytest.mark.parametrize("case", mostly_slow([missing, nearly_empty, upgraded, unwanted("dismiss", "two")]))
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
