"""Filtered images of real databases: every row exactly, and nothing else."""

import random
import re
from contextlib import closing

import apsw
import pytest

from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.filtering import filtered_runs
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.live import ways_to_read
from backup_tool.sqlite.masking import Masker
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.raw import RawDatabase
from backup_tool.sqlite.rows import Text
from backup_tool.sqlite.scrub import Scrubber
from tests.support.world import dump, sql, write

SCHEMA = """
CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE notes (id INTEGER PRIMARY KEY, text); CREATE INDEX by_text ON notes (text);
CREATE TABLE lines (id INTEGER PRIMARY KEY, text) WITHOUT ROWID;
CREATE TABLE credential (id INTEGER PRIMARY KEY, text UNIQUE);
CREATE TABLE uses (credential REFERENCES credential ON DELETE CASCADE); INSERT INTO uses VALUES (1);
CREATE TRIGGER forget AFTER DELETE ON ItemTable BEGIN DELETE FROM uses; END;
"""


class App:
    """Writes at random, as an app that does not erase what it deletes. Each value repeats its own mark."""

    def __init__(self, path, seed):
        self.random, self.marks = random.Random(seed), 0
        self.database = apsw.Connection(str(path))
        self.database.execute(
            f"""PRAGMA page_size = {(512, 4096, 1024, 65536)[seed % 4]}; PRAGMA auto_vacuum = {seed % 3};
            PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 150;
            PRAGMA journal_mode = WAL; {SCHEMA}"""
        ).fetchall()

    def work(self, steps=120):
        for _ in range(4):
            with self.database:
                for _ in range(steps // 4):
                    self._step()

    def _step(self):
        self.marks += 1
        number, table = self.random.randrange(25), self.random.choice(["notes", "lines", "credential", "kv"])
        size = self.random.choice([40, 400, 4000, 9000]) + self.random.randrange(4000) * (number % 2)
        kind = "S" if table == "credential" or (table == "kv" and number % 3) else "C"
        value = f"<{kind}{self.marks:05}>" * (size // 8)
        if table == "kv":
            key = f"secret://{number}" if kind == "S" else f"composer.{number}"
            self.database.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, value))
        elif self.random.random() < 0.25:
            self.database.execute(f"DELETE FROM {table} WHERE id = ?", [number])
        elif self.random.random() < 0.25:  # this overwrites overflow pages in place
            change = "substr(text, 1, length(text) - 8) || ?"
            self.database.execute(f"UPDATE {table} SET text = {change} WHERE id = ?", (value[:8], number))
        else:
            self.database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (number, value))


def marks_in(data):
    return set(re.findall(rb"<[SC]\d{5}>", data))


def without_credentials(tables):
    items = {row for row in tables["ItemTable"] if not row[1].startswith(b"secret://")}
    return tables | {"credential": set(), "ItemTable": items}


def assembled(runs, earlier=()):
    runs = [(run.start, earlier[run.start : run.stop]) if isinstance(run, range) else run for run in runs]
    pages = [(first + at, page) for first, run in runs for at, page in enumerate(run)]
    assert sorted(index for index, _ in pages) == list(range(len(pages)))
    return [page for _, page in sorted(pages)]


class Earlier:
    """The pages of an image, and what each was made from before it was scrubbed."""

    def __init__(self):
        self.pages, self.sources = [], {}

    @property
    def has_base(self):
        return bool(self.pages)

    def find_new(self, first, pages):
        return [at for at, page in enumerate(pages) if self.pages[first + at : first + at + 1] != [page]]

    def find_changed(self, first, pages):
        known = enumerate(self.pages[first : first + len(pages)], first)
        made_from = [self.sources.get(index, {}).get(page, page) for index, page in known]
        return [at for at, page in enumerate(pages) if made_from[at : at + 1] != [page]]

    def note_sources(self, first, pages, sources):
        self.sources |= {first + at: {pages[at]: source} for at, source in sources.items()}


def filtered(path, earlier=None, **options):
    earlier = earlier or Earlier()
    options = {"keep_free_pages": False, "shares_with_unfiltered": False} | options
    with ways_to_read(path, None, at_rest=False)[0] as source:
        image = Image.of_connection(source.connection, source.wal_frames)
        runs = filtered_runs(image, (), earlier, lambda: None, **options)
        earlier.pages = assembled(runs, earlier.pages)
    return earlier.pages


def image_of(path):
    data = path.read_bytes()
    size = int.from_bytes(data[16:18])
    return Image.of_bytes(lambda at, n: data[at : at + n], len(data), 1 << 16 if size == 1 else size)


SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 120))]


@pytest.mark.parametrize("seed", SEEDS)
def test_an_image_holds_every_other_row_and_no_old_byte(tmp_path, seed):
    path, earlier = tmp_path / "live.db", Earlier()
    app = App(path, seed)
    with closing(app.database):
        for night in range(4):
            app.work(12 if night == 2 else 120)
            pages = filtered(path, earlier)
            assert pages == filtered(path), "what is stored already makes no difference"
            copy = write(tmp_path / f"{night}.db", b"".join(pages))
            expected = without_credentials(dump(path))
            assert marks_in(b"".join(pages)) <= marks_in(repr(expected).encode())
            assert (dump(copy), sql(copy, "PRAGMA integrity_check")) == (expected, [("ok",)])
    assert marks_in(path.read_bytes()) - marks_in(repr(dump(path)).encode()), "the source has old bytes"


@pytest.mark.parametrize("seed", [*SEEDS, pytest.param(14, id="a stale login names a pointer map")])
def test_masking_moves_nothing_and_changes_no_other_row(tmp_path, seed):
    app = App(path := tmp_path / "live.db", seed)
    with closing(app.database):
        app.work()
    copy = write(tmp_path / "copy.db", b"".join(assembled(Masker(image_of(path), ()).runs())))
    assert without_credentials(dump(copy)) == without_credentials(dump(path))
    assert sql(copy, "PRAGMA quick_check") == [("ok",)]
    assert b"<S" not in repr(dump(copy)).encode()


@pytest.mark.parametrize("seed", SEEDS[1:])
def test_no_damage_makes_masking_or_filtering_fail(tmp_path, seed):
    app = App(path := tmp_path / "live.db", seed)
    with closing(app.database):
        app.work(40)
    healthy, page_size = path.read_bytes(), image_of(path).page_size
    for _ in range(6):
        data = bytearray(healthy[: app.random.choice([len(healthy), app.random.randrange(len(healthy))])])
        for _ in range(30):
            at = app.random.randrange(len(data)) // page_size * page_size + app.random.randrange(130)
            data[at : at + 2] = app.random.randbytes(2)
        write(path, bytes(data))
        with RawDatabase.open(path, (), None) as raw:
            assert len(b"".join(assembled(raw.runs()))) == len(data)


@pytest.mark.parametrize("journal", ["-wal", "-journal"])
def test_sqlite_still_accepts_a_masked_sidecar(tmp_path, journal):
    app = App(path := tmp_path / "live.db", seed=1)
    with closing(app.database):
        app.work()
        app.database.execute("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA wal_autocheckpoint = 0").fetchall()
        if journal == "-wal":
            app.work(40)
        expected = without_credentials(dump(path))
        if journal == "-journal":
            app.database.execute(
                "PRAGMA journal_mode = DELETE; PRAGMA synchronous = FULL; PRAGMA cache_size = 5; BEGIN"
            ).fetchall()
            app.work(40)
        original = write(tmp_path / "crashed.db", path.read_bytes())
        write(tmp_path / f"crashed.db{journal}", (tmp_path / f"live.db{journal}").read_bytes())
    with RawDatabase.open(original, (), None) as raw:
        copy = write(tmp_path / "copy.db", b"".join(assembled(raw.runs())))
        ((suffix, blocks),) = raw.sidecars()
        masked = write(tmp_path / f"copy.db{suffix}", b"".join(blocks)).read_bytes()
    unmasked = (tmp_path / f"crashed.db{journal}").read_bytes()
    assert masked.count(b"<S") < unmasked.count(b"<S")
    for table in ("notes", "lines"):
        assert dump(copy)[table] == expected[table]


def test_any_image_can_be_edited_without_a_trace(tmp_path):
    app = App(path := tmp_path / "live.db", seed=1)
    with closing(app.database):
        app.work()
        app.database.execute(
            "REPLACE INTO notes VALUES (1, ?), (2, ?)", ("a needle " * 900, "hay stack " * 900)
        )
    before = path.read_bytes()
    with Overlay(image_of(path)) as overlay:
        with overlay.editing() as connection:
            connection.execute(
                "DELETE FROM notes WHERE id = 1; UPDATE notes SET text = replace(text, 'hay', '***')"
            )
        assert 0 < len(overlay.changed_pages) < overlay.image.page_count / 2
        data = b"".join(assembled(Scrubber(overlay.image).runs()))
    assert (b"needle" in data, b"hay" in data, path.read_bytes()) == (False, False, before)
    copy = write(tmp_path / "copy.db", data)
    assert sql(copy, "SELECT text FROM notes WHERE id IN (1, 2); PRAGMA integrity_check") == [
        ("*** stack " * 900,),
        ("ok",),
    ]


@pytest.mark.parametrize("seed", SEEDS[1:3])
def test_after_edits_to_a_scrubbed_image_only_the_changed_pages_need_scrubbing(tmp_path, seed):
    app = App(path := tmp_path / "live.db", seed)
    with closing(app.database):
        app.work()
    pages = filtered(path)
    with Overlay(image_of(write(tmp_path / "stored.db", b"".join(pages)))) as overlay:
        with overlay.editing() as connection:
            connection.execute(
                "DELETE FROM notes WHERE id % 2; UPDATE lines SET text = replace(text, 'C', 'x')"
            )
        for index, run in Scrubber(overlay.image).some_runs(overlay.changed_pages):
            pages[index : index + len(run)] = run
        assert pages == assembled(Scrubber(overlay.image).runs())


@pytest.mark.soak
def test_a_database_that_reaches_past_the_lock_page(tmp_path):
    path = tmp_path / "live.db"
    sql(path, f"PRAGMA page_size = 1024; PRAGMA auto_vacuum = 2; PRAGMA journal_mode = WAL; {SCHEMA}")
    sql(path, "INSERT INTO uses SELECT zeroblob(10000000) FROM json_each(?)", str([0] * 108))
    sql(path, "INSERT INTO ItemTable VALUES ('secret://a', ?), ('kept', ?)", "S" * 9000, "C" * 9000)
    with ways_to_read(path, None, at_rest=False)[0] as source, (tmp_path / "copy.db").open("wb") as copy:
        image = Image.of_connection(source.connection, source.wal_frames)
        runs = filtered_runs(
            image, (), None, lambda: None, keep_free_pages=True, shares_with_unfiltered=False
        )
        for _, run in runs:
            copy.writelines(run)
    query = "PRAGMA integrity_check; SELECT * FROM ItemTable"
    assert sql(tmp_path / "copy.db", query) == [("ok",), ("kept", "C" * 9000)]


@pytest.mark.parametrize(
    ("table", "columns", "is_login"),
    [
        ("auth_kv", "key value", True),
        ("oauthTokens", "id data", True),
        ("api_keys", "id value", True),
        ("auth_session", "id", True),
        ("control_account", "email access_token", True),
        ("account_state", "id active_account_id", False),
        ("token_usage", "id tokens", False),
        ("tokens", "id token count", False),
        ("authors", "id name", False),
        ("secret_chats", "id text", False),
        ("events", "id api_key text", False),
    ],
)
def test_a_whole_table_is_judged_by_whole_words(table, columns, is_login):
    assert Credentials(table, columns.split(), ()).fill_the_table == is_login


KEYED = '{"apiKey":"K","tokens":5}'


@pytest.mark.parametrize(
    ("table", "key", "value", "stored"),
    [
        ("ItemTable", "cursorAuth/cachedEmail", "a@b", None),
        ("ItemTable", "GitHub.copilot-chat", "{}", None),
        ("ItemTable", "terminal.history.entries.commands", "{}", None),
        ("ItemTable", "workbench.authors", "x", "x"),
        ("ItemTable", "a.b.user", KEYED, '{"apiKey":"" ,"tokens":5}'),
        (
            "ItemTable",
            "a.b.user",
            '{"m":[{"env":{"A":"K"}}],"maxTokens":"1"}',
            '{"m":[{"env":{"A":"" }}],"maxTokens":"1"}',
        ),
        ("ItemTable", "a.b.user", '{"s":"{\\"token\\":\\"K\\"}"}', '{"s":""' + " " * 17 + "}"),
        ("ItemTable", "a.b.user", '{"messages":[{"password":"K"}]}', '{"messages":[{"password":"K"}]}'),
        ("ItemTable", "composer.composerData", KEYED, KEYED),
        ("ItemTable", "composer.settings", KEYED, '{"apiKey":"" ,"tokens":5}'),
        ("ItemTable", "maker.LiveServer", KEYED, None),
        ("ItemTable", "agents.list", KEYED, KEYED),
        ("state", "api.refresh_token", "K", None),
        ("state", "chat:how to reset a password", KEYED, KEYED),
        ("meta", "0", '{"blobEncryptionKey":"K"}', '{"blobEncryptionKey":"K"}'),
        ("cursorDiskKV", "ofsContent:c:auth/secret", KEYED, KEYED),
        ("unknown", "token", KEYED, KEYED),
        ("listed", "mine/1", "K", None),
        ("listed", "theirs", '{"own":"K","x":"y"}', '{"own":"" ,"x":"y"}'),
    ],
)
def test_rows_and_members_are_judged_only_in_settings(table, key, value, stored):
    logins = (Rows("listed", "mine/"), Rows("listed", "theirs", members=("own",)))
    row = Credentials(table, ["key", "value"], logins).removed_from(
        {"key": Text.of(key), "value": Text.of(value)}
    )
    assert (row and str(row["value"])) == stored
