"""OpenCode 2, its upgrade from version 1, the files from before the database, and Kilo 7."""

import json
import shutil

import pytest

from backup_tool.apps.opencode.app import OPENCODE
from backup_tool.apps.opencode.records import SessionTranscript
from backup_tool.model.message import Tally
from backup_tool.model.outline import Outline
from tests.support.cline_forks import KiloHome
from tests.support.doctor import findings
from tests.support.editor import get_state
from tests.support.opencode import JsonFilesHome, Kilo7Home, OpenCode2Home, OpenCodeHome, UpgradedHome
from tests.support.world import dump, overwrite, sql, tree, write

slow = pytest.mark.slow
SECRET, FOUR = "a-planted-credential", ("one", "two", "three", "four")


@pytest.fixture
def new(world):
    return OpenCode2Home(world.home)


@pytest.fixture
def upgraded(world):
    return UpgradedHome(world.home)


def now(world, chat):
    return world.texts(chat, "--snapshot", "now")


def stored(world):
    world.run("restore", "latest", "--to", world.folder / "out")
    return world.folder / "out"


def add_part(home, chat, data):
    """Add a part to the first prompt of a chat of version 1."""
    query = "INSERT INTO part SELECT ?, min(id), session_id, 1, ? FROM message WHERE session_id = ?"
    sql(home.database, query, f"prt_z{next(home._times)}", json.dumps(data), chat)


def test_a_chat_deleted_in_version_2_is_lost_although_its_frozen_rows_remain(world, upgraded):
    chat = upgraded.chat("c", "one", "two")
    upgraded.say(chat, "three", "four")
    world.snapshot()
    upgraded.delete(chat)
    assert [change["change"] for change in world.snapshot(code=None)["changes"]] == ["vanished"]
    assert (world.lost(), now(world, chat)) == ({chat: "vanished"}, ["one", "two"])
    assert world.restore() == {chat: "restore"}
    assert (upgraded.listed(), now(world, chat), world.lost()) == ({chat}, [*FOUR], {})


@pytest.mark.parametrize("snapshot", [pytest.param("of today", marks=slow), "of 0.1"])
def test_the_upgrade_is_no_loss_but_what_goes_after_it_is(world, upgraded, monkeypatch, snapshot):
    whole, deleted, shrunk, cut = (upgraded.version_1.chat(name, *FOUR) for name in "abcd")
    add_part(upgraded, whole, {"type": "text", "text": "The upgrade joins this to the prompt."})
    add_part(upgraded, whole, {"type": "text", "text": "The upgrade drops this.", "ignored": True})
    with monkeypatch.context() as patch:
        if snapshot == "of 0.1":  # whose outlines have an id for each part, and no sizes
            patch.setattr(SessionTranscript, "tally", lambda self: Tally.of(self.messages()))
            patch.setattr(Outline, "pack_sizes", lambda _: b"")
            patch.setitem(vars(OPENCODE), "reader_version", 1)
        world.snapshot()
    assert world.changes() == {}
    upgraded.upgrade(whole, deleted, shrunk, cut)
    assert world.changes() == {}

    upgraded.delete(deleted)
    sql(upgraded.database, "DELETE FROM session_message WHERE session_id = ? AND seq = 1", shrunk)
    sql(
        upgraded.database,
        "UPDATE session_message SET data = replace(data, 'four', '') WHERE session_id = ?",
        cut,
    )
    upgraded.say(cut, "later")
    assert world.lost() == {deleted: "vanished", shrunk: "shrunk", cut: "shrunk"}
    assert world.restore() == {deleted: "restore", shrunk: "restore", cut: "repair"}
    assert [now(world, chat) for chat in (deleted, shrunk, cut)] == [[*FOUR], [*FOUR], [*FOUR, "later"]]
    assert (upgraded.listed(), world.lost()) == ({whole, deleted, shrunk, cut}, {})


def test_every_table_is_stored_and_no_login(world):
    homes = OpenCode2Home(world.home), Kilo7Home(world.home)
    for home in homes:
        home.chat(home.name)
        home.plant_credentials(SECRET)
        sql(
            home.database,
            "CREATE TABLE control_account (email); INSERT INTO control_account VALUES (?)",
            SECRET,
        )
        sql(
            home.database,
            "CREATE TABLE message_v3 (id, body); INSERT INTO message_v3 VALUES (1, ?)",
            "Words " * 99,
        )
    warnings = world.snapshot(code=None)["warnings"]
    out = stored(world)
    assert [name for name, data in tree(out).items() if SECRET.encode() in data] == []
    for home in homes:
        logins = dict.fromkeys(("account", "control_account", "credential", "session_share"), frozenset())
        assert dump(out / home.database.relative_to(world.home)) == dump(home.database) | logins
        assert any(str(home.database) in warning for warning in warnings)


def test_a_chat_that_is_only_in_files_beside_a_database(world):
    files, rows = JsonFilesHome(world.home), OpenCodeHome(world.home)
    left, _ = files.chat("left", *FOUR), files.chat("moved")
    moved = rows.chat("moved")
    assert (findings(world), now(world, left)) == ({"transcript-only": {left}}, [*FOUR])
    assert world.snapshot()["warnings"] == []
    shutil.rmtree(files.root / "storage")
    assert (world.lost(), world.texts(left)) == ({left: "vanished"}, [*FOUR])
    assert world.restore() == {left: "restore"}
    assert (now(world, left), rows.listed(), world.lost()) == ([*FOUR], {moved}, {})


def test_kilos_sessions_and_tasks_are_one_tool(world):
    sessions, tasks = Kilo7Home(world.home), KiloHome(world.home)
    chat, task = sessions.chat("new"), tasks.chat("old")
    sql(sessions.database, "INSERT INTO kilo_board VALUES (?, 'The aim')", chat)
    sql(sessions.database, "INSERT INTO kilo_board_message VALUES ('b', 'A note', ?)", chat)
    rows = dump(sessions.database)
    assert world.snapshot("--tool", "kilo")["tools"]["kilo"]["chats"] == 2
    sessions.delete(chat), tasks.delete(task)
    assert world.restore("--tool", "kilo") == {chat: "restore", task: "restore"}
    assert (dump(sessions.database), tasks.listed()) == (rows, {task})
    assert f"kilo --session {chat}" in world.run("show", chat).out


def test_kilo_5s_list_in_another_profile(world):
    default, profile = KiloHome(world.home), KiloHome(world.home)
    profile.database = profile.user / "profiles/-3a1f/globalStorage/state.vscdb"
    first, second = default.chat("first"), profile.chat("second")
    profile.plant_credentials(SECRET)
    world.snapshot()
    assert (findings(world), world.chats()[second]["title"]) == ({}, "About second")
    assert not any(SECRET.encode() in data for data in tree(stored(world)).values())
    for lose, loss in ((profile.unlist, "unlisted"), (profile.delete, "vanished")):
        lose(second)
        assert world.lost() == {second: loss}
        world.restore()
        assert (default.listed(), profile.listed()) == ({first}, {second})
    world.run("relink", profile.entries()[second]["workspace"], "/new", "--yes")
    assert (profile.entries()[second]["workspace"], default.listed()) == ("/new", {first})
    assert get_state(profile.database, profile.extension)["headers"] == SECRET

    world.snapshot()
    shutil.rmtree(profile.user / "profiles")
    assert world.restore() == {second: "relist"}
    assert default.listed() == {first, second}


@slow
class TestMore:
    def test_an_exact_restore_names_the_kilo_sessions_that_it_removes(self, world):
        kilo = Kilo7Home(world.home)
        first = kilo.chat("first")
        snapshot, newer = world.snapshot()["id"], kilo.chat("newer")
        assert world.restore(snapshot, "--exact") == {newer: "remove"}
        assert kilo.listed() == {first}

    def test_all_that_version_2_keeps_of_a_chat_is_shown_and_comes_back(self, world, new):
        chat = new.chat("c", "one", "two")
        new.add(chat, "user", {"text": "three", "files": [{"name": "a.png", "uri": "media:aa"}]}, events=3)
        reply = new.add(chat, "assistant", {"content": [], "model": {"id": "m"}})
        state = {"input": {"command": "ls"}, "content": [{"type": "text", "text": "a.png"}]}
        pieces = [{"type": "reasoning", "text": "Hm."}, {"type": "tool", "name": "shell", "state": state}]
        for number, piece in enumerate(pieces):
            sql(
                new.database,
                "INSERT INTO session_part VALUES (?, ?, ?, 1, ?)",
                reply,
                chat,
                number,
                json.dumps(piece),
            )
        new.add(chat, "compaction", {"status": "completed", "summary": "So far."})
        sql(new.database, """INSERT INTO session_inbox VALUES ('q', ?, 'user', '{"text": "queued"}')""", chat)
        sql(
            new.database,
            "INSERT INTO blob VALUES ('aa', x'00ff'); INSERT INTO blob_ref VALUES (?, 'aa')",
            chat,
        )
        sql(
            new.database,
            "CREATE TABLE later (session_id PRIMARY KEY, n); INSERT INTO later VALUES (?, 1)",
            chat,
        )
        rows = dump(new.database)
        sql(new.database, "INSERT INTO schedule VALUES ('s', ?, 'Deploy it')", chat)
        assert world.snapshot()["warnings"] == []
        shown = world.json("show", chat)["messages"]
        assert [m["text"] for m in shown] == [*FOUR[:3], "Attached: a.png", "", "", "So far.", "queued"]
        assert (shown[4]["thinking"], shown[5]["tools"][0]["output"], shown[5]["model"]) == (
            "Hm.",
            "a.png",
            "m",
        )
        new.delete(chat)
        sql(new.database, "DELETE FROM blob; DELETE FROM later")
        world.restore()
        assert dump(new.database) == rows

        harms = {
            "DELETE FROM blob": "damaged",
            "UPDATE event_sequence SET seq = 0": "damaged",
            "UPDATE session_part SET data = replace(data, 'Hm.', '')": "shrunk",
            "UPDATE session_part SET data = '{}'": "damaged",
            "UPDATE session_message SET data = '{cut' WHERE type = 'user'": "damaged",
            "DELETE FROM session_v2": "unlisted",
        }
        for harm, loss in harms.items():
            sql(new.database, harm)
            assert world.lost() == {chat: loss}, harm
            world.restore()
            assert (world.json("show", chat, "--snapshot", "now")["messages"], new.listed()) == (
                shown,
                {chat},
            )

    def test_a_revert_in_version_2_is_told_from_a_loss(self, world, new):
        reverted, cut_short, holed, emptied = (new.chat(name, *FOUR) for name in "abcd")
        world.snapshot()
        for chat, which in ((reverted, "> 8"), (cut_short, "> 8"), (holed, "= 3"), (emptied, ">= 0")):
            sql(new.database, f"DELETE FROM session_message WHERE session_id = ? AND seq {which}", chat)
        for chat in (reverted, holed, emptied):
            new.say(chat, "later")
        assert world.changes() == {reverted: "rewound"} | dict.fromkeys((cut_short, holed, emptied), "shrunk")
        assert world.restore() == {cut_short: "restore", holed: "copy", emptied: "restore"}
        assert [now(world, chat) for chat in (reverted, cut_short, emptied)] == [
            ["one", "two", "later"],
            [*FOUR],
            [*FOUR, "later"],
        ]
        world.restore("--chat", reverted, "--overwrite")
        assert (now(world, reverted), reverted in new.listed()) == ([*FOUR], True)

    def test_a_revert_in_version_1_is_known_by_its_event_and_stays_when_text_is_restored(self, world):
        kilo = Kilo7Home(world.home)
        chat = kilo.chat("c", *FOUR)
        world.snapshot()
        last_turn = "SELECT id FROM message ORDER BY id LIMIT 2 OFFSET 2"
        sql(kilo.database, f"PRAGMA foreign_keys = ON; DELETE FROM message WHERE id IN ({last_turn})")
        event = f"evt_{next(kilo._times) % 2**36:09x}001abc"
        kilo.say(chat, "instead")
        assert world.changes() == {chat: "shrunk"}
        sql(kilo.database, "INSERT INTO event VALUES (?, ?, 'message.removed.1', '{}')", event, chat)
        kilo.say(chat, "more")
        assert world.changes() == {chat: "rewound"}
        sql(kilo.database, "UPDATE part SET data = replace(data, 'two', '')")
        assert world.restore() == {chat: "repair"}
        assert now(world, chat) == ["one", "two", "instead", "more"]

    def test_kilos_line_of_progress_is_no_loss_and_excuses_none(self, world):
        kilo = Kilo7Home(world.home)
        chat = kilo.chat("c", *FOUR, "more", "Initializing")
        progress = {"type": "text", "text": "Initializing", "metadata": {"kilocode.lifecycle": "transient"}}
        sql(kilo.database, "UPDATE part SET data = ? WHERE data LIKE '%Initializing%'", json.dumps(progress))
        world.snapshot()
        sql(kilo.database, "DELETE FROM part WHERE data LIKE '%Initializing%'")
        event = f"evt_{next(kilo._times) % 2**36:09x}001abc"
        sql(kilo.database, "INSERT INTO event VALUES (?, ?, 'message.part.removed.1', '{}')", event, chat)
        kilo.say(chat, "later")
        assert world.changes() == {chat: "grown"}
        sql(kilo.database, "DELETE FROM part WHERE data LIKE '%three%'")
        assert world.changes() == {chat: "shrunk"}

    def test_chats_that_the_upgrade_has_not_reached_are_not_lost_and_go_back_unconverted(
        self, world, upgraded
    ):
        waiting, gone, done = (upgraded.version_1.chat(name) for name in "abc")
        world.snapshot()
        upgraded.version_1.delete(gone)
        upgraded.upgrade(done)
        upgraded.set_progress({"phase": "sessions", "cursor": done})
        assert world.restore() == {gone: "restore"}
        assert sql(upgraded.database, "SELECT id FROM session_v2") == [(done,)]
        assert (upgraded.version_1.listed(), world.lost()) == ({waiting, gone, done}, {})

    def test_snapshots_of_both_versions_go_into_a_wiped_home(self, world, upgraded):
        early, late = upgraded.version_1.chat("early"), upgraded.version_1.chat("late")
        world.snapshot()
        upgraded.version_1.delete(early)
        upgraded.upgrade(late)
        upgraded.delete(leftover := upgraded.chat("leftover"))
        upgraded.say(late, "more")
        world.snapshot(code=None)
        world.wipe()
        assert world.restore().keys() == {early, late, leftover}
        assert (upgraded.listed(), now(world, late), world.lost()) == (
            {early, late},
            ["late", "Done.", "more"],
            {},
        )

    def test_a_chat_of_version_2_does_not_go_into_a_database_of_version_1(self, world, new):
        chat = new.chat("c")
        world.snapshot()
        world.wipe()
        OpenCodeHome(world.home).create()
        files = tree(world.home)
        assert (world.restore(code=3), tree(world.home)) == ({chat: "unavailable"}, files)

    @pytest.mark.parametrize("home", [OpenCodeHome, OpenCode2Home])
    def test_a_chat_in_files_that_the_database_never_got_goes_into_it(self, world, home):
        chat = JsonFilesHome(world.home).chat("c", *FOUR)
        world.snapshot()
        (rows := home(world.home)).create()
        assert world.lost() == {chat: "vanished"}
        assert world.restore() == {chat: "restore"}
        assert (rows.listed(), now(world, chat), world.lost()) == ({chat}, [*FOUR], {})

    @pytest.mark.parametrize(
        "change",
        [
            """UPDATE session_message SET type = 'note' WHERE seq = 0 AND session_id = 'ses_b'""",
            """UPDATE session_message SET data = '{"body": "Words"}' WHERE session_id = 'ses_b'""",
            """UPDATE session_message SET data = replace(data, '"type": "text"', '"type": "prose"')""",
            """INSERT INTO part VALUES ('p', 'm', 'ses_gone', 1, '{"type": "text", "text": "Words"}')""",
            """INSERT INTO message VALUES ('said in version 1', 'ses_b', 2e12, 2e12, '{"role": "user"}')""",
            """ALTER TABLE session_message RENAME COLUMN data TO body""",
        ],
    )
    def test_content_that_no_chat_accounts_for_is_reported(self, world, upgraded, change):
        upgraded.chat("a"), upgraded.chat("b")
        sql(upgraded.database, change)
        assert any(str(upgraded.database) in warning for warning in world.snapshot(code=None)["warnings"])

    def test_unknown_parts_and_files_of_version_1_are_reported(self, world):
        home = Kilo7Home(world.home)
        add_part(home, home.chat("c"), {"type": "prose", "body": "Words"})
        write(home.root / "storage/part/msg_gone/prt_1.json", {"type": "text", "text": "Words"})
        report = " ".join(world.snapshot(code=None)["warnings"])
        assert (str(home.database) in report, str(home.root / "storage") in report) == (True, True)

    def test_a_rebuild_from_a_snapshot_of_an_earlier_layout_has_the_present_one(self, world, upgraded):
        chat = upgraded.version_1.chat("c")
        world.snapshot()
        upgraded.upgrade(chat)
        sql(upgraded.database, "ALTER TABLE project ADD time_active integer NOT NULL DEFAULT 0")
        layout, rows = "SELECT name, sql FROM sqlite_schema ORDER BY name", dump(upgraded.database)
        before = sql(upgraded.database, layout)
        ((page,),) = sql(upgraded.database, "SELECT rootpage FROM sqlite_schema WHERE name = 'part_session'")
        overwrite(upgraded.database, (page - 1) * 4096, b"garbage" * 20)
        world.restore()
        assert (sql(upgraded.database, layout), dump(upgraded.database)) == (before, rows)
