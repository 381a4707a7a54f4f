import shutil

import pytest

from backup_tool.repo.writer import Writer
from tests.apps.codex.test_reading import compress
from tests.support.world import dump, mostly_slow, overwrite, sql, write


def test_case_14_three_rollouts_and_one_row(world, codex):
    first, *others = (codex.chat(name) for name in "abc")
    whole = world.state()
    world.snapshot()
    sql(codex.state, "DELETE FROM threads WHERE id != ?", first)
    assert world.lost() == dict.fromkeys(others, "unlisted")
    assert world.restore() == dict.fromkeys(others, "relist")
    assert world.state() == whole


def test_case_15_the_name_has_another_date_than_the_content(world, codex):
    chat = codex.chat("c", day="2026/05/29")
    world.snapshot()
    codex.delete(chat)
    world.restore()
    assert (codex.paths[chat].exists(), codex.listed()) == (True, {chat})


def test_case_16_a_garbled_index(world, codex):
    chat, gone = codex.chat("c"), codex.chat("gone")
    world.snapshot()
    codex.delete(gone)
    newer = codex.chat("newer")
    overwrite(codex.state, 0, b"garbage")
    garbled = codex.state.read_bytes()
    result = world.snapshot(code=3)
    assert any("state_5.sqlite is corrupt" in warning for warning in result["warnings"])
    assert {c["id"]: c["title"] for c in world.chats("--snapshot", "latest").values()} == {
        chat: "About c",
        newer: "About newer",
    }
    world.run("restore", "latest", "--to", world.folder / "out")
    assert (world.folder / "out/.codex/state_5.sqlite").read_bytes() == garbled
    assert world.restore() == {gone: "restore"}
    assert codex.listed() == {chat, gone, newer}


def test_a_garbled_index_with_no_healthy_copy_does_not_hold_back_the_files(world, codex):
    chat = codex.chat("c")
    overwrite(codex.state, 0, b"garbage")
    world.snapshot(code=3)
    codex.paths[chat].unlink()
    assert "index cannot be written" in world.run("restore", "--yes").out
    assert codex.paths[chat].exists()


def test_case_17_an_old_rollout_grows_during_the_snapshot(world, codex, monkeypatch):
    chat = codex.chat("c", "one", "two", day="2025/01/01")
    real, growth = Writer.store_stream, iter(range(99))

    def grow_meanwhile(writer, stream, size, *rest):
        if "rollout" in stream.name:
            codex.say(chat, f"more {next(growth)}")
        return real(writer, stream, size, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "store_stream", grow_meanwhile)
        world.snapshot()
    saved, now = world.texts(chat, "--snapshot", "latest"), world.texts(chat)
    assert saved == now[:-1]
    world.snapshot()
    assert world.texts(chat, "--snapshot", "latest") == now

    codex.delete(chat)
    world.restore("latest~1")  # its history rows were copied later than the file, so they run ahead of it
    assert sql(codex.history, "SELECT * FROM thread_items") == []


@pytest.mark.parametrize("harm", mostly_slow(["deleted", "cut short", "first line torn"]))
def test_a_fork_is_damaged_without_its_parent(world, codex, harm):
    parent = codex.chat("parent")
    fork = codex.chat("fork", fork_of=parent)
    whole, path = world.state(), codex.paths[parent]
    world.snapshot()
    if harm == "deleted":
        path.unlink()
    else:
        write(path, path.read_bytes()[:300] if harm == "cut short" else path.read_bytes()[9:])
    assert world.lost()[fork] == "damaged"
    world.restore("--chat", fork)
    assert world.lost() == {}
    assert whole.items() <= world.state().items()


@pytest.mark.parametrize("which", [0, 1])
def test_either_file_of_a_reverted_chat_comes_back(world, codex, which):
    chat = codex.chat("c", "one", "two")
    end, first = codex.end_of(chat), codex.paths[chat]
    codex.say(chat, "dropped")
    codex.revert(chat, end)
    codex.say(chat, "instead")
    whole = world.state()
    world.snapshot()
    (first, codex.paths[chat])[which].unlink()
    assert world.restore() == {chat: "restore"}
    assert world.state() == whole


def test_a_rollout_is_extended_where_and_as_it_lies_now(world, codex):
    chat = codex.chat("c", "one", "two")
    start = codex.paths[chat].read_bytes()
    codex.say(chat, "three")
    world.snapshot()
    codex.archive(chat)
    compress(write(codex.paths[chat], start))
    world.restore()
    assert list(codex.root.rglob("rollout-*")) == [codex.paths[chat]]
    assert (world.texts(chat), world.chats()[chat]["archived"]) == (["one", "two", "three"], True)


def test_overwriting_never_cuts_the_ground_from_under_a_newer_fork(world, codex):
    parent = codex.chat("parent", "one", "two")
    world.snapshot()
    codex.say(parent, "three")
    fork = codex.chat("fork", "four", fork_of=parent)
    assert world.restore("--chat", parent, "--overwrite") == {parent: "copy"}
    assert world.texts(fork) == ["one", "two", "three", "four"]


def test_undo_leaves_a_restored_parent_that_has_been_forked_since(world, codex):
    parent = codex.chat("parent")
    world.snapshot()
    codex.delete(parent)
    world.restore()
    fork = codex.chat("fork", fork_of=parent)
    world.undo(code=3)
    assert (codex.listed(), world.chats()[fork]["damage"]) == ({parent, fork}, None)


def test_a_row_brings_its_section_and_keeps_a_newer_name(world, codex):
    pinned, renamed = codex.chat("pinned"), codex.chat("renamed")
    sql(codex.state, "INSERT INTO thread_sections VALUES ('s', 'Pinned')")
    codex.update(pinned, thread_section_id="s")
    world.snapshot()
    codex.delete(pinned)
    sql(codex.state, "DELETE FROM thread_sections")
    codex.update(renamed, name="Newer name", rollout_path="/nowhere")
    assert world.restore() == {pinned: "restore", renamed: "relist"}
    assert sql(codex.state, "PRAGMA foreign_key_check") == []
    assert (codex.listed(), world.chats()[renamed]["title"]) == ({pinned, renamed}, "Newer name")


def test_rows_that_name_the_old_home_are_mended_on_a_new_one(world, codex):
    chat = codex.chat("c")
    world.snapshot()
    new_home = shutil.copytree(world.home, world.folder / "new home")
    assert world.api(home=new_home, other_home=False, processes=list).restore().applied
    assert sql(new_home / ".codex/state_5.sqlite", "SELECT rollout_path FROM threads") == [
        (str(new_home / codex.paths[chat].relative_to(world.home)),)
    ]


def test_a_home_of_another_system_keeps_its_own_spelling(world, codex):
    gone, stays = codex.chat("gone"), codex.chat("stays")
    for chat in (gone, stays):
        below = "\\".join(codex.paths[chat].relative_to(world.home).parts)
        codex.update(chat, rollout_path=f"C:\\Users\\ada\\{below}")
    whole = dump(codex.state)
    world.snapshot()
    codex.delete(gone)
    world.restore()
    assert dump(codex.state) == whole


def test_an_index_of_a_newer_generation_gets_the_row(world, codex):
    chat = codex.chat("c")
    world.snapshot()
    codex.delete(chat)
    codex.state = shutil.copy(codex.state, codex.state.with_name("state_10.sqlite"))
    sql(
        codex.state, "ALTER TABLE threads DROP COLUMN archived_at; ALTER TABLE threads ADD COLUMN colour TEXT"
    )
    world.restore()
    assert codex.listed() == {chat}


def test_an_index_of_an_unknown_layout_is_left_alone(world, codex):
    chat = codex.chat("c")
    world.snapshot()
    codex.delete(chat)
    sql(
        codex.state, "DROP TABLE threads; CREATE TABLE threads (id PRIMARY KEY, rollout_path, novel NOT NULL)"
    )
    assert "codex resume" in world.run("restore", "--yes", code=3).out
    assert (codex.paths[chat].exists(), dump(codex.state)["threads"]) == (True, set())


def test_an_exact_restore_keeps_the_rows_that_are_never_stored(world, codex):
    codex.chat("c")
    world.snapshot()
    codex.chat("newer")
    codex.plant_credentials("enrolled")
    world.restore("latest", "--exact")
    assert sql(codex.state, "SELECT * FROM remote_control_enrollments") == [("enrolled",)]
    assert len(codex.listed()) == 1


def test_an_exact_restore_does_not_drop_a_table_of_logins_that_was_added_since(world, codex):
    codex.chat("c")
    world.snapshot()
    codex.chat("newer")
    sql(codex.state, "CREATE TABLE api_keys (x); INSERT INTO api_keys VALUES (1)")
    assert "new layout" in world.run("restore", "latest", "--exact", "--yes", code=3).out
    assert sql(codex.state, "SELECT * FROM api_keys") == [(1,)]


def test_a_new_index_has_only_the_migrations_of_its_own_schema(world, codex):
    first = codex.chat("first")
    world.snapshot()
    codex.delete(first)
    second = codex.chat("second")
    sql(codex.state, "ALTER TABLE threads ADD later TEXT; INSERT INTO _sqlx_migrations VALUES (2, x'00')")
    world.snapshot()
    world.wipe()
    assert world.restore().keys() == codex.listed() == {first, second}
    has_column = bool(sql(codex.state, "SELECT 1 FROM pragma_table_info('threads') WHERE name = 'later'"))
    assert has_column == bool(sql(codex.state, "SELECT 1 FROM _sqlx_migrations WHERE version = 2"))
