"""Each app changes its format beside its old chats. The new data is stored, and reported once."""

import json
import re
from contextlib import closing
from pathlib import Path

import apsw
import pytest
import zstandard

from backup_tool.apps.registry import APPS
from backup_tool.model.stores import Database
from tests.contract.test_every_app import MODULES
from tests.support.antigravity import proto
from tests.support.world import sql, tree, write

WORDS = " ".join(["These are words that only a later reader finds."] * 3)
RECORD = json.dumps({"schema": 99, "turns": [{"speaker": "human", "said": WORDS}]}).encode()
NOTICE = "cannot read"
_ENDING = WORDS[2:].encode()
"""Some apps store a message in pieces."""
_SQLITE, _ZSTD = b"SQLite format 3", b"\x28\xb5\x2f\xfd"


def _homes():
    """One layout of each app is among the slow tests, and the others are for a soak."""
    for tool, module in MODULES.items():
        layouts = module.HOMES | getattr(module, "SLOW_HOMES", {})
        for number, (name, make) in enumerate(
            layouts.items() if not APPS[tool].allow_list.takes_any_file else ()
        ):
            marks = pytest.mark.soak if number else pytest.mark.slow
            yield pytest.param((tool, make), id=f"{tool}-{name}", marks=marks)


HOMES = list(_homes())
READABLE_HOMES = [home for home in HOMES if getattr(home.values[0][1], "has_turns", True)]


@pytest.fixture
def app(request, world, files_have_settled):
    tool, make = request.param
    home = make(world.home)
    home.tool, home.old = tool, home.chat("old", "one", "two")
    assert world.snapshot()["warnings"] == []
    assert world.json("status")["gaps"] == []
    return home


def collected(world, tool):
    """Return the rule of each file that the app's sources have, by its full path."""
    folders = [Path(source["path"]) for source in world.json("sources", "--tool", tool)["sources"]]
    rules = {
        folder / name: APPS[tool].allow_list.rule_for(name) for folder in folders for name in tree(folder)
    }
    return {path: rule for path, rule in rules.items() if rule}


def own_part(path):
    """Return the start of a store's path that is the app's alone, where its root holds others' data too."""
    match = re.match(r"User/|antigravity[^/]*/|local-agent-mode-sessions/|.*?(kilo-code|claude-dev)/", path)
    return match[0] if match else ""


def notices(world):
    return [warning for warning in world.snapshot()["warnings"] if NOTICE in warning]


def assert_reported_once(world, app, expected):
    """`expected` are the paths, each with a table or None, that must be named."""
    first = notices(world)
    assert first
    assert notices(world) == []
    app.chat("later", "three", "four")
    assert notices(world) == []
    status = world.json("status")
    gaps = {gap["tool"]: gap for gap in status["gaps"]}
    assert gaps.keys() - set(APPS[app.tool].companions) == {app.tool}
    assert ([gap["kind"] for gap in gaps.values()], status["lost"]) == (["not-understood"] * len(first), 0)
    assert expected <= {(Path(s["path"]), s["table"]) for gap in gaps.values() for s in gap["stores"]}
    assert app.old in world.chats()
    world.run("restore", "latest", "--to", world.folder / "out")


def extracted(world, path):
    return world.folder / "out" / path.relative_to(world.home)


@pytest.mark.parametrize("app", HOMES, indirect=True)
def test_new_tables_files_and_stores(world, app):
    files = collected(world, app.tool)
    store = next(chat.chat.store for chat in world.api().chats() if chat.chat.id == app.old)
    root, chat_file = world.home / store.root, world.home / store.root / store.path
    own = [p for p, rule in files.items() if isinstance(rule, Database) and not rule.only]
    for database in own:
        sql(database, "CREATE TABLE turns_v99 (id INTEGER PRIMARY KEY, tokens INTEGER, body TEXT)")
        sql(database, "INSERT INTO turns_v99 VALUES (1, 7, ?)", WORDS)
    # Where all chats share a database, there is no folder of chats for a file of any other kind.
    is_in_folder = chat_file not in own or app.old in store.path or app.tool == "zed"
    new_files = [chat_file.with_name("thread-20270101.v99" if is_in_folder else "threads.ndjson")]
    own_folder = root / own_part(store.path)
    new_files.append(own_folder / "next/threads.jsonl")
    for path in new_files:
        write(path, RECORD + b"\n")
    nameless = own_folder / "next/thread-store"
    sql(nameless, "CREATE TABLE said (body TEXT); INSERT INTO said VALUES (?)", WORDS)

    expected = {(path, "turns_v99") for path in own} | {(path, None) for path in (*new_files, nameless)}
    assert_reported_once(world, app, expected)
    for database in own:
        assert sql(extracted(world, database), "SELECT * FROM turns_v99") == [(1, 7, WORDS)]
    assert [extracted(world, path).read_bytes() for path in new_files] == [RECORD + b"\n"] * 2
    assert sql(extracted(world, nameless), "SELECT * FROM said") == [(WORDS,)]


@pytest.mark.parametrize("app", READABLE_HOMES, indirect=True)
def test_a_chat_in_a_new_record_shape(world, app):
    app.chat("reshaped", WORDS, WORDS)
    changed = [path for path in collected(world, app.tool) if reshape(path)]
    assert changed
    assert_reported_once(world, app, set())
    assert all(has_record(extracted(world, path)) for path in changed)


def reshape(path):
    """Give every record that has the words the new shape, and say whether there was any."""
    data = path.read_bytes()
    if data.startswith(_SQLITE):
        return _reshape_rows(path)
    if _ENDING not in data:
        return False
    if path.suffix in (".jsonl", ".ndjson"):
        write(
            path,
            b"".join(RECORD + b"\n" if _ENDING in line else line for line in data.splitlines(True)),
        )
    else:
        write(path, RECORD)
    return True


def has_record(path):
    if not path.read_bytes().startswith(_SQLITE):
        return RECORD in path.read_bytes()
    with closing(apsw.Connection(str(path))) as database:
        return any(RECORD in _unpacked(value) for *_, value in _cells(database))


def _reshape_rows(path):
    with closing(apsw.Connection(str(path))) as database:
        records = [cell for cell in _cells(database) if WORDS.encode() in _unpacked(cell[3])]
        records = [cell for cell in records if cell[3] != WORDS.encode()]  # a title stays a title
        for table, column, rowid, value in records:
            new = zstandard.compress(RECORD) if value.startswith(_ZSTD) else RECORD
            if column == "step_payload":
                new = proto((99, RECORD))
            as_before = f"iif(typeof(\"{column}\") = 'text', CAST(?1 AS TEXT), ?1)"
            database.execute(f'UPDATE "{table}" SET "{column}" = {as_before} WHERE rowid = ?2', (new, rowid))
    return bool(records)


def _cells(database):
    columns = "SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c WHERE NOT t.wr"
    for table, column in database.execute(columns).fetchall():
        query = f'SELECT rowid, CAST("{column}" AS BLOB) FROM "{table}" WHERE "{column}" NOT NULL'
        yield from ((table, column, *row) for row in database.execute(query).fetchall())


def _unpacked(value):
    return zstandard.ZstdDecompressor().stream_reader(value).read() if value.startswith(_ZSTD) else value
