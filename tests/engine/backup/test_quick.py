import shutil

import pytest

from backup_tool.sqlite.later_rows import LaterRows
from tests.contract.test_every_app import HOMES
from tests.engine.erase.conftest import MASKED, PRIVATE, WITH_KEY, erase, holders, secret_id
from tests.support.canaries import leaked
from tests.support.cursor import TOKEN
from tests.support.quick import has_later_rows, make_large, modules_loaded_by, quick_ids
from tests.support.secrets import GITHUB, letters
from tests.support.world import HOLD, PROJECT, dump, overwrite, size_of, tree, write


@pytest.fixture
def by_rows(monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)


@pytest.fixture
def full(world, cursor, claude, by_rows):
    """A full snapshot of two chats in each app. Cursor's are too far back for the newest rows to reach."""
    for home, name in ((cursor, "old"), (cursor, "other"), (claude, "cc-old"), (claude, "cc-other")):
        home.chat(name, f"about {name}", "yes", **({"transcript": False} if home is cursor else {}))
    make_large(cursor, 300)
    return world.snapshot()["id"]


def quick(world):
    return world.snapshot("--quick")


def changes(result):
    return {change["id"]: change["change"] for change in result["changes"]}


def prune(world):
    return world.json("prune", "--keep-last", 1)


def kept_text(world):
    out = world.folder / "kept"
    for snapshot in world.json("snapshots", "--quick")["snapshots"]:
        world.run("restore", snapshot["id"], "--to", out / snapshot["id"])
    return b"".join(tree(out).values())


@pytest.mark.parametrize("home", HOMES)
def test_every_apps_chat_comes_back_from_a_quick_snapshot(world, by_rows, home):
    app = home[1](world.home)
    old = [app.chat(name, "one", "two") for name in ("first", "second")]
    world.snapshot()
    new = app.chat("new", "three", "four")
    app.plant_credentials("a-planted-credential")
    texts = world.texts(new)
    assert changes(quick(world)) == {new: "new"}
    app.delete(new)
    assert changes(quick(world)) == {new: "vanished"}
    assert (world.lost(), world.texts(new)) == ({new: "vanished"}, texts)
    world.wipe()
    assert world.restore() == dict.fromkeys([*old, new], "restore")
    assert (app.listed(), world.texts(new, "--snapshot", "now")) == ({*old, new}, texts)
    assert leaked(world, "a-planted-credential") == []


def test_new_and_rewritten_rows_all_come_back(world, cursor, full):
    cursor.say("old", "more", "")
    cursor.chat("new", "a zebra", "", chunked=True, transcript=False)
    assert changes(quick(world)) == {"old": "grown", "new": "new"}
    for chat in ("old", "new"):  # the replies were still being written
        bubble, _ = cursor.chats[chat]["messages"].pop()
        cursor.chats[chat]["messages"].append((bubble, "the whole reply"))
    cursor.say("old", "and more", "done")
    quick(world)
    cursor.say("new", "again", "done")
    quick(world)
    assert has_later_rows(world)
    rows = dump(cursor.database)
    for chat in ("old", "new"):
        cursor.delete(chat)
    assert [hit["id"] for hit in world.json("search", "zebra")["hits"]] == ["new"]
    assert world.restore() == {"old": "restore", "new": "restore"}
    assert world.texts("old") == ["about old", "yes", "more", "the whole reply", "and more", "done"]
    after = dump(cursor.database)
    assert after["composerHeaders"] >= {row for row in rows["composerHeaders"] if b"other" in row}
    assert {row for row in rows["cursorDiskKV"] - after["cursorDiskKV"] if b"agentKv" not in row[1]} == set()
    assert (world.chats()["new"]["damage"], world.lost("--deep")) == (None, {})


def test_a_chat_under_reused_rowids_is_found(world, cursor, full):
    cursor.chat("last", "a", "b", "c", "d")
    world.snapshot()
    top = cursor.sql("SELECT max(rowid) FROM cursorDiskKV")
    cursor.delete("last")
    cursor.chat("new", "e", "f", transcript=False)
    assert cursor.sql("SELECT max(rowid) FROM cursorDiskKV") < top
    assert changes(quick(world)) == {"last": "vanished", "new": "new"}
    cursor.delete("new")
    assert world.restore() == {"last": "restore", "new": "restore"}
    assert (world.texts("new"), world.lost("--deep")) == (["e", "f"], {})


def test_a_list_entry_that_goes_is_seen(world, cursor, full):
    cursor.unlist("old")
    assert changes(quick(world)) == {"old": "unlisted"}


def test_what_a_quick_snapshot_missed_is_no_loss_and_the_next_full_one_has_it(world, cursor, full):
    (key,) = (key for key in cursor.keys("bubbleId:old:*") if cursor.get(key)["text"] == "yes")
    cursor.sql("UPDATE cursorDiskKV SET value = replace(value, 'yes', 'yes, indeed') WHERE key = ?", key)
    cursor.chat("new")
    assert changes(taken := quick(world)) == {"new": "new"}
    assert (world.lost(), world.changes(full, taken["id"])) == ({}, {"new": "new"})
    world.snapshot()
    assert world.texts("old", "--snapshot", "latest")[-1] == "yes, indeed"


def test_a_changed_schema_or_a_corrupt_database_is_stored_as_usual(world, cursor, full):
    cursor.sql("CREATE TABLE novel (words); INSERT INTO novel VALUES ('a new kind of chat')")
    quick(world)
    assert (has_later_rows(world), leaked(world, "a new kind of chat")) == (False, ["a new kind of chat"])
    cursor.chat("new")
    quick(world)
    assert has_later_rows(world)
    overwrite(cursor.database, 0, b"garbage")
    assert "is corrupt" in " ".join(world.snapshot("--quick", code=3)["warnings"])
    assert world.restore()["new"] == "restore"
    assert (world.texts("new", "--snapshot", "now"), world.lost()) == (["question new", "answer new"], {})


def test_they_stay_out_of_lists_and_whole_restores(world, cursor, full):
    cursor.chat("first")
    second = world.snapshot()["id"]
    cursor.chat("new")
    name = quick(world)["id"]
    assert [each["id"] for each in world.json("snapshots")["snapshots"]] == [full, second]
    assert (quick_ids(world), len(world.json("status")["history"])) == ([name], 2)
    assert {change["id"] for change in world.json("diff")["changes"]} == {"first"}
    assert (
        "new" in world.chats("--snapshot", "latest"),
        "first" in world.chats("--snapshot", "latest~1"),
    ) == (False, False)
    for command in (("restore", name, "--exact", "--yes"), ("archive", name, world.folder / "a.tar.zst")):
        assert "partial" in world.run(*command, code=2).err
    cursor.delete("new")
    assert changes(world.snapshot()) == {"new": "vanished"}


def test_they_do_not_keep_the_backups_from_going_stale(world, claude, clock):
    claude.chat("c")
    assert quick(world)["id"] == world.json("snapshots")["snapshots"][0]["id"]  # the first is always full
    clock.wait(8)
    claude.chat("new")
    quick(world)
    assert [problem["kind"] for problem in world.json("status", code=4)["problems"]] == ["stale"]


@pytest.mark.slow
def test_nothing_is_written_or_loaded_if_nothing_has_changed(world, cursor, claude, full, files_have_settled):
    before = tree(world.repo)
    nothing = quick(world)
    assert (nothing["id"], tree(world.repo)) == (None, before)
    assert quick(world) == nothing

    def loads_the_api():
        return b"backup_tool.api" in modules_loaded_by("snapshot", "--quick")

    loads_the_api()  # its environment is not quite this process's
    assert not loads_the_api()
    for change in (lambda: claude.chat("new", project="/p/elsewhere"), lambda: cursor.unlist("old")):
        change()
        assert (loads_the_api(), loads_the_api()) == (True, False)
    assert len(quick_ids(world)) == 2
    write(world.config, 'exclude = ["*.png"]')
    assert loads_the_api()


def test_a_turn_costs_little_more_than_its_words(world, cursor, claude, full, files_have_settled):
    for number in range(150):
        claude.chat(f"many-{number}")
    claude.say("cc-old", letters(50_000, 0), "ok")
    cursor.say("old", letters(50_000, 1), "ok")
    world.snapshot()
    for turn, (home, chat) in enumerate([(claude, "cc-old"), (cursor, "old")] * 2):
        size = size_of(world.repo)
        home.say(chat, letters(1000, turn + 2), "ok")
        assert changes(quick(world)) == {chat: "grown"}
        assert size_of(world.repo) - size < 12_000


def test_the_app_commits_while_its_rows_are_read(world, cursor, full, spawn, monkeypatch):
    spawn(HOLD, cursor.database, "PRAGMA journal_mode = WAL; SELECT count(*) FROM ItemTable")
    cursor.chat("new")
    add_rewritten = LaterRows.add_rewritten

    def after_a_commit(*args):
        cursor.say("new", "too late", "for this one")  # which has no busy timeout
        add_rewritten(*args)

    with monkeypatch.context() as patch:
        patch.setattr(LaterRows, "add_rewritten", after_a_commit)
        name = quick(world)["id"]
    assert world.texts("new", "--snapshot", name) == ["question new", "answer new"]
    assert changes(quick(world)) == {"new": "grown"}


def test_prune_thins_them_and_keeps_their_chats_and_words(world, cursor, claude, full):
    cursor.chat("brief", "one", "two")
    cursor.put("unknown:row", "words in a row")
    write(claude.root / "plans/plan.md", "words in a plan")
    quick(world)
    cursor.say("brief", "three", "four")
    cursor.put("unknown:row", "other")
    write(claude.root / "plans/plan.md", "something else, and longer")
    holder = quick(world)["id"]
    cursor.delete("brief")
    for turn in range(2):
        cursor.say("old", f"turn {turn}", "ok")
        quick(world)
    assert prune(world)["removed"] == []
    latest = world.snapshot()["id"]
    prune(world)
    assert quick_ids(world) == [holder]
    assert [s["id"] for s in world.json("snapshots")["snapshots"] if not s["partial"]] == [latest]
    world.run("verify", "--deep")
    text = kept_text(world)
    assert (b"words in a row" in text, b"words in a plan" in text) == (True, True)
    assert (world.restore(), world.texts("brief")) == ({"brief": "restore"}, ["one", "two", "three", "four"])
    prune(world)


def test_they_fill_no_place_in_a_policy_or_of_a_healthy_image(world, cursor, full):
    for name in ("a", "b"):
        cursor.chat(name)
        quick(world)
    overwrite(cursor.database, 0, b"garbage")
    world.snapshot(code=3)
    assert full in [each["id"] for each in prune(world)["kept"]]
    reasons = {each["id"]: each["reasons"] for each in world.json("prune", "--keep-last", 2)["kept"]}
    assert "last" in reasons[full]


def test_a_forgotten_chat_goes_with_them(world, cursor, claude, full):
    for home, name in ((cursor, "new"), (claude, "cc-new")):
        home.chat(name, *PRIVATE)
        quick(world)
        home.delete(name)
    world.snapshot()
    world.run("forget", "new", "cc-new", "--yes")
    prune(world)
    assert (quick_ids(world), b"Initech" in kept_text(world)) == ([], False)


def test_logins_and_ignored_projects_are_left_out(world, cursor, claude, full):
    world.run("ignore", "/p/client")
    world.snapshot()
    for turn in range(2):
        cursor.put("cursorAuth/refreshToken", f"a-new-login-{turn}", "ItemTable")
        cursor.chat(f"private-{turn}", *PRIVATE, project="/p/client")
        claude.chat(f"cc-private-{turn}", *PRIVATE, project="/p/client")
        cursor.chat(f"new-{turn}")
        assert (changes(quick(world)), has_later_rows(world)) == ({f"new-{turn}": "new"}, True)
    assert holders(world, "a-new-login", TOKEN, "Initech") == []
    cursor.delete("new-1")
    assert world.restore() == {"new-1": "restore"}


def test_erase_reaches_them_and_later_ones(world, cursor, claude, full):
    cursor.chat("private", *PRIVATE)
    claude.chat("cc-private", *PRIVATE)
    cursor.chat("new", WITH_KEY, "ok")
    quick(world)
    claude.say("cc-old", WITH_KEY, "ok")
    cursor.say("new", "more", "done")
    quick(world)
    erase(world, "private", "cc-private", "--secret", secret_id(world))
    assert holders(world, "Initech", GITHUB) == []
    for name in ("later", "last"):
        cursor.say("private", *PRIVATE)
        cursor.chat(name, WITH_KEY, "ok", name=WITH_KEY)
        quick(world)
    assert (has_later_rows(world), holders(world, "Initech", GITHUB)) == (True, [])
    world.run("verify", "--deep")
    world.wipe()
    assert set(world.restore()) == {"old", "other", "cc-old", "cc-other", "new", "later", "last"}
    assert world.texts("new") == [MASKED, "ok", "more", "done"]


def test_they_are_pushed_pulled_and_verified(world, cursor, full):
    packs = set(world.repo.glob("packs/*/*"))
    cursor.chat("new", "one", "two")
    name = quick(world)["id"]
    world.run("push", world.folder / "drive", "--no-encrypt")
    (pack,) = set(world.repo.glob("packs/*/*")) - packs
    pack.unlink()
    assert {
        each for problem in world.json("verify", code=4)["problems"] for each in problem["snapshots"]
    } == {name}
    shutil.rmtree(world.repo)
    world.wipe()
    world.run("pull", world.folder / "drive")
    assert (world.restore()["new"], world.texts("new")) == ("restore", ["one", "two"])


def test_the_frozen_quick_snapshot_gives_back_its_chats(world):
    shutil.copytree(PROJECT / "fixtures/repository-2-quick", world.repo)
    world.run("verify", "--deep")
    assert set(world.restore()) == {"old", "other", "new", "cc"}
    assert [world.texts(chat, "--snapshot", "now")[-1] for chat in ("old", "new", "cc")] == ["later"] * 3
