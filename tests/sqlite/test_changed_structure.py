"""The check of changed pages passes what an app writes, and doubts all that SQLite's own check objects to."""

from contextlib import ExitStack, closing

import apsw
import pytest

from backup_tool.sqlite.changed_rows import OpenDatabase, all_rows
from backup_tool.sqlite.changed_structure import Doubt, check_changes, checked_rows
from backup_tool.sqlite.errors import check_database
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.vfs import open_image
from tests.sqlite.test_filtering import App

SEEDS = [0, 2, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, *range(3, 60)))]


def content(app):
    app.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return app.database.serialize("main")


def opened(stack, data, page_size):
    image = Image.of_bytes(lambda at, length: data[at : at + length], len(data), page_size)
    return OpenDatabase(stack.enter_context(open_image(image.read_at, len(data))), image.read_at, len(data))


def differing(old, new, size):
    return [at // size + 1 for at in range(0, len(new), size) if old[at : at + size] != new[at : at + size]]


def as_set(rows):
    return {(table.name, *row.values()) for table, row in rows}


def nights(path, seed):
    """Yield the app, with its database before and after each night. Its trees get several levels."""
    app = App(path, seed)
    with closing(app.database):
        app.database.execute("CREATE TABLE many (key UNIQUE, value)")
        old = content(app)
        for night in range(4):
            app.work(12)
            with app.database:
                rows = ((app.random.randbytes(20), "x" * app.random.randrange(300)) for _ in range(500))
                app.database.executemany("INSERT INTO many VALUES (?, ?)", rows)
                start = app.random.randrange(500 * night + 1)
                app.database.execute("DELETE FROM many WHERE rowid BETWEEN ? AND ?", (start, start + 200))
            yield app, old, (old := content(app))


@pytest.mark.parametrize("seed", SEEDS)
def test_it_finds_every_changed_row_of_a_healthy_database(tmp_path, seed):
    passed = 0
    for app, before, after in nights(tmp_path / "live.db", seed):
        size = app.database.pragma("page_size")
        with ExitStack() as stack:
            old, new = opened(stack, before, size), opened(stack, after, size)
            try:
                nodes = check_changes(old, new, differing(before, after, size))
            except Doubt:
                assert not new.layout.has_pointer_maps, "only they tell whose overflow page was overwritten"
                continue
            passed += 1
            then, now = as_set(all_rows(old)), as_set(all_rows(new))
            assert then - now <= as_set(old.rows_on(nodes.old))
            assert now - then <= as_set(new.rows_on(nodes.new))
    assert passed


def damaged(random, before, after, size):
    data, changed = bytearray(after), differing(before, after, size)
    at = size * (random.choice([random.choice(changed) - 1, random.randrange(len(after) // size)]))
    other = size * random.randrange(1, len(after) // size)
    match random.randrange(6):
        case 0:  # a write that was lost
            data[at : at + size] = before[at : at + size].ljust(size, b"\0")
        case 1:  # one that went astray
            data[other : other + size] = after[at : at + size]
        case 2:
            data[at + random.randrange(16)] ^= 1 << random.randrange(8)
        case 3:
            data[at + random.randrange(size)] ^= 1 << random.randrange(8)
        case 4:
            data[at + size - 1 - random.randrange(40)] ^= 1 << random.randrange(8)
        case 5:  # the fields of the header that count pages
            data[random.choice([31, 35, 39])] ^= 1 << random.randrange(3)
    return bytes(data)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_passes_no_damage_that_sqlite_finds(tmp_path, seed):
    faults = 0
    for app, before, after in nights(tmp_path / "live.db", seed):
        size = app.database.pragma("page_size")
        for _ in range(8 if seed in (0, 2) else 60):
            data = damaged(app.random, before, after, size)
            with ExitStack() as stack:
                try:
                    old, new = opened(stack, before, size), opened(stack, data, size)
                    new = opened(stack, data[: size * new.connection.pragma("page_count")], size)
                except apsw.Error:
                    continue
                if fault := check_database(new.connection).fault:
                    faults += 1
                    with pytest.raises((Doubt, apsw.Error)):  # noqa: PT012
                        changed = differing(before, data[: new.pages.page_count * size], size)
                        list(checked_rows(new, check_changes(old, new, changed)))
                        pytest.fail(fault)
    assert faults


@pytest.mark.parametrize(
    ("options", "sound", "ruined"),
    [("", b"\x03\x17\x09later", bytes(8)), ("WITHOUT ROWID", b"early", b"zzzzz")],
    ids=["a row is zeroed", "keys are out of order"],
)
def test_it_doubts_damage_that_reads_without_an_error(options, sound, ruined):
    with ExitStack() as stack:
        database = stack.enter_context(closing(apsw.Connection(":memory:")))
        key, size = "key PRIMARY KEY" if options else "key", database.pragma("page_size")
        database.execute(f"""CREATE TABLE "a 'b" ({key}, value) {options}""")
        database.execute("""INSERT INTO "a 'b" VALUES ('early', 1)""")
        before = database.serialize("main")
        database.execute("""INSERT INTO "a 'b" VALUES ('later', 1)""")
        after = database.serialize("main")

        def checked(data):
            old, new = opened(stack, before, size), opened(stack, data, size)
            return list(checked_rows(new, check_changes(old, new, differing(before, data, size))))

        assert len(checked(after)) == 2
        assert check_database(opened(stack, after.replace(sound, ruined), size).connection).fault
        with pytest.raises(Doubt):
            checked(after.replace(sound, ruined))
