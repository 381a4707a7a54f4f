"""No credential is stored, and no restore changes a login, a setting or another app's rows."""

import shutil
from contextlib import closing

import apsw
import pytest

from backup_tool.engine.backup import image_capture
from backup_tool.model.stores import Database
from backup_tool.sqlite.excerpts import Rows, excerpt
from backup_tool.sqlite.vfs import backup_pages, open_image
from tests.support.canaries import leaked
from tests.support.chat_logs import CopilotCliHome
from tests.support.cline_forks import KiloHome
from tests.support.codex import CodexHome
from tests.support.cursor import TOKEN, compact
from tests.support.editor import get_state, put_state
from tests.support.world import HOLD, dump, mostly_slow, overwrite, sql, write

SETTINGS = (
    "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage.applicationUser"
)
PADDING = "some ordinary text " * 700
ACCESS = "cursorAuth/accessToken"


def plant(database, age):
    """Write a canary into each place where Cursor keeps credentials. They all start with `age`."""
    rows = {
        ACCESS: f"{age}-access",
        "cursorAuth/openAIKey": f"{age}-openai",
        'secret://{"extensionId":"a.b","key":"k"}': f'{{"type":"Buffer","data":"{PADDING}{age}-secret"}}',
        SETTINGS: compact(
            {"theme": age.upper(), "rules": PADDING, "bedrockState": {"secretKey": f"{age}-cloud"}}
        ),
        "terminal.integrated.bufferState": compact({"buffer": PADDING, "DATABASE_URL": f"{age}-terminal"}),
        "terminal.history.entries.commands": compact({"entries": [f"mysql -p{age}-history"]}),
        "kilocode.kilo-code": compact({"taskHistory": [PADDING], "openAiHeaders": {"x": f"{age}-extension"}}),
    }
    values = [cell for row in rows.items() for cell in row]
    marks = ", ".join(["(?, ?)"] * len(rows))
    sql(database, f"PRAGMA secure_delete = OFF; INSERT INTO ItemTable VALUES {marks}", *values)


def canaries(*ages):
    kinds = ("access", "openai", "secret", "cloud", "terminal", "history", "extension")
    return [f"{age}-{kind}" for age in ages for kind in kinds]


def items(cursor):
    return dict(cursor.sql("SELECT key, value FROM ItemTable"))


def log_out(cursor):
    cursor.sql("DELETE FROM ItemTable WHERE key GLOB 'cursorAuth/*' OR key GLOB 'secret:*'")


def ruin(database, name):
    ((root,),) = sql(database, "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)
    overwrite(database, (root - 1) * 4096, b"\7" * 20)


def saved(world, database, snapshot="latest"):
    out = world.folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    world.run("restore", snapshot, "--to", out, code=None)
    return out / database.relative_to(world.home)


def snapshot_as_first_release(world, monkeypatch, *only):
    """0.1.0 stored whole images unfiltered, and only some tables of the other databases."""

    def unfiltered_runs(image, logins, *_, **__):
        with open_image(image.read_at, image.page_count * image.page_size) as whole:
            if only and logins:
                with excerpt(whole, [Rows(name) for name in only]) as copy:
                    yield from backup_pages(copy)
            else:
                yield from image.runs()

    with monkeypatch.context() as patch:
        patch.setattr(image_capture, "filtered_runs", unfiltered_runs)
        patch.setattr(Database, "filter", property(lambda _: None))
        return world.snapshot()["id"]


@pytest.mark.slow
def test_cursors_credentials_reach_no_pack_cache_or_destination(world, cursor):
    cursor.chat("c", 'the key is {"apiKey":"pasted-into-a-chat"}')
    cursor.put("composer.bulk", bytes(9_000_000))  # so large that the hashes of its pages are cached
    for night in range(2):
        for database in (cursor.database, cursor.workspace("/p/api")):
            plant(database, f"old{night}")
            shutil.copy(database, database.with_name(f"state.vscdb.corrupted.{night}"))
            plant(database, f"new{night}")
            shutil.copy(database, database.with_name("state.vscdb.backup"))
        world.snapshot()
    world.run("push", world.folder / "destination", "--no-encrypt")
    assert leaked(world, TOKEN, *canaries("old0", "new0", "old1", "new1")) == []
    copy = saved(world, cursor.database)
    assert dump(copy)["cursorDiskKV"] == dump(cursor.database)["cursorDiskKV"]
    assert get_state(copy, SETTINGS) == {"theme": "NEW1", "rules": PADDING, "bedrockState": {"secretKey": ""}}


def test_only_a_first_snapshot_keeps_free_pages_and_then_without_credentials(world, cursor):
    cursor.chat("c")
    cursor.chat("gone", "the last trace " * 2000, transcript=False)
    plant(cursor.database, "old")
    cursor.delete("gone")
    cursor.sql("DELETE FROM ItemTable; DELETE FROM cursorDiskKV WHERE value LIKE '%the last trace%'")
    assert all(word.encode() in cursor.database.read_bytes() for word in ("old-terminal", "old-cloud"))
    first = world.snapshot()["id"]
    assert leaked(world, *canaries("old")) == []
    cursor.say("c", "more")
    world.snapshot()
    assert b"the last trace" in saved(world, cursor.database, first).read_bytes()
    assert sql(saved(world, cursor.database), "PRAGMA integrity_check") == [("ok",)]
    cursor.sql("DELETE FROM cursorDiskKV WHERE key LIKE 'agentKv:%'")
    world.snapshot()
    assert b"the last trace" not in saved(world, cursor.database).read_bytes()


def test_tables_that_a_model_has_named_are_no_logins(world):
    copilot = CopilotCliHome(world.home)
    chat = copilot.chat("c", "review the sign-in code", "Done.")
    database = copilot.file(chat).with_name("session.db")
    sql(database, "CREATE TABLE auth_endpoints (path); INSERT INTO auth_endpoints VALUES ('/login')")
    sql(database, "CREATE TABLE config (key, value); INSERT INTO config VALUES ('auth.step', 'reviewed')")
    rows = dump(database)
    world.snapshot()
    shutil.rmtree(database.parent)
    world.restore()
    assert dump(database) == rows


def test_a_freelist_that_names_a_live_page_costs_no_row(world, cursor):
    cursor.chat("c", "precious")
    world.snapshot()
    cursor.put("composer.bulk", "x" * 50_000)
    cursor.remove("composer.bulk")
    ((live_page,),) = cursor.sql("SELECT rootpage FROM sqlite_schema WHERE name = 'cursorDiskKV'")
    trunk = int.from_bytes(cursor.database.read_bytes()[32:36])
    overwrite(cursor.database, (trunk - 1) * 4096 + 8, live_page.to_bytes(4))
    assert "corrupt" in world.snapshot(code=3)["warnings"][0]
    assert leaked(world, TOKEN) == []
    assert dump(saved(world, cursor.database))["cursorDiskKV"] == dump(cursor.database)["cursorDiskKV"]


DAMAGE = {
    "header": lambda database: overwrite(database, 0, b"\7" * 100),
    "first page": lambda database: overwrite(database, 0, b"\7" * 4096),
    "settings": lambda database: ruin(database, "ItemTable"),
    "index": lambda database: ruin(database, "sqlite_autoindex_cursorDiskKV_1"),
    "end": lambda database: write(database, database.read_bytes()[:-9000]),
}


@pytest.mark.parametrize("damage", mostly_slow(DAMAGE))
def test_a_corrupt_database_is_kept_without_its_credentials(world, cursor, damage):
    pasted = "pasted sk-0123456789abcdefghijklmn"
    cursor.chat("c", pasted, transcript=False)
    plant(cursor.database, "old")
    plant(cursor.database, "new")
    DAMAGE[damage](cursor.database)
    world.snapshot(code=3)
    assert leaked(world, TOKEN, *canaries("old", "new")) == []
    data = saved(world, cursor.database).read_bytes()
    assert f'"text":"{pasted}"'.encode() in data


@pytest.mark.slow
def test_the_wal_of_a_database_that_sqlite_refuses_holds_no_credential(world, cursor, spawn):
    cursor.chat("c", transcript=False)
    plant(cursor.database, "old")
    writes = (f"INSERT INTO ItemTable VALUES ('{ACCESS}', '{age}-access')" for age in ("between", "new"))
    app = spawn(
        HOLD, cursor.database, "; ".join([*writes, "INSERT INTO cursorDiskKV VALUES ('k', 'late words')"])
    )
    app.kill()
    app.wait()
    overwrite(cursor.database, 0, b"\7" * 16)
    world.snapshot(code=3)
    assert leaked(world, *canaries("old", "between", "new")) == []
    copy = saved(world, cursor.database)
    overwrite(copy, 0, b"SQLite format 3\0")
    assert sql(copy, "SELECT value FROM cursorDiskKV WHERE key = 'k'") == [("late words",)]


@pytest.mark.parametrize("damage", mostly_slow(["first page", "header", "threads"]))
def test_a_corrupt_codex_index_holds_no_enrolment(world, damage):
    codex = CodexHome(world.home)
    codex.chat("c", "one", "two")
    codex.plant_credentials("an-enrolment")
    if damage in DAMAGE:
        DAMAGE[damage](codex.state)
    else:
        ruin(codex.state, damage)
    world.snapshot(code=3)
    assert leaked(world, "an-enrolment") == []
    assert saved(world, codex.state).stat().st_size == codex.state.stat().st_size


@pytest.mark.parametrize("damage", mostly_slow(["root", "index", "misplaced"]))
def test_pages_that_a_login_table_has_lost_are_masked(world, damage):
    codex = CodexHome(world.home)
    codex.chat("c", "one", "two")
    table = "remote_control_enrollments"
    rows = [f"an-enrolment {number} " * 20 for number in range(1 if damage == "misplaced" else 60)]
    sql(codex.state, f"INSERT INTO {table} SELECT value FROM json_each(?)", compact(rows))
    if damage == "misplaced":
        starts = dict(sql(codex.state, "SELECT name, (rootpage - 1) * 4096 FROM sqlite_schema"))
        overwrite(
            codex.state,
            starts["threads"],
            codex.state.read_bytes()[starts[table] :][:4096],
        )
    else:
        ruin(codex.state, table if damage == "root" else f"sqlite_autoindex_{table}_1")
    world.snapshot(code=3)
    assert leaked(world, "an-enrolment") == []
    assert (b"About c" in saved(world, codex.state).read_bytes()) == (damage != "misplaced")


def test_freed_pages_of_a_login_table_are_not_kept(world):
    codex = CodexHome(world.home)
    codex.chat("c", "one", "two")
    rows = [*(f"short-enrolment-{number}-" * 10 for number in range(60)), "long-enrolment-" * 900]
    sql(codex.state, "INSERT INTO remote_control_enrollments SELECT value FROM json_each(?)", compact(rows))
    sql(codex.state, "PRAGMA secure_delete = OFF; DELETE FROM remote_control_enrollments")
    assert all(word in codex.state.read_bytes() for word in (b"short-enrolment", b"long-enrolment"))
    world.snapshot()
    assert leaked(world, "short-enrolment", "long-enrolment") == []


def test_a_database_that_sqlite_cannot_check_is_masked(world, cursor):
    cursor.chat("c")
    plant(cursor.database, "new")
    with closing(apsw.Connection(str(cursor.database))) as database:
        database.create_collation("own", lambda first, second: (first > second) - (first < second))
        database.execute("CREATE INDEX sorted ON ItemTable (key COLLATE own)")
    assert world.snapshot()["warnings"] == []
    assert leaked(world, TOKEN, *canaries("new")) == []
    assert world.texts("c", "--snapshot", "latest") == ["question c", "answer c"]


@pytest.mark.slow
def test_the_journal_holds_only_kilos_list(world):
    kilo = KiloHome(world.home)
    gone = kilo.chat("gone", "one", "two")
    kilo.chat("stays", "three", "four")
    kilo.plant_credentials("a-header")
    world.snapshot()
    kilo.delete(gone)
    before = get_state(kilo.database, kilo.extension)
    assert world.restore() == {gone: "restore"}
    assert leaked(world, "a-header") == []
    world.undo()
    assert get_state(kilo.database, kilo.extension) == before
    world.restore()
    put_state(kilo.database, kilo.extension, get_state(kilo.database, kilo.extension) | {"headers": "newer"})
    world.undo()
    assert get_state(kilo.database, kilo.extension) == before | {"headers": "newer"}


@pytest.fixture(params=mostly_slow(["current", "0.1.0"]))
def earlier(request, world, cursor, monkeypatch):
    """A snapshot. Since then the user has changed settings, logged out and lost a chat."""
    cursor.chat("c")
    cursor.chat("gone")
    plant(cursor.database, "old")
    cursor.put("removed.Setting", "1", "ItemTable")
    snapshot = (
        snapshot_as_first_release(world, monkeypatch) if request.param == "0.1.0" else world.snapshot()["id"]
    )
    assert bool(leaked(world, "old-access")) == (request.param == "0.1.0")
    plant(cursor.database, "new")
    cursor.sql("DELETE FROM ItemTable WHERE key = 'removed.Setting'")
    log_out(cursor)
    cursor.delete("gone")
    return snapshot


def test_exact_and_its_undo_leave_logins_settings_and_extensions(world, cursor, earlier):
    before = items(cursor)
    world.restore(earlier, "--exact")
    assert (set(cursor.sidebar()), items(cursor)) == ({"c", "gone"}, before)
    assert world.json("restore", earlier, "--exact", "--yes")["actions"] == []
    plant(cursor.database, "newest")
    before = items(cursor)
    world.undo()
    assert (set(cursor.sidebar()), items(cursor)) == ({"c"}, before)
    assert leaked(world, *canaries("new", "newest")) == []


@pytest.mark.slow
def test_a_rebuild_leaves_logins_settings_and_extensions(world, cursor, earlier):
    before = items(cursor)
    ruin(cursor.database, "cursorDiskKV")
    world.restore()
    assert (set(cursor.sidebar()), items(cursor)) == ({"c", "gone"}, before)
    cursor.put(ACCESS, "logged in again", "ItemTable")
    assert "newer logins" in world.undo(code=3)["notes"][0]
    assert items(cursor) == before | {ACCESS: "logged in again"}


@pytest.mark.slow
def test_no_old_login_comes_back_where_the_current_ones_are_gone(world, cursor, earlier):
    ruin(cursor.database, "ItemTable")
    world.run("doctor", "--fix", "--yes", code=None)
    assert [key for key in items(cursor) if key.startswith(("cursorAuth", "secret"))] == []
    world.wipe()
    world.restore(earlier, "--exact")
    assert set(cursor.sidebar()) == {"c", "gone"}
    assert [canary for canary in canaries("old") if canary in repr(items(cursor))] == []


@pytest.mark.slow
def test_a_rebuild_takes_no_login_from_a_freed_page(world, cursor):
    cursor.chat("c")
    world.snapshot()
    plant(cursor.database, "old")
    cursor.sql("PRAGMA secure_delete = OFF; DELETE FROM ItemTable")
    DAMAGE["first page"](cursor.database)
    world.restore()
    assert (set(cursor.sidebar()), items(cursor)) == ({"c"}, {})


def test_exact_leaves_a_newer_database_that_holds_settings(world, cursor):
    cursor.chat("c")
    snapshot = world.snapshot()["id"]
    workspace = cursor.workspace("/p/new")
    plant(workspace, "new")
    before = dump(workspace)
    world.restore(snapshot, "--exact")
    assert dump(workspace) == before


@pytest.mark.slow
def test_an_excerpts_empty_table_does_not_wipe_the_live_one(world, monkeypatch):
    codex = CodexHome(world.home)
    first = codex.chat("first", "one", "two")
    stored = list(dump(codex.state).keys() - {"remote_control_enrollments"})
    sql(
        codex.state,
        """CREATE TABLE boards (id PRIMARY KEY); CREATE TABLE cards (board REFERENCES boards, text);
        INSERT INTO boards VALUES (1); INSERT INTO cards VALUES (1, 'never stored')""",
    )
    snapshot = snapshot_as_first_release(world, monkeypatch, *stored, "boards")
    codex.chat("newer", "three", "four")
    codex.plant_credentials("an-enrolment")
    sql(codex.state, "INSERT INTO boards VALUES (2), (3); INSERT INTO cards VALUES (2, 'newer')")
    before = dump(codex.state)
    world.restore(snapshot, "--exact")
    after = dump(codex.state)
    assert codex.listed() == {first}
    assert [after[name] == before[name] for name in ("cards", "remote_control_enrollments")] == [True, True]
    assert sql(codex.state, "SELECT id FROM boards") == [(1,), (2,)]


@pytest.mark.slow
def test_an_unchanged_database_is_stored_again_after_the_first_release(
    world, cursor, monkeypatch, files_have_settled
):
    cursor.chat("c")
    plant(cursor.database, "old")
    plant(cursor.database, "new")
    snapshot_as_first_release(world, monkeypatch)
    world.snapshot()
    data = saved(world, cursor.database).read_bytes()
    assert [canary for canary in (TOKEN, *canaries("old", "new")) if canary.encode() in data] == []


def test_a_new_login_is_no_change_to_the_files_but_a_new_row_is(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.put(ACCESS, "another " * 2000, "ItemTable")
    assert world.json("diff", "latest", "--files")["files"] == []
    cursor.sql("UPDATE cursorDiskKV SET value = '2' WHERE key = 'composer.composerHeaders.migratedToTable'")
    assert [file["change"] for file in world.json("diff", "latest", "--files")["files"]] == ["changed"]
