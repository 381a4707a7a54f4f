import base64
import shutil

import pytest

from tests.support.antigravity import KEY, AntigravityHome, proto, summary
from tests.support.world import in_place, mostly_slow, overwrite, sql, tree, write


@pytest.mark.parametrize("product", mostly_slow(["first-ide", "early-desktop"]))
def test_case_23_three_opaque_files_and_two_entries(world, product):
    home = AntigravityHome(world.home, product)
    logged, silent = home.chat("logged", "one", "two"), home.chat("silent", "three", log=False)
    stray = home.chat("stray", "four", listed=False)
    assert {i: (c["title"], c["messages"], c["listed"]) for i, c in world.chats().items()} == {
        logged: ("About logged", 2, True),
        silent: ("About silent", 0, True),
        stray: ("four", 1, False),
    }
    assert "no readable text" in world.run("show", silent).out
    entries = home.entries()
    world.snapshot()
    home.unlist(silent)
    assert world.changes() == {silent: "unlisted"}
    assert world.restore() == {silent: "relist"}
    assert home.entries() == entries


@pytest.mark.parametrize("product", mostly_slow(["ide", "desktop"]))
def test_chats_from_several_snapshots_go_into_one_list_after_their_files(world, product):
    home, entries = AntigravityHome(world.home, product), {}
    for name in "abcd":
        chat_id = home.chat(name, "one")
        entries |= home.entries()
        world.snapshot()
        home.delete(chat_id)
    actions = world.json("restore", "--yes")["actions"]
    is_list = ["summaries" in action["path"] or "vscdb" in action["path"] for action in actions]
    assert is_list == sorted(is_list)
    assert home.entries() == entries
    assert home.listed() == entries.keys()


@pytest.mark.parametrize("product", mostly_slow(["first-ide", "desktop"]))
def test_undo_leaves_whole_the_chats_that_a_changed_list_names(world, product):
    home, other = AntigravityHome(world.home, product), AntigravityHome(world.home, "acp")
    ids, elsewhere = {home.chat("a", "one"), home.chat("b", "two")}, other.chat("c", "three")
    world.snapshot()
    for chat_id in ids:
        home.delete(chat_id)
    other.delete(elsewhere)
    world.restore()
    newer = home.chat("newer", "four")
    files = world.state(home.root)
    actions = {chat["id"]: chat["action"] for chat in world.undo(code=3)["chats"]}
    assert [actions[chat_id] for chat_id in ids] == ["conflict", "conflict"]
    assert (home.listed(), world.state(home.root)) == ({*ids, newer}, files)
    assert other.listed() == set()


@pytest.mark.slow
def test_undoing_an_exact_restore_leaves_no_entry_without_its_file(world, first_ide):
    chat_id = first_ide.chat("c", "one")
    world.snapshot()
    first_ide.delete(chat_id)
    world.restore("latest", "--exact")
    newer = first_ide.chat("newer", "two")
    world.undo(code=3)
    assert first_ide.listed() == {chat_id, newer}


def test_a_loss_in_one_product_is_not_hidden_by_a_copy_in_another(world, desktop, ide):
    chat_id = desktop.chat("c", "one", "two", "three")
    ide.chat("c", "one", "two")
    state = world.state()
    world.snapshot()
    ide.unlist(chat_id)
    assert world.lost() == {chat_id: "unlisted"}
    ide.delete(chat_id)
    assert world.lost() == {chat_id: "shrunk"}
    assert world.restore() == {chat_id: "restore"}
    assert world.state() == state


@pytest.mark.slow
def test_two_lost_copies_are_not_both_taken_for_one_that_moved(world, desktop, ide):
    cli = AntigravityHome(world.home, "cli")
    chat_id = desktop.chat("c", "one")
    ide.chat("c", "one", "two")
    world.snapshot()
    desktop.delete(chat_id), ide.delete(chat_id), cli.chat("c", "one")
    assert world.restore() == {chat_id: "restore"}
    assert (desktop.listed(), ide.listed(), world.lost()) == (set(), {chat_id}, {})


def test_a_chat_that_was_moved_without_its_entry_is_listed_where_it_is_now(world, desktop, ide):
    chat_id = desktop.chat("c", "one")
    stays = ide.chat("stays", "two")
    world.snapshot()
    desktop.conversation(chat_id).rename(ide.conversation(chat_id))
    shutil.move(desktop.root / "brain" / chat_id, ide.root / "brain")
    assert world.restore() == {chat_id: "relist"}
    assert ide.listed() == {chat_id, stays}
    assert base64.b64encode(summary("About c")) in ide.entries()[chat_id]
    assert not desktop.conversation(chat_id).exists()


def test_an_encrypted_chat_that_went_on_differently_is_left_alone(world):
    home = AntigravityHome(world.home, "first-ide")
    chat_id = home.chat("c", "one", "two", "three")
    saved = world.state()
    world.snapshot()
    home.chat("c", "one", "two", "edited")
    files = tree(world.home)
    assert world.restore(code=3) == {chat_id: "conflict"}
    assert tree(world.home) == files
    assert world.restore("--overwrite") == {chat_id: "restore"}
    assert in_place(world.state()) == saved


def test_an_encrypted_file_is_replaced_only_if_it_is_broken(world, first_ide):
    cut, blank, resaved = (first_ide.chat(name, "a", "b", log=False) for name in ("cut", "blank", "resaved"))
    whole = {chat_id: first_ide.conversation(chat_id).read_bytes() for chat_id in (cut, blank)}
    world.snapshot()
    write(first_ide.conversation(cut), whole[cut][:-1])
    write(first_ide.conversation(blank), bytes(len(whole[blank])))
    first_ide.chat("resaved", "smaller", log=False)
    assert world.changes() == {cut: "damaged", blank: "damaged"}
    assert world.restore() == {cut: "repair", blank: "repair"}
    assert {chat_id: first_ide.conversation(chat_id).read_bytes() for chat_id in whole} == whole
    assert world.restore("--chat", resaved) == {resaved: "unchanged"}


def test_no_entry_is_added_for_a_chat_without_a_conversation(world, first_ide):
    logged, bare = first_ide.chat("logged", "one"), first_ide.chat("bare", "two", log=False)
    for chat_id in (logged, bare):
        first_ide.conversation(chat_id).unlink()
    world.snapshot()
    shutil.rmtree(first_ide.root / "brain")
    first_ide.set_value("")
    assert world.restore(code=3) == {logged: "restore", bare: "unavailable"}
    assert (world.texts(logged), first_ide.entries()) == (["one"], {})


def test_a_list_that_was_cut_short_is_mended_and_keeps_what_it_does_not_know(world, desktop):
    ids = {desktop.chat("a", "one"), desktop.chat("b", "two")}
    whole, unknown = desktop.file.read_bytes(), proto((2, "a field beside the entries"))
    world.snapshot()
    write(desktop.file, whole[: len(whole) // 2] + unknown + whole[len(whole) // 2 : -9])
    assert world.changes() == dict.fromkeys(ids, "unlisted")
    assert world.restore() == dict.fromkeys(ids, "relist")
    assert desktop.file.read_bytes() == whole[: len(whole) // 2] + unknown + whole[len(whole) // 2 :]


def test_a_missing_list_is_not_made_beside_one_that_has_more(world, desktop):
    gone, stays = desktop.chat("gone", "one"), desktop.chat("stays", "two")
    world.snapshot()
    desktop.delete(gone)
    desktop.file.unlink()
    assert world.restore() == {gone: "restore"}
    assert not desktop.file.exists()
    assert {i for i, chat in world.chats().items() if chat["listed"]} == {gone, stays}


@pytest.mark.parametrize("store", ["file", "value", "table", "conversation"])
def test_an_unknown_format_is_refused(world, store):
    home = AntigravityHome(world.home, "ide" if store == "value" else "desktop")
    chat_id = home.chat("c", "one")
    world.snapshot()
    if store == "conversation":
        sql(home.conversation(chat_id), "ALTER TABLE steps RENAME TO events")
    else:
        home.delete(chat_id)
    if store == "file":
        write(home.file, b"\x1f\x8b compressed")
    elif store == "value":
        home.set_value('{"chats": []}')
    elif store == "table":
        sql(home.table, "ALTER TABLE conversation_summaries ADD owner TEXT NOT NULL")
    files = tree(world.home)
    assert world.json("restore", "--yes", code=1)["error"]["code"] == "unknown-schema"
    assert tree(world.home) == files


@pytest.mark.parametrize("how", mostly_slow([(), ("latest", "--exact")]))
def test_the_login_and_the_storage_class_stay(world, ide, how):
    chat_id = ide.chat("c", "one")
    ide.plant_credentials("old")
    sql(ide.state, "UPDATE ItemTable SET value = CAST(value AS BLOB) WHERE key = ?", KEY)
    world.snapshot()
    ide.set_value(b"")
    ide.plant_credentials("new")
    state = world.state()
    world.restore(*how)
    assert ide.listed() == {chat_id}
    assert sql(ide.state, "SELECT typeof(value) FROM ItemTable WHERE key = ?", KEY) == [("blob",)]
    assert sql(ide.state, "SELECT value FROM ItemTable WHERE key != ?", KEY) == [("new",)]
    world.undo()
    assert in_place(world.state()) == state


@pytest.mark.parametrize("broken", mostly_slow(["conversation", "list"]))
def test_a_corrupt_database_is_rebuilt(world, ide, broken):
    chat_id = ide.chat("c", "one", "two", log=False)
    ide.plant_credentials("login")
    world.snapshot()
    overwrite(ide.state if broken == "list" else ide.conversation(chat_id), 0, b"garbage!")
    world.snapshot(code=3)
    assert world.lost() == {chat_id: "unlisted" if broken == "list" else "damaged"}
    world.restore()
    assert (ide.listed(), world.texts(chat_id, "--snapshot", "now")) == ({chat_id}, ["one", "two"])
    assert sql(ide.state, "SELECT value FROM ItemTable WHERE key != ?", KEY) == [("login",)]


@pytest.mark.slow
def test_a_subagent_and_the_project_come_back_with_their_chat(world, desktop):
    parent = desktop.chat("parent", "one")
    child = desktop.chat("child", "two", parent=parent)
    desktop.chat("unwanted", "three")
    world.snapshot()
    world.wipe()
    assert world.restore("--chat", parent) == {parent: "restore", child: "restore"}
    assert desktop.listed() == {parent, child}
    assert (desktop.gemini / "config/projects/shop.json").exists()
    world.undo()
    assert tree(world.home) == {}


@pytest.mark.slow
@pytest.mark.parametrize("command", [("doctor", "--fix"), ("relink", "/work", "/new")])
def test_entries_after_the_damage_in_a_list_are_kept_beside_it(world, command):
    home = AntigravityHome(world.home, "early-desktop")
    for name in "abc":
        home.chat(name, "one", log=False)
    overwrite(home.file, home.file.stat().st_size // 3, bytes(8))
    broken = home.file.read_bytes()
    assert "is damaged" in world.run(*command, "--yes", code=None).out
    assert [path.read_bytes() for path in home.root.glob("*.pb.damaged-*")] == [broken]
