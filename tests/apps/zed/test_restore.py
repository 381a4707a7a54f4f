import pytest

from tests.support.doctor import cure, findings
from tests.support.world import dump, in_place, mostly_slow, overwrite, sql, tree, write
from tests.support.zed import PROJECT, ZedHome, text_thread


def test_case_20_a_stale_extra_folder_in_the_sidebar(world, zed):
    zed.chat("c", "one", "two")
    world.snapshot()
    content = zed.threads.read_bytes()
    zed.edit_entry("c", "folder_paths", f"/gone\n{PROJECT}")
    zed.edit_entry("c", "folder_paths_order", "1,0")
    zed.edit_entry("c", "title_override", "Renamed since")
    state = world.state()
    assert world.changes() == {"c": "unlisted"}
    assert world.restore() == {"c": "relist"}
    entries = sql(zed.state, "SELECT folder_paths, folder_paths_order, title_override FROM sidebar_threads")
    assert entries == [(PROJECT, "0", "Renamed since")]
    assert zed.threads.read_bytes() == content
    world.undo()
    assert world.state() == state


@pytest.mark.slow
def test_case_21_flatpak_and_native_hold_different_chats(world, zed):
    flatpak = ZedHome(world.home, "flatpak")
    zed.chat("native", "one"), flatpak.chat("sandboxed", "two")
    assert world.snapshot()["tools"]["zed"]["chats"] == 2
    zed.delete("native"), flatpak.delete("sandboxed")
    assert world.restore() == {"native": "restore", "sandboxed": "restore"}
    assert (zed.listed(), flatpak.listed()) == ({"native"}, {"sandboxed"})


def test_one_thread_comes_back_with_its_subagents_exactly_as_it_was(world, zed):
    zed.chat("parent", "one"), zed.chat("child", "two", parent="parent")
    zed.edit_entry("parent", "title_override", "Mine")
    state = world.state()
    zed.chat("unwanted", "three")
    world.snapshot()
    zed.delete("parent"), zed.delete("unwanted")
    assert world.restore("--chat", "parent") == {"parent": "restore", "child": "restore"}
    assert world.state() == state


def test_a_thread_that_went_on_differently_comes_back_as_a_copy(world, zed):
    zed.chat("c", "one", "two", "three")
    world.snapshot()
    zed.chat("c", "one", "two", "edited")
    state = world.state()
    assert world.restore() == {"c": "copy"}
    (copy,) = zed.listed() - {"c"}
    assert (world.texts("c")[-1], world.texts(copy)[-1]) == ("edited", "three")
    assert world.chats()[copy]["title"] == "About c (restored copy)"
    assert world.lost() == {}
    assert world.restore("--chat", "c") == {"c": "unchanged"}
    world.undo()
    assert world.state() == state
    assert world.restore("--overwrite") == {"c": "restore"}
    assert (zed.listed(), world.texts("c")[-1]) == ({"c"}, "three")


@pytest.mark.slow
def test_a_copy_that_has_lost_messages_is_not_called_restored(world, zed):
    zed.chat("c", "one", "two", "three")
    snapshot = world.snapshot()["id"]
    zed.chat("c", "one", "two", "edited")
    world.restore()
    (copy,) = zed.listed() - {"c"}
    assert f"restored as {copy}" in str(world.json("restore", snapshot, "--chat", "c", "--yes")["chats"])
    zed.chat(copy, "one", "two", "edited too")
    assert world.restore(snapshot, "--chat", "c", code=3) == {"c": "conflict"}
    assert world.texts(copy)[-1] == "edited too"


def test_a_thread_in_an_unknown_encoding_is_not_replaced(world, zed):
    zed.chat("c", "one")
    world.snapshot()
    sql(zed.threads, "UPDATE threads SET data_type = 'brotli', data = x'01'")
    assert world.restore() == {"c": "copy"}
    assert sql(zed.threads, "SELECT data FROM threads WHERE id = 'c'") == [(b"\x01",)]


@pytest.mark.slow
@pytest.mark.parametrize(("then", "now"), [(None, "current"), ("early", "current"), ("current", None)])
def test_into_another_version_of_zed(world, then, now):
    ZedHome(world.home, sidebar=then).chat("old", "one")
    world.snapshot()
    world.wipe()
    zed = ZedHome(world.home, sidebar=now)
    zed.chat("new", "two")
    migrations = dump(zed.state)["migrations"]
    assert world.restore() == {"old": "restore"}
    assert zed.listed() == {"old", "new"}
    assert dump(zed.state)["migrations"] == migrations


@pytest.mark.parametrize(
    ("database", "change"),
    [
        ("threads", "ALTER TABLE threads RENAME data TO body"),
        ("state", "ALTER TABLE sidebar_threads ADD owner TEXT NOT NULL"),
        ("state", "ALTER TABLE sidebar_threads RENAME session_id TO session"),
    ],
)
def test_an_unknown_schema_is_refused(world, zed, database, change):
    zed.chat("c", "one")
    world.snapshot()
    zed.delete("c")
    sql(getattr(zed, database), change)
    files = tree(world.home)
    assert world.json("restore", "--yes", code=1)["error"]["code"] == "unknown-schema"
    assert tree(world.home) == files


@pytest.mark.parametrize("how", mostly_slow([(), ("latest", "--exact")]))
def test_a_sidebar_put_into_a_wiped_home_has_its_migrations(world, zed, how):
    zed.chat("c", "one")
    schema = sql(zed.state, "SELECT sql FROM sqlite_schema ORDER BY name")
    rows = dump(zed.state)
    zed.plant_credentials("secret")
    world.snapshot()
    world.wipe()
    world.restore(*how)
    assert (dump(zed.state), sql(zed.state, "SELECT sql FROM sqlite_schema ORDER BY name")) == (rows, schema)
    world.undo()
    assert tree(world.home) == {}


def test_an_exact_restore_keeps_the_rest_of_the_editor_state(world, zed):
    zed.chat("c", "one")
    zed.plant_credentials("old")
    world.snapshot()
    zed.delete("c")
    zed.plant_credentials("new")
    preview = write(zed.data / "db/0-preview/db.sqlite", zed.state.read_bytes())
    state = world.state()
    world.restore("latest", "--exact")
    assert zed.listed() == {"c"}
    assert [sql(path, "SELECT value FROM kv_store") for path in (zed.state, preview)] == [[("new",)]] * 2
    world.undo()
    assert in_place(world.state()) == state


@pytest.mark.parametrize("database", mostly_slow(["state", "threads"]))
def test_a_corrupt_database_is_rebuilt(world, zed, database):
    zed.chat("c", "one")
    zed.plant_credentials("a-secret")
    world.snapshot()
    zed.chat("newer", "two")
    overwrite(getattr(zed, database), 0, b"garbage!")
    world.snapshot(code=3)
    world.run("restore", "latest", "--to", world.folder / "out")
    assert not any(b"a-secret" in data for data in tree(world.folder / "out").values())
    assert world.lost() == (
        {"c": "damaged"} if database == "threads" else {"c": "unlisted", "newer": "unlisted"}
    )
    world.restore()
    assert zed.listed() == {"c", "newer"}
    assert sql(zed.state, "SELECT value FROM kv_store") == [("a-secret",)]


def test_a_text_thread_never_takes_the_place_of_another(world, zed):
    text_thread(zed.data, "Same title", "one", "two", thread_id="old")
    cut = text_thread(zed.data, "Cut", "one", "two", thread_id="cut")
    text_thread(zed.data, "Edited", "one", "two", thread_id="edited")
    whole = cut.read_bytes()
    world.snapshot()
    text_thread(zed.data, "Same title", "three", thread_id="new")
    text_thread(zed.data, "Edited", "one", "other", thread_id="edited")
    write(cut, whole[:60])
    assert world.lost() == {"old": "vanished", "cut": "damaged", "edited": "shrunk"}
    assert world.restore() == {"old": "restore", "cut": "restore", "edited": "copy"}
    now = [world.texts(name, "--snapshot", "now") for name in ("old", "new", "edited")]
    assert now == [["one", "two"], ["three"], ["one", "other"]]
    assert cut.read_bytes() == whole


@pytest.mark.slow
def test_a_new_database_has_the_columns_of_the_latest_snapshot(world):
    ZedHome(world.home, sidebar=None).chat("a", "one")
    world.snapshot()
    world.wipe()
    ZedHome(world.home).chat("b", "two")
    world.snapshot()
    world.wipe()
    assert world.restore("--chat", "a", "--chat", "b").keys() == {"a", "b"}
    assert (world.lost(), world.chats()["b"]["created"]) == ({}, "2026-07-19T09:00:02.123Z")


def folders_of(zed, chat_id):
    (own,) = sql(zed.threads, "SELECT folder_paths FROM threads WHERE id = ?", chat_id)
    query = "SELECT folder_paths, main_worktree_paths FROM sidebar_threads WHERE session_id = ?"
    return {*own, *sql(zed.state, query, chat_id)[0]}


def test_a_restore_does_not_take_back_a_relink(world, zed):
    for name in ("shrunk", "unlisted", "edited"):
        zed.chat(name, "one", "two")
    world.snapshot()
    zed.chat("shrunk", "one"), zed.chat("edited", "other")
    world.run("relink", PROJECT, "/new", "--yes")
    zed.unlist("unlisted")
    assert world.restore() == {"shrunk": "restore", "unlisted": "relist", "edited": "copy"}
    assert [folders_of(zed, chat_id) for chat_id in zed.listed()] == [{"/new"}] * 4


def test_a_relink_sorts_folders_by_their_names(world, zed):
    zed.chat("c", "one", folders="/w/app-lib\n/z")
    world.run("relink", "/z", "/w/app/core", "--yes")
    assert folders_of(zed, "c") == {"/w/app/core\n/w/app-lib"}


@pytest.mark.parametrize(
    "data",
    ['{"messages": [{"User": {"content": [{"Words": "NEWER"}]}}]}', '{"messages": [{"User": "NEWER"},]}'],
    ids=["unknown", "broken"],
)
def test_a_thread_that_was_saved_since_and_cannot_be_read_stays(world, zed, data):
    zed.chat("c", "one")
    world.snapshot()
    sql(
        zed.threads,
        "UPDATE threads SET data_type = 'json', data = ?, updated_at = '2027-01-01T00:00:00Z'",
        data,
    )
    assert world.restore() == {"c": "copy"}
    assert sql(zed.threads, "SELECT data FROM threads WHERE id = 'c'") == [(data,)]
    assert world.lost() == {}


@pytest.mark.slow
def test_two_text_threads_that_had_one_name_in_turn_both_come_back(world, zed):
    for name in ("first", "second"):
        path = text_thread(zed.data, "Title", name, thread_id=name)
        world.snapshot()
    path.unlink()
    assert world.restore() == {"first": "restore", "second": "restore"}
    assert world.lost() == {}


def test_a_remote_folder_is_not_missing(world, zed):
    zed.chat("c", "one", folders=str(world.home / "app"))
    zed.edit_entry("c", "remote_connection", "{}")
    assert world.json("doctor")["findings"] == []
    assert world.json("relink", world.home / "app", "/new", "--yes")["actions"] == []


@pytest.mark.slow
def test_a_thread_of_a_zed_that_has_no_folder_columns_follows_its_project(world):
    zed, old, new = ZedHome(world.home, sidebar=None), world.home / "old", world.home / "new"
    zed.chat(
        "c", "one", "two", initial_project_snapshot={"worktree_snapshots": [{"worktree_path": str(old)}]}
    )
    new.mkdir()
    assert findings(world) == {"project-moved": {"c"}}
    world.run("relink", old, new, "--yes")
    assert (findings(world), world.chats()["c"]["project"], world.texts("c")) == (
        {},
        str(new),
        ["one", "two"],
    )


@pytest.mark.slow
def test_one_bad_time_hides_every_thread_until_it_is_repaired(world):
    zed = ZedHome(world.home, sidebar=None)
    zed.chat("a", "one"), zed.chat("b", "two")
    sql(zed.threads, "UPDATE threads SET updated_at = '2026-07-19 09:00:02' WHERE id = 'a'")

    def has_the_same_time():
        assert sql(zed.threads, "SELECT min(updated_at) FROM threads") == [("2026-07-19T09:00:02+00:00",)]

    cure(world, {"unlisted": {"a", "b"}}, has_the_same_time)
