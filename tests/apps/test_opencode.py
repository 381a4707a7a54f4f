import random
import shutil

import pytest

from tests.support.opencode import OpenCodeHome
from tests.support.world import dump, overwrite, sql, tree

SECRET = "a-planted-credential"


@pytest.fixture
def opencode(world):
    return OpenCodeHome(world.home)


def noise(seed, count, size=3000):
    """Texts that hardly compress, some longer than a page."""
    source = random.Random(seed)
    return [source.randbytes(source.randrange(size)).hex() for _ in range(count)]


def stored(world):
    shutil.rmtree(world.folder / "out", ignore_errors=True)
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    return world.folder / "out/.local/share/opencode/opencode.db"


@pytest.mark.slow
def test_a_days_change_stores_a_days_bytes(world, opencode):
    chats = [opencode.chat(str(number), *noise(number, 20)) for number in range(40)]
    opencode.plant_credentials(SECRET)
    first = world.snapshot()["stored_bytes"]
    opencode.delete(chats[0])
    opencode.say(chats[1], *noise("more", 10))
    opencode.chat("new", *noise("new", 10))
    sql(opencode.database, "UPDATE session SET title = title || ' renamed'")
    assert world.snapshot()["stored_bytes"] < first / 12  # the new text alone is a fortieth
    image = stored(world)
    assert dump(image) == dump(opencode.database) | dict.fromkeys(
        ("account", "credential", "session_share"), frozenset()
    )
    assert sql(image, "PRAGMA integrity_check") == [("ok",)]
    assert not any(text[:40].encode() in image.read_bytes() for text in (SECRET, *noise(0, 20)))
    assert world.json("diff", "latest", "--files")["files"] == []


@pytest.mark.parametrize("where", ["a page of text", pytest.param("the header", marks=pytest.mark.slow)])
def test_what_still_reads_of_a_corrupt_database_is_saved_without_its_tokens(world, opencode, where):
    chats = [opencode.chat(str(number), *noise(number, 10, 900)) for number in range(5)]
    opencode.plant_credentials(SECRET)
    page = opencode.database.read_bytes().index(noise(2, 10, 900)[5].encode()) // 4096
    overwrite(opencode.database, 0 if where == "the header" else page * 4096, b"garbage" * 10)
    assert "corrupt" in world.snapshot(code=3)["warnings"][0]
    assert SECRET.encode() not in stored(world).read_bytes()
    world.wipe()
    world.restore()
    assert opencode.listed() == set(chats)
    for number, chat in enumerate(chats):
        texts, whole = world.texts(chat, "--snapshot", "now"), noise(number, 10, 900)
        assert set() < set(texts) < set(whole) if (number, where) == (2, "a page of text") else texts == whole


@pytest.mark.slow
class TestMore:
    def test_a_page_of_tokens_that_turns_up_in_a_chat_table_is_not_saved(self, world, opencode):
        opencode.chat("c")
        opencode.plant_credentials(SECRET)
        pages = dict(sql(opencode.database, "SELECT name, (rootpage - 1) * 4096 FROM sqlite_schema"))
        overwrite(opencode.database, pages["part"], opencode.database.read_bytes()[pages["account"] :][:4096])
        world.snapshot(code=3)
        assert SECRET.encode() not in stored(world).read_bytes()

    @pytest.mark.parametrize("page", [0, 7])
    def test_a_corrupt_database_is_rebuilt_with_its_tokens_and_newer_chats(self, world, opencode, page):
        old = opencode.chat("old")
        world.snapshot()
        newer = opencode.chat("newer")
        opencode.plant_credentials(SECRET)
        overwrite(opencode.database, page * 4096, b"garbage" * 10)
        assert world.lost() == {old: "damaged"}
        world.restore()
        assert (opencode.listed(), world.lost()) == ({old, newer}, {})
        assert sql(opencode.database, "SELECT access_token FROM account") == [(SECRET,)]

    def test_each_kind_of_loss_is_told_and_mended(self, world, opencode):
        shrunk, broken, unlisted, diverged, archived = map(opencode.chat, "abcde")
        world.snapshot()
        sql(
            opencode.database,
            "DELETE FROM part WHERE session_id IN (?, ?) AND data LIKE '%Done%'",
            shrunk,
            diverged,
        )
        sql(opencode.database, "UPDATE part SET data = '{cut' WHERE session_id = ?", broken)
        sql(opencode.database, "DELETE FROM session WHERE id = ?", unlisted)
        sql(opencode.database, "UPDATE session SET time_archived = 1 WHERE id = ?", archived)
        opencode.say(diverged, "another way")
        losses = {shrunk: "shrunk", broken: "damaged", unlisted: "unlisted", diverged: "shrunk"}
        assert world.changes() == losses | {archived: "moved"}
        assert world.restore() == {
            shrunk: "restore",
            broken: "repair",
            unlisted: "relist",
            diverged: "copy",
        }
        assert world.restore("latest", "--chat", diverged, "--overwrite") == {diverged: "restore"}
        assert (world.texts(diverged), world.lost()) == (["d", "Done."], {})

    @pytest.mark.slow
    def test_a_full_snapshot_sees_an_edit_of_the_same_size_in_a_large_database(
        self, world, opencode, monkeypatch
    ):
        monkeypatch.setattr("backup_tool.apps.opencode.read.HASHED_BELOW", 0)
        monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", 0)
        chat = opencode.chat("c", "First prompt", "Done.")
        world.snapshot()
        sql(opencode.database, "UPDATE part SET data = replace(data, 'First prompt', 'First pro…')")
        assert world.lost("--deep") == {chat: "shrunk"}
        assert [change["change"] for change in world.snapshot(code=None)["changes"]] == ["shrunk"]

    def test_an_exact_restore_keeps_the_present_tokens(self, world, opencode):
        opencode.delete(opencode.chat("gone"))
        opencode.chat("c")
        snapshot = world.snapshot()["id"]
        opencode.chat("newer")
        opencode.plant_credentials(SECRET)
        world.restore(snapshot, "--exact")
        assert sql(opencode.database, "SELECT access_token FROM account") == [(SECRET,)]
        files = tree(world.home)
        assert world.json("restore", snapshot, "--exact", "--yes")["actions"] == []
        assert tree(world.home) == files

    def test_undo_leaves_the_project_that_a_newer_chat_uses(self, world, opencode):
        chat = opencode.chat("c")
        world.snapshot()
        opencode.delete(chat)
        sql(opencode.database, "DELETE FROM project")
        world.restore()
        newer = opencode.chat("newer")
        world.undo()
        assert opencode.listed() == {newer}

    def test_another_layout_is_stored_and_reported(self, world, opencode):
        chat = opencode.chat("c")
        world.snapshot()
        opencode.delete(chat)
        sql(opencode.database, "ALTER TABLE part RENAME COLUMN data TO body")
        assert "format may have changed" in world.snapshot()["warnings"][0]
        assert "part.data" in world.run("restore", "--yes", code=1).err

    @pytest.mark.parametrize("loss", ["DELETE FROM session", "DELETE FROM part WHERE data LIKE '%Done%'"])
    def test_a_copy_of_the_database_does_not_hide_a_loss(self, world, opencode, loss):
        chat = opencode.chat("c")
        copy = shutil.copy(opencode.database, opencode.root / "opencode-backup.db")
        rows = dump(copy)
        world.snapshot()
        sql(opencode.database, f"PRAGMA foreign_keys = ON; {loss}")
        assert world.lost().keys() == {chat}
        world.restore()
        assert (dump(opencode.database), dump(copy), world.lost()) == (rows, rows, {})
        world.run("relink", "/work", "/new", "--yes")
        assert sql(opencode.database, "SELECT directory FROM session") == [("/new/café",)]

    def test_a_chat_that_goes_on_in_another_channels_database_is_read_there(self, world, opencode):
        chat = opencode.chat("c")
        world.snapshot()
        opencode.database = shutil.copy(opencode.database, opencode.root / "opencode-dev.db")
        opencode.say(chat, "more")
        other = opencode.chat("other")
        assert world.changes() == {chat: "grown", other: "new"}
        world.snapshot()
        opencode.delete(other)
        assert world.restore() == {other: "restore"}
        assert opencode.listed() == {chat, other}
