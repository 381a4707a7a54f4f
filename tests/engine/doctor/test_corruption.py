"""Damaged databases and torn files."""

import shutil
from contextlib import closing

import apsw
import pytest

from backup_tool.apps.cursor.formats.state_db import SCHEMA, belongs
from backup_tool.sqlite.salvage import CorruptDatabase, Hints
from tests.support.cline import ClassicHome, SdkHome, read
from tests.support.doctor import cure, findings
from tests.support.world import dump, in_place, overwrite, sql, tree

PAGE = 4096
slow = pytest.mark.slow


def salvaged(path, hints=Hints()):  # noqa: B008 - it is frozen
    target = path.with_name("salvaged")
    target.unlink(missing_ok=True)
    with closing(apsw.Connection(str(target))) as connection, CorruptDatabase.open(path, hints) as damaged:
        connection.pragma("synchronous", "OFF")
        damaged.copy_into(connection)
    assert sql(target, "PRAGMA integrity_check") == [("ok",)]
    return dump(target)


def fill(cursor, count):
    for number in range(count):
        cursor.chat(f"c{number:02}", f"<{number:02}q>" * 150, f"<{number:02}a>" * 150, transcript=False)


def page_of(path, name):
    return sql(path, "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)[0][0]


def raw(world):
    return lambda: in_place(tree(world.home))


@slow
def test_any_one_zeroed_page_costs_only_the_rows_on_it(tmp_path):
    """Three levels deep, with overflow pages, freed pages and two tables of one shape."""
    path = tmp_path / "a.db"
    with closing(apsw.Connection(str(path))) as database:
        database.execute("PRAGMA page_size = 512")
        SCHEMA.create(database)
        with database:
            for n in range(330):
                table, key = ("ItemTable", f"item.{n}") if n % 10 == 0 else ("cursorDiskKV", f"row:{n}")
                value = f"<{n:03}>" * (300 if n % 50 == 1 else 25)
                database.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, value))
        database.execute("DELETE FROM cursorDiskKV WHERE rowid BETWEEN 100 AND 120")
    whole, data = dump(path), path.read_bytes()
    for start in range(0, len(data), 512):
        path.write_bytes(data[:start] + bytes(512) + data[start + 512 :])
        found = salvaged(path, Hints(belongs=belongs, schema=SCHEMA))
        for table in ("ItemTable", "cursorDiskKV"):
            elsewhere = {row for row in whole[table] if row[3][:5] not in data[start : start + 512]}
            assert elsewhere <= found[table], start
            assert not {row[1] for row in whole[table]} & {row[1] for row in found[table] - whole[table]}, (
                start
            )


def test_every_kind_of_value_and_what_is_only_in_the_wal(tmp_path):
    path, copy = tmp_path / "a.db", tmp_path / "copy.db"
    with closing(apsw.Connection(str(path))) as database:
        database.execute(
            """PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, v);
            CREATE TABLE w (v, k TEXT PRIMARY KEY) WITHOUT ROWID; CREATE TABLE bare (v);
            INSERT INTO w VALUES (1, 'k'); INSERT INTO bare VALUES (2), (2); PRAGMA wal_checkpoint(TRUNCATE);
            INSERT INTO t VALUES (-5, NULL), (1, 0), (2, 1), (3, -70000), (4, 1.5), (5, x''),
            (6, zeroblob(9000)),
            (7, CAST(x'ff61' AS TEXT)), (9223372036854775807, 9223372036854775807)"""
        ).fetchall()
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
    assert salvaged(copy) == dump(path)


@pytest.mark.parametrize(
    "page",
    ["cursorDiskKV", *(pytest.param(name, marks=slow) for name in ("first", "composerHeaders", "index"))],
)
def test_a_zeroed_root_page_loses_no_chat(world, cursor, page):
    fill(cursor, 40 if page == "composerHeaders" else 6)
    before, name = dump(cursor.database), {"index": "sqlite_autoindex_cursorDiskKV_1"}.get(page, page)
    overwrite(
        cursor.database, 0 if page == "first" else (page_of(cursor.database, name) - 1) * PAGE, bytes(PAGE)
    )
    damaged, expected = cursor.database.read_bytes(), findings(world)
    assert "corrupt" in expected

    def check():
        assert dump(cursor.database) == before
        assert [path.read_bytes() for path in cursor.data.rglob(".chatbak-set-aside/*/state.vscdb")] == [
            damaged
        ]

    cure(world, expected, check, state=raw(world))


@slow
def test_a_database_cut_in_half_gives_every_chat_whose_rows_are_left(world, cursor):
    fill(cursor, 30)
    rows = cursor.sql("SELECT key, CAST(value AS BLOB) FROM cursorDiskKV")
    data = cursor.database.read_bytes()
    cursor.database.write_bytes(left := data[: len(data) // 2])
    own = {chat: [(k, v) for k, v in rows if f":{chat}" in k] for chat in cursor.chats}
    intact = {chat for chat in own if all(key.encode() + value in left for key, value in own[chat])}
    assert 5 < len(intact) < 30
    world.run("doctor", "--fix", "--yes", code=None)
    assert cursor.sql("PRAGMA integrity_check") == [("ok",)]
    chats = world.chats("--snapshot", "now")
    for chat in intact:
        assert chats[chat]["listed"]
        assert world.texts(chat, "--snapshot", "now") == [text for _, text in cursor.chats[chat]["messages"]]
    world.undo()
    assert cursor.database.read_bytes() == left


def zero_page_with(path, text):
    overwrite(path, path.read_bytes().index(text) // PAGE * PAGE, bytes(PAGE))


@slow
def test_what_could_not_be_saved_is_listed(world, cursor):
    fill(cursor, 6)
    zero_page_with(cursor.database, b'"text":"<03q>')
    report = world.json("doctor", "--fix", "--yes", code=3)
    unsaved = {chat["id"] for chat in report["chats"] if chat["action"] == "unavailable"}
    assert "c03" in unsaved
    assert unsaved <= {"c02", "c03"}


@slow
def test_gaps_are_filled_from_a_snapshot(world, cursor):
    fill(cursor, 6)
    world.snapshot()
    cursor.chat("newer", "<new>" * 600, "work")
    before = dump(cursor.database)
    zero_page_with(cursor.database, b'"text":"<03q>')

    def check():
        assert dump(cursor.database) == before

    cure(world, findings(world), check, state=raw(world))


@slow
def test_the_rebuild_of_a_restore_reaches_below_a_zeroed_root(world, cursor):
    fill(cursor, 6)
    world.snapshot()
    cursor.chat("newer")
    before = dump(cursor.database)
    overwrite(cursor.database, (page_of(cursor.database, "cursorDiskKV") - 1) * PAGE, bytes(PAGE))
    world.restore()
    assert dump(cursor.database) == before


@slow
@pytest.mark.parametrize("choice", [("--kind", "unlisted"), ("--chat", "one")])
def test_a_database_with_no_chats_is_not_rebuilt_unless_it_was_chosen(world, cursor, codex, choice):
    cursor.chat("stays"), cursor.unlist(cursor.chat("one"))
    codex.chat("c")
    overwrite(codex.state, 0, b"garbage" * 10)
    before = codex.state.read_bytes()
    world.run("doctor", "--fix", "--yes", *choice)
    assert findings(world) == {"corrupt": set()}
    assert codex.state.read_bytes() == before


@slow
def test_a_garbled_index_of_codex(world, codex):
    chat = codex.chat("c")
    overwrite(codex.state, 0, b"garbage" * 10)

    def check():
        assert codex.listed() == {chat}

    cure(world, {"corrupt": set()}, check, state=raw(world))


@slow
@pytest.mark.parametrize("file", ["index", "messages"])
def test_a_torn_json_file(world, file):
    cline = ClassicHome(world.home)
    first, second = cline.chat("a", "one", "two", "three", "four"), cline.chat("b")
    path = cline.index if file == "index" else cline.transcript(first)
    path.write_bytes(torn := path.read_bytes()[:-20])

    def check():
        assert cline.listed() == {first, second}
        assert world.texts(first, "--snapshot", "now")[:3] == ["one", "two", "three"]
        assert [kept.read_bytes() for kept in path.parent.glob("*.damaged-*")] == [torn]

    cure(world, {"corrupt": {first, second} if file == "index" else {first}}, check)


@slow
def test_a_torn_file_is_completed_from_a_snapshot(world):
    cline = ClassicHome(world.home)
    task = cline.chat("a", "one", "two", "three", "four")
    world.snapshot()
    path = cline.transcript(task)
    path.write_bytes((whole := path.read_bytes())[:-20])

    def check():
        assert path.read_bytes() == whole

    cure(world, {"corrupt": {task}}, check)


@slow
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_torn_manifest(world, is_saved):
    cline = SdkHome(world.home)
    path = cline.manifest(session := cline.chat("a"))
    whole = read(path)
    if is_saved:
        world.snapshot()
    path.write_bytes(path.read_bytes()[:-20])

    def check():
        assert read(path) == {name: whole[name] for name in whole if is_saved or name != "messages_path"}

    cure(world, {"corrupt": {session}}, check)
