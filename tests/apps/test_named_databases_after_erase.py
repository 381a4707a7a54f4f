"""Databases in `roots.files` that SQLite cannot vouch for, once some secret has been erased."""

import random
from contextlib import closing

import apsw
import pytest

from tests.engine.erase.conftest import erase, holders, secret_id
from tests.support.secrets import GITHUB
from tests.support.world import in_place, tree, write

pytestmark = pytest.mark.slow

PLAIN_HEADER = b"SQLite format 3\0\x10\0\2\2\x50@  "


@pytest.fixture
def database(world):
    write(world.home / "notes/key.txt", f"The key is {GITHUB} now")
    world.run("config", "set", "roots.files", world.home / "notes")
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    return world.home / "notes/own/chats.db"


def encrypted(database, header=PLAIN_HEADER, *, in_file="", in_wal=""):
    noise = random.Random(0).randbytes
    write(database, (header + noise(5000) + f" {in_file} ".encode() + noise(8192))[:8192])
    write(database.with_name("chats.db-wal"), noise(4000) + f" {in_wal} ".encode() + noise(4272))


def with_own_collation(database, text, then=""):
    database.parent.mkdir()
    with closing(apsw.Connection(str(database))) as connection:
        connection.create_collation("own", lambda a, b: (a > b) - (a < b))
        connection.pragma("secure_delete", "OFF")
        connection.execute("CREATE TABLE notes (name COLLATE own UNIQUE, text)")
        connection.execute("INSERT INTO notes VALUES ('first', ?), ('second', 'More')", [text])
        connection.execute(then)


@pytest.mark.parametrize(
    "make",
    [encrypted, lambda path: encrypted(path, b""), lambda path: with_own_collation(path, "Words")],
    ids=["encrypted behind a plain header", "encrypted", "own collation"],
)
def test_one_without_the_secret_is_stored(world, database, make):
    make(database)
    saved = tree(database.parent)
    assert "NOT in this snapshot" not in world.run("snapshot", code=None).err
    for name in saved:
        database.with_name(name).unlink()
    world.restore(code=None)
    assert in_place(tree(database.parent)) == saved


@pytest.mark.parametrize(
    "make",
    [
        lambda path: encrypted(path, in_file=GITHUB),
        lambda path: encrypted(path, in_wal=GITHUB),
        lambda path: with_own_collation(path, GITHUB),
        lambda path: with_own_collation(path, f"Old {GITHUB}", "DELETE FROM notes WHERE name = 'first'"),
        lambda path: with_own_collation(path, "x" * 460 + f" {GITHUB} " + "y" * 4071),
    ],
    ids=["in its bytes", "in its WAL", "in a row", "in a deleted row", "over two pages"],
)
def test_one_with_the_secret_is_named_and_left_out(world, database, make):
    make(database)
    assert "NOT in this snapshot" in world.run("snapshot", code=3).err
    assert holders(world, GITHUB[:16], GITHUB[-16:]) == []
