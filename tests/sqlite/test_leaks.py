"""No credential is stored because of its encoding, or because damage has moved its page. No chat changes."""

import json
from contextlib import closing

import apsw
import pytest

from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.filtering import remove_credentials
from backup_tool.sqlite.masking import Masker
from backup_tool.sqlite.salvage import CorruptDatabase, Hints
from tests.sqlite.test_filtering import assembled, filtered, image_of
from tests.support.cursor import TOKEN
from tests.support.world import dump, mostly_slow, overwrite, sql, write

PAGE = 1024
SETTING = {"theme": "dark 😀 é", "apiKey": "CANARY-member", "size": 3}
CHAT = json.dumps({"text": "héllo 😀", "password": "a part of the chat"}, ensure_ascii=False)


def has_canary(data):
    return b"CANARY" in data.replace(b"\0", b"")


def masked(path, logins=()):
    return b"".join(assembled(Masker(image_of(path), logins).runs()))


def settings_database(path, encoding, as_stored):
    rows = {
        "cursorAuth/accessToken": "CANARY-row",
        "secret://old": "CANARY-deleted " * 4,
        "editor.user.options": json.dumps(SETTING, ensure_ascii=False),
        "一一一一一一一一 chat": CHAT,
        "composer.composerData": CHAT,
    }
    with closing(apsw.Connection(str(path))) as database:
        database.execute(
            f"""PRAGMA encoding = '{encoding}'; PRAGMA page_size = {PAGE}; PRAGMA secure_delete = OFF;
            PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; CREATE TABLE ItemTable (key UNIQUE, value)"""
        ).fetchall()
        for key, value in rows.items():
            database.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, as_stored(value)))
        # Two to a page, which leaves room for the freelist. A row whose key it overwrote could be missed.
        old = [(f"secret://{n}", as_stored("CANARY-freed " * 15)) for n in range(20)]
        database.executemany("INSERT INTO ItemTable VALUES (?, ?)", old)
        database.execute("DELETE FROM ItemTable WHERE key LIKE 'secret://%'")
    assert sql(path, "PRAGMA freelist_count") > [(0,)]
    assert has_canary(path.read_bytes())
    return path


@pytest.mark.parametrize("way", ["first image", "later image", "masked"])
@pytest.mark.parametrize(
    ("encoding", "blob"),
    [
        ("UTF-16le", None),
        ("UTF-16be", None),
        ("UTF-8", "utf-16-le"),
        ("UTF-8", "utf-16-be"),
        ("UTF-8", "utf-16"),
    ],
)
def test_settings_in_utf16_lose_their_credentials(tmp_path, encoding, blob, way):
    def as_stored(text):
        return text.encode(blob) if blob else text

    path = settings_database(tmp_path / "live.db", encoding, as_stored)
    data = masked(path) if way == "masked" else b"".join(filtered(path, keep_free_pages=way == "first image"))
    assert not has_canary(data)
    copy = write(tmp_path / "copy.db", data)
    assert sql(copy, "PRAGMA integrity_check") == [("ok",)]
    rows = dict(sql(copy, "SELECT * FROM ItemTable WHERE key NOT LIKE 'cursorAuth%'"))
    assert json.loads(rows.pop("editor.user.options")) == SETTING | {"apiKey": ""}
    assert rows == dict.fromkeys(["一一一一一一一一 chat", "composer.composerData"], as_stored(CHAT))


def test_a_listed_login_is_found_in_a_utf16_database(tmp_path):
    path = tmp_path / "live.db"
    sql(path, "PRAGMA encoding = 'UTF-16le'; CREATE TABLE things (key, value)")
    sql(path, "INSERT INTO things VALUES ('mine/1', 'CANARY'), ('other', 'kept')")
    logins = [Rows("things", "mine/")]
    assert not has_canary(masked(path, logins))
    with closing(apsw.Connection(str(path))) as database:
        remove_credentials(database, logins)
    assert sql(path, "SELECT * FROM things") == [("other", "kept")]


LOGIN_TABLES = {
    "same columns, with a key": "CREATE TABLE credential (id TEXT PRIMARY KEY, data)",
    "more columns": "CREATE TABLE credential (id TEXT, data, expires DEFAULT 1)",
    "same columns, no index": "CREATE TABLE credential (id TEXT, data)",
}
CHAT_TABLES = {
    "indexed": "CREATE TABLE messages (id TEXT PRIMARY KEY, data)",
    "plain": "CREATE TABLE messages (id TEXT, data)",
}


class Damaged:
    """A database with one page of logins, and a table of chats whose root has several leaves."""

    def __init__(self, path, *statements, text="what was said {}", first_id="m0"):
        self.path = path
        with closing(apsw.Connection(str(path))) as database:
            database.execute(f"PRAGMA page_size = {PAGE}; PRAGMA synchronous = OFF; {';'.join(statements)}")
            with database:
                database.execute("INSERT INTO credential (id, data) VALUES ('openai', 'CANARY-login')")
                for n in range(200):
                    row = (f"m{n}" if n else first_id, text.format(f"<{n:03}>"))
                    database.execute("INSERT INTO messages VALUES (?, ?)", row)
        self.chats = {row for (row,) in sql(path, "SELECT data FROM messages")}
        roots = dict(sql(path, "SELECT name, rootpage FROM sqlite_schema"))
        self.data, self.logins, self.root = (
            bytearray(path.read_bytes()),
            roots["credential"],
            roots["messages"],
        )
        self.last_link = slice((self.root - 1) * PAGE + 8, (self.root - 1) * PAGE + 12)
        self.last_leaf = int.from_bytes(self.data[self.last_link])

    def page(self, number):
        return slice((number - 1) * PAGE, number * PAGE)

    def link(self):
        self.data[self.last_link] = self.logins.to_bytes(4)

    def swap(self):
        logins, chats = self.page(self.logins), self.page(self.last_leaf)
        self.data[logins], self.data[chats] = self.data[chats], self.data[logins]

    def move(self):
        """The page of logins takes the place of a page of chats, whose rows are lost."""
        lost = self.data[self.page(self.last_leaf)]
        self.chats = {chat for chat in self.chats if chat.encode() not in lost}
        self.data[self.page(self.last_leaf)] = self.data[self.page(self.logins)]
        self.data[self.page(self.logins)] = bytes(PAGE)

    def masked(self):
        data = masked(write(self.path, bytes(self.data)))
        assert all(chat.encode() in data for chat in self.chats), "every chat row is as it was"
        return data

    def salvaged_chats(self):
        with (
            closing(apsw.Connection("")) as copy,
            CorruptDatabase.open(write(self.path, bytes(self.data)), Hints()) as damaged,
        ):
            damaged.copy_into(copy)
            return {row for (row,) in copy.execute("SELECT data FROM messages")}


@pytest.mark.parametrize("chats", CHAT_TABLES)
@pytest.mark.parametrize(
    ("logins", "damage"),
    [
        *(("same columns, with a key", damage) for damage in ("link", "move")),
        *(("more columns", damage) for damage in ("link", "move")),
        ("same columns, no index", "link"),
    ],
)
def test_a_page_of_logins_in_a_table_of_chats_is_not_stored(tmp_path, chats, logins, damage):
    database = Damaged(tmp_path / "a.db", CHAT_TABLES[chats], LOGIN_TABLES[logins])
    getattr(database, damage)()
    assert has_canary(database.data)
    assert not has_canary(database.masked())
    assert database.salvaged_chats() == database.chats


@pytest.mark.parametrize("logins", ["same columns, with a key", "more columns"])
def test_chats_that_have_swapped_places_with_logins_are_kept(tmp_path, logins):
    database = Damaged(tmp_path / "a.db", CHAT_TABLES["indexed"], LOGIN_TABLES[logins])
    database.swap()
    assert not has_canary(database.masked())
    assert database.salvaged_chats() == database.chats


@pytest.mark.parametrize("chats", CHAT_TABLES)
@pytest.mark.parametrize("logins", LOGIN_TABLES)
def test_a_chat_with_the_key_and_rowid_of_a_lost_login_is_kept(tmp_path, chats, logins):
    tables = CHAT_TABLES[chats], LOGIN_TABLES[logins]
    database = Damaged(tmp_path / "a.db", *tables, text="{}", first_id="openai")
    database.data[database.page(database.logins)] = bytes(PAGE)
    database.masked()
    assert database.salvaged_chats() == database.chats


SHARED_CHAT = """
CREATE TABLE session_share (session_id TEXT PRIMARY KEY, secret, url);
CREATE TABLE session (id TEXT PRIMARY KEY, title, folder, created);
CREATE TABLE counter (session_id TEXT PRIMARY KEY, note);
CREATE TABLE message (id TEXT PRIMARY KEY, session_id, data);
INSERT INTO session_share VALUES ('ses_0', 'CANARY-share', 'https://example.com');
WITH n(i) AS (SELECT 0 UNION SELECT i + 1 FROM n WHERE i < 99)
INSERT INTO session SELECT 'ses_' || i, 'title-' || i, '/work', 1 FROM n;
INSERT INTO counter SELECT id, 'note-of-' || id FROM session;
INSERT INTO message SELECT 'msg_' || id, id, 'said-in-' || id FROM session;
"""


@pytest.mark.parametrize(
    "ruined",
    [
        *([f"sqlite_autoindex_{table}_1"] for table in ("session_share", "session", "counter", "message")),
        *([table, f"sqlite_autoindex_{table}_1"] for table in ("counter", "message")),
    ],
    ids=" and ".join,
)
def test_a_ruined_index_moves_no_page_between_a_shared_chat_and_its_secret(tmp_path, ruined):
    path, logins = tmp_path / "a.db", [Rows("session_share")]
    sql(path, f"PRAGMA page_size = {PAGE}; {SHARED_CHAT}")
    rows, roots = dump(path), dict(sql(path, "SELECT name, rootpage FROM sqlite_schema"))
    for name in ruined:
        overwrite(path, (roots[name] - 1) * PAGE, bytes(PAGE))
    data = masked(path, logins)
    assert not has_canary(data)
    assert all(text in data for text in (b"title-0", b"note-of-ses_0", b"said-in-ses_0"))
    with (
        closing(apsw.Connection(str(tmp_path / "copy.db"))) as copy,
        CorruptDatabase.open(path, Hints(logins=logins)) as damaged,
    ):
        damaged.copy_into(copy)
    assert dump(tmp_path / "copy.db") == rows


@pytest.mark.parametrize("has_earlier", [False, True])
def test_logins_are_masked_when_one_page_of_a_long_schema_is_ruined(tmp_path, has_earlier):
    path, logins = tmp_path / "a.db", [Rows("session_share")]
    others = "".join(f"CREATE TABLE other{n} ({'long_name' * 20});" for n in range(12))
    sql(path, f"PRAGMA page_size = {PAGE}; {SHARED_CHAT} {others} UPDATE message SET data = 'was ' || data")
    if has_earlier:  # only its schema can tell a login that has words
        sql(path, "UPDATE session_share SET url = 'on my laptop'")
    earlier = image_of(write(tmp_path / "earlier.db", path.read_bytes())) if has_earlier else None
    ((page,),) = sql(path, "SELECT min(pageno) FROM dbstat WHERE name = 'sqlite_schema' AND pageno > 1")
    assert b"CREATE TABLE session_share" in image_of(path).page(page)
    overwrite(path, (page - 1) * PAGE, bytes(PAGE))
    data = b"".join(assembled(Masker(image_of(path), logins, earlier).runs()))
    assert not has_canary(data)
    assert all(f"was said-in-ses_{n}".encode() in data for n in range(100))


def test_where_nothing_tells_logins_from_chats_the_rows_are_kept(tmp_path):
    """The page could as well be the chat table's own, misplaced."""
    database = Damaged(tmp_path / "a.db", CHAT_TABLES["plain"], LOGIN_TABLES["same columns, no index"])
    database.move()
    assert has_canary(database.masked())


def test_cursors_settings_page_among_its_chats_is_stored_without_the_token(world, cursor):
    for number in range(8):
        cursor.chat(f"c{number}", "a question " * 100, transcript=False)
    chats = dump(cursor.database)["cursorDiskKV"]
    roots = dict(cursor.sql("SELECT name, rootpage FROM sqlite_schema"))
    size, data = image_of(cursor.database).page_size, bytearray(cursor.database.read_bytes())
    assert TOKEN.encode() in data[(roots["ItemTable"] - 1) * size :][:size]
    start = (roots["cursorDiskKV"] - 1) * size
    assert data[start] == 5, "an interior page"
    data[start + 8 : start + 12] = roots["ItemTable"].to_bytes(4)
    cursor.database.write_bytes(data)
    world.run("snapshot", code=3)
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    stored = (world.folder / "out" / cursor.database.relative_to(world.home)).read_bytes()
    assert TOKEN.encode() not in stored
    assert all(row[3][:200] in stored for row in chats)


@pytest.mark.parametrize("column", mostly_slow(["type", "name", "tbl_name", "sql"]))
def test_a_flipped_bit_that_makes_a_blob_of_the_schemas_text_counts_as_corruption(world, cursor, column):
    """SQLite's own check passes it, but no query by name or type finds that table any more."""
    cursor.chat("c", "a question", transcript=False)
    change = f"UPDATE sqlite_schema SET {column} = CAST({column} AS BLOB) WHERE name = 'ItemTable'"
    cursor.sql(f"PRAGMA writable_schema = ON; {change}")
    assert cursor.sql("PRAGMA quick_check") == [("ok",)]
    assert "is corrupt" in world.run("snapshot", code=3).err
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    stored = (world.folder / "out" / cursor.database.relative_to(world.home)).read_bytes()
    assert (TOKEN.encode() in stored, b"a question" in stored) == (False, True)
