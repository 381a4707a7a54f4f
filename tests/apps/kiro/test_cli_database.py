"""The older CLI, whose chats share a database with its login."""

import pytest

from tests.support.kiro import CLI_FOLDERS, PROJECT, CliDatabaseHome
from tests.support.world import mostly_slow, overwrite, sql, tree

SECRET = "a-planted-credential"


@pytest.fixture
def cli(world):
    home = CliDatabaseHome(world.home)
    home.plant_credentials(SECRET)
    return home


def login(cli):
    return [value for (value,) in sql(cli.database, "SELECT value FROM auth_kv")]


def stored(world):
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    return b"".join(tree(world.folder / "out").values())


@pytest.mark.parametrize("layout", mostly_slow(CLI_FOLDERS))
def test_a_lost_chat_comes_back_beside_newer_work(world, layout):
    cli = CliDatabaseHome(world.home, layout)
    gone = cli.chat("gone", "Pourquoi ? é日本", "Because.")
    world.snapshot()
    cli.delete(gone)
    newer = cli.chat("newer", "one", "two")
    state = world.state()
    assert world.changes() == {gone: "vanished", newer: "new"}
    assert world.restore() == {gone: "restore"}
    assert (cli.listed(), world.texts(gone)) == ({gone, newer}, ["Pourquoi ? é日本", "Because."])
    assert world.restore("--chat", gone) == {gone: "unchanged"}
    world.undo()
    assert world.state() == state


def test_the_login_is_not_stored_and_a_wiped_database_comes_back_without_it(world, cli):
    session = cli.chat("c", "a question", "two")
    world.snapshot()
    assert (b"a question" in stored(world), SECRET.encode() in stored(world)) == (True, False)
    world.wipe()
    world.restore()
    assert (cli.listed(), login(cli), sql(cli.database, "SELECT * FROM migrations")) == (
        {session},
        [],
        [(1, 0)],
    )


def test_an_exact_restore_keeps_the_current_login(world, cli):
    first = cli.chat("first", "one", "two")
    snapshot = world.snapshot()["id"]
    cli.chat("newer", "three", "four")
    cli.plant_credentials("renewed")
    world.restore(snapshot, "--exact")
    assert (cli.listed(), login(cli)) == ({first}, ["renewed"])
    assert world.json("restore", snapshot, "--exact", "--yes")["actions"] == []


def test_a_corrupt_database_is_rebuilt_and_its_login_is_still_not_stored(world, cli):
    session = cli.chat("c", "one", "two")
    world.snapshot()
    overwrite(cli.database, 0, b"garbage" * 10)
    assert "corrupt" in world.snapshot(code=3)["warnings"][0]
    assert SECRET.encode() not in stored(world)
    assert world.lost() == {session: "damaged"}
    world.restore()
    assert (cli.listed(), login(cli)) == ({session}, [SECRET])


def test_rows_that_shrank_broke_or_went_on_differently(world, cli):
    shrunk, cut, diverged, _ = (cli.chat(name, "one", "two", "three", "four") for name in "abcd")
    world.snapshot()
    cli.rewrite(shrunk, "one", "two")
    cli.rewrite(diverged, "one", "two", "five", "six")
    sql(
        cli.database,
        "UPDATE conversations_v2 SET value = substr(value, 1, 90) WHERE conversation_id = ?",
        cut,
    )
    assert world.changes() == {shrunk: "shrunk", cut: "damaged", diverged: "shrunk"}
    assert world.restore() == {shrunk: "restore", cut: "restore", diverged: "copy"}
    assert world.texts(diverged, "--snapshot", "now")[-1] == "six"


def test_the_earliest_table_has_room_for_one_chat_a_folder(world, cli):
    sql(cli.database, "INSERT INTO conversations VALUES (?, ?)", PROJECT, cli.value("first", "one", "two"))
    world.snapshot()
    sql(cli.database, "UPDATE conversations SET value = ?", cli.value("second", "three", "four"))
    assert world.restore("--overwrite", code=3) == {"first": "unavailable"}
    assert (world.texts("first"), world.texts("second")) == (["one", "two"], ["three", "four"])
    sql(cli.database, "DELETE FROM conversations")
    assert world.restore() == {"first": "restore"}


@pytest.mark.slow
def test_two_chats_are_not_relinked_into_one_row(world, cli):
    for name in "ab":
        sql(cli.database, "INSERT INTO conversations VALUES (?, ?)", f"/{name}", cli.value(name, name, "ok"))
    world.snapshot()
    world.wipe()
    assert sorted(world.restore("--map", "/a=/q", "--map", "/b=/q", code=None).values()) == [
        "conflict",
        "restore",
    ]
    assert (sql(cli.database, "SELECT count(*) FROM conversations"), world.lost()) == ([(2,)], {})


@pytest.mark.slow
def test_a_database_that_was_emptied_is_made_again(world, cli):
    session = cli.chat("c", "one", "two")
    world.snapshot()
    cli.database.write_bytes(b"")
    assert world.restore() == {session: "restore"}
    assert (cli.listed(), sql(cli.database, "SELECT * FROM migrations")) == ({session}, [(1, 0)])


def test_dates_that_are_text(world, cli):
    session = cli.chat("c", "one", "two")
    sql(cli.database, "UPDATE conversations_v2 SET created_at = '2026-01-05 10:00:00'")
    assert world.chats()[session]["created"] == "2026-01-05T10:00:00.000Z"
