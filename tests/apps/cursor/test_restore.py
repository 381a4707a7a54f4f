import base64
import hashlib
import shutil

import pytest

from tests.support.cursor import HEADERS, SCHEMA, TOKEN, CursorHome, field, line, workspace_id
from tests.support.world import dump, mostly_slow, overwrite, sql, tree, write


@pytest.mark.parametrize("era", mostly_slow("DABC"))
def test_the_main_job(world, era):
    cursor = CursorHome(world.home, era)
    cursor.chat("kept")
    cursor.chat("gone")
    today = world.state()
    world.snapshot()
    cursor.delete("gone")
    lost = world.state()
    assert world.changes() == {"gone": "vanished"}

    files, repository = tree(world.home), tree(world.repo)
    assert "About gone" in world.run("restore", "--dry-run").out
    assert (tree(world.home), tree(world.repo)) == (files, repository)

    assert world.restore() == {"gone": "restore"}
    assert world.state() == today
    assert world.json("restore", "--yes")["actions"] == []
    assert world.restore("--chat", "gone") == {"gone": "unchanged"}
    world.undo()
    assert world.state() == lost


@pytest.mark.slow
def test_tomorrows_work_and_login_stay(world, cursor):
    cursor.chat("gone")
    cursor.chat("goes-on")
    world.snapshot()
    cursor.delete("gone")
    cursor.say("goes-on", "later")
    cursor.chat("new")
    cursor.put("cursorAuth/accessToken", '"a newer login"', "ItemTable")
    tomorrow = dump(cursor.database)
    assert world.restore("latest") == {"gone": "restore"}
    restored = dump(cursor.database)
    assert all(rows <= restored[table] for table, rows in tomorrow.items())
    assert restored["ItemTable"] == tomorrow["ItemTable"]
    assert world.changes() == {"goes-on": "grown", "new": "new"}


@pytest.mark.parametrize("eras", mostly_slow(["BD", "BC", "CB", "CD", "DB", "DC"]))
def test_the_entry_goes_in_the_era_that_the_target_uses(world, eras):
    saved, target = eras
    cursor = CursorHome(world.home, saved)
    cursor.chat("old", project="/p/é è")
    world.snapshot()
    cursor.reinstall(target).chat("new", project="/p/other")
    tables = set(dump(cursor.database))
    assert world.restore() == {"old": "restore"}
    assert cursor.sidebar("/p/é è")["old"]["name"] == "About old"
    assert list(cursor.sidebar("/p/other")) == ["new"]
    assert set(dump(cursor.database)) == tables
    assert world.chats()["old"]["project"] == "/p/é è"


@pytest.mark.slow
def test_a_head_for_a_windows_folder(world):
    cursor = CursorHome(world.home, "B")
    cursor.chat("c", project="/c:/a b")
    world.snapshot()
    cursor.reinstall("D")
    world.restore()
    uri = {
        "$mid": 1,
        "fsPath": "c:\\a b",
        "_sep": 1,
        "external": "file:///c%3A/a%20b",
        "path": "/c:/a b",
        "scheme": "file",
    }
    assert cursor.sidebar("/c:/a b")["c"]["workspaceIdentifier"] == {
        "id": workspace_id("/c:/a b"),
        "uri": uri,
    }


@pytest.mark.slow
def test_a_header_table_with_fewer_columns(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    cursor.sql("ALTER TABLE composerHeaders DROP COLUMN subagentTypeName")
    world.restore()
    assert list(cursor.sidebar()) == ["c"]


@pytest.mark.parametrize("era", mostly_slow("DABC"))
def test_with_no_database_the_saved_schema_and_era_are_created(world, era):
    cursor = CursorHome(world.home, era)
    cursor.chat("c")
    world.snapshot()
    shutil.rmtree(world.home)
    world.home.mkdir()
    assert world.restore() == {"c": "restore"}
    assert list(cursor.sidebar()) == ["c"]
    assert (world.chats()["c"]["listed"], world.lost()) == (True, {})
    assert not any(TOKEN.encode() in data for data in tree(world.home).values())
    if era == "D":
        assert cursor.get("composer.composerHeaders.migratedToTable") == 1
        assert cursor.sql("PRAGMA user_version; PRAGMA auto_vacuum") == [(1,), (2,)]
    world.undo()
    assert list(world.home.iterdir()) == []


def test_a_database_cut_to_nothing_keeps_its_wal_aside(world, cursor):
    cursor.chat("c")
    world.snapshot()
    write(cursor.database, b"")
    write(cursor.database.with_name("state.vscdb-wal"), b"the last hope")
    assert world.snapshot()["changes"][0]["change"] == "vanished"
    assert world.restore() == {"c": "restore"}
    assert b"the last hope" in tree(world.home).values()
    assert list(cursor.sidebar()) == ["c"]


def test_blobs_behind_one_that_stayed_come_back(world, cursor):
    cursor.chat("c")
    missing, garbled = cursor.blob(b"missing"), cursor.blob(b"garbled")
    cursor.put("agentKv:checkpoint:c", cursor.blob(field(1, missing) + field(1, garbled)).hex())
    expected = cursor.sql(blobs := "SELECT * FROM cursorDiskKV WHERE key GLOB 'agentKv:*' ORDER BY key")
    world.snapshot()
    cursor.sql(
        "DELETE FROM cursorDiskKV WHERE key IN (?, ?)", "composerData:c", f"agentKv:blob:{missing.hex()}"
    )
    cursor.put(f"agentKv:blob:{garbled.hex()}", b"something else")
    world.restore()
    assert cursor.sql(blobs) == expected


def test_the_whole_closure_comes_back_and_nothing_else(world, cursor):
    cursor.install()
    edited = "composer.content." + "a" * 64
    named_in_blob = "composer.content." + "b" * 64
    summarized = cursor.blob(f'{{"role":"user","content":"see {named_in_blob}"}}'.encode())
    archive = field(1, summarized)
    cursor.put(f"agentKv:blob:{hashlib.sha256(archive).hexdigest()}", archive.hex())
    cursor.put(f"agentKv:blob:{hashlib.sha256(b'').hexdigest()}", b"\0")
    state = field(11, hashlib.sha256(archive).digest()) + field(
        15, field(2, field(1, hashlib.sha256(b"").digest()))
    )
    cursor.chat("c", subagentComposerIds=["sub"])
    with cursor.editing("composerData:c") as root:
        root["conversationState"] = (base64.b64decode(root["conversationState"][1:]) + state).hex()
    cursor.chat("sub", listed=False)
    cursor.chat("grandchild", subagentInfo={"parentComposerId": "sub"})
    bubble = {
        "images": [{"uuid": "0b0e7c1e-1111-4222-8333-444455556666"}],
        "toolFormerData": {"result": edited},
    }
    bubble |= {"conversationState": field(1, cursor.blob(b"at the bubble")).hex()}
    bubble |= {
        "text": "See /h/.cursor/plans/my plan.plan.md",
        "rawText": "/h/.cursor/projects/p/agent-tools/out.txt.",
    }
    rows = {
        "bubbleId:c:retried/s:2": bubble,
        edited: "",
        named_in_blob: "text",
        "agentKv:checkpoint:c": cursor.blob(field(1, cursor.blob(b"via checkpoint"))).hex(),
        "composerConversationState:c": field(1, cursor.blob(b"via sidecar")),
        "ofsContent:c:file:///p/a.py": "before",
        "aFamilyFromNextYear:x:c:y": b"\x00\x01",
    }
    for key, value in rows.items():
        cursor.put(key, value)
    project = {"id": "g", "workspace": {"id": workspace_id("/p/api")}}
    lists = {"glass.localAgentProjects.v1": [project], "glass.localAgentProjectMembership.v1": {"c": "g"}}
    lists["composer.planRegistry"] = {"my plan": {"createdBy": "c"}}
    for key, value in lists.items():
        cursor.put(key, value, "ItemTable")
    host = cursor.data / "User/globalStorage/anysphere.cursor-agent-host/sessions/c"
    files = [
        write(
            cursor.workspace("/p/api").parent / "images/image-0b0e7c1e-1111-4222-8333-444455556666.png",
            b"png",
        ),
        write(world.home / ".cursor/plans/my plan.plan.md", "# Plan"),
        write(world.home / ".cursor/projects/p/agent-tools/out.txt", "output"),
        write(host / "meta.json", {}),
        host / "session.sqlite",
    ]
    sql(host / "session.sqlite", SCHEMA)
    expected = world.state()
    cursor.chat("other")
    cursor.put("inlineDiff:workspace:c", "{}")
    files.append(write(world.home / ".cursor/plans/another.plan.md", "# Not this chat's"))
    world.snapshot()

    cursor.sql("DELETE FROM cursorDiskKV WHERE key != 'composer.composerHeaders.migratedToTable'")
    cursor.sql("DELETE FROM composerHeaders; DELETE FROM ItemTable WHERE key NOT GLOB 'cursorAuth/*'")
    shutil.rmtree(world.home / ".cursor/projects/p-api")
    for path in files:
        path.unlink()
    assert world.restore("--chat", "c") == dict.fromkeys(("c", "sub", "grandchild"), "restore")
    assert world.state() == expected


@pytest.mark.slow
def test_a_fork_comes_back_without_its_original(world, cursor):
    cursor.chat("original", "same", "words")
    cursor.chat("fork", "same", "words", "and more")
    world.snapshot()
    cursor.delete("fork")
    cursor.delete("original")
    assert world.restore("--chat", "fork") == {"fork": "restore"}
    assert world.chats()["fork"]["damage"] is None
    assert world.lost() == {"original": "vanished"}


def test_chunks_that_the_snapshot_lacks_are_deleted(world, cursor):
    cursor.chat("c", "a", "b", "c")
    before = world.state()
    world.snapshot()
    cursor.chats["c"]["chunked"] = True
    cursor.say("c")
    assert world.changes() == {}
    cursor.remove("composerData:c")
    world.restore()
    assert world.state() == before


@pytest.mark.slow
def test_a_lost_chunk_is_damage(world, cursor):
    cursor.chat("c", *"abcde", chunked=True)
    before = world.state()
    world.snapshot()
    cursor.remove("composerConvHeaders:c:000001")
    assert world.changes() == {"c": "damaged"}
    world.restore()
    assert world.state() == before


def test_a_repair_keeps_the_newer_messages(world, cursor):
    cursor.chat("c", "one", "two")
    world.snapshot()
    cursor.say("c", "three")
    whole = world.state()
    cursor.put(min(cursor.keys("bubbleId:c:*")), None)
    assert world.lost() == {"c": "damaged"}
    assert world.restore() == {"c": "repair"}
    assert world.state() == whole


def test_a_chat_that_went_on_differently_is_replaced_only_with_overwrite(world, cursor):
    cursor.chat("c", "one", "two", "three")
    world.snapshot()
    cursor.remove(max(cursor.keys("bubbleId:c:*")))
    cursor.say("c", "another three", after=2)
    diverged = world.state()
    assert world.lost() == {"c": "shrunk"}
    assert world.restore("--dry-run") == {"c": "copy"}
    assert world.state() == diverged
    assert world.restore("--overwrite") == {"c": "restore"}
    assert world.texts("c") == ["one", "two", "three"]
    world.undo()
    assert world.state() == diverged


def test_a_rewound_chat_is_not_overwritten_even_when_named(world, cursor):
    cursor.chat("c", "one", "two", "three")
    world.snapshot()
    cursor.clock += 5000
    cursor.say("c", after=2)
    assert (world.changes(), world.restore()) == ({"c": "rewound"}, {})
    assert world.restore("--chat", "c") == {"c": "copy"}
    assert world.texts("c", "--snapshot", "now") == ["one", "two"]


def test_overwrite_leaves_chats_that_only_grew(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.say("c", "more")
    assert world.restore("--overwrite") == {}
    assert world.restore("--chat", "c") == {"c": "unchanged"}


@pytest.mark.slow
def test_each_chat_comes_from_its_last_good_copy(world, cursor):
    cursor.chat("early")
    cursor.chat("late", "one", "two")
    world.snapshot()
    cursor.delete("early")
    cursor.say("late", "three")
    world.snapshot()
    cursor.remove(max(cursor.keys("bubbleId:late:*")))
    world.snapshot()
    cursor.delete("late")
    world.snapshot()
    assert world.restore() == {"early": "restore", "late": "restore"}
    assert world.texts("late", "--snapshot", "now") == ["one", "two", "three"]
    assert world.lost() == {}


@pytest.mark.slow
def test_content_and_list_entry_can_come_from_different_snapshots(world, cursor):
    cursor.chat("c", "one", "two")
    world.snapshot()
    cursor.unlist("c")
    cursor.chats["c"]["listed"] = False
    cursor.say("c", "three")
    world.snapshot()
    cursor.delete("c")
    world.restore()
    assert (world.texts("c"), list(cursor.sidebar()), world.lost()) == (["one", "two", "three"], ["c"], {})


def test_rows_that_are_gone_while_the_transcript_stays(world, cursor):
    cursor.chat("c")
    world.snapshot()
    cursor.unlist("c")
    cursor.remove("composerData:c")
    newer = write(
        cursor.transcript("c"), cursor.transcript("c").read_text() + line("user", "only here")
    ).read_bytes()
    assert world.changes() == {"c": "vanished"}
    assert world.restore() == {"c": "restore"}
    assert cursor.transcript("c").read_bytes() == newer


def test_an_emptied_transcript_that_is_all_there_is(world, cursor):
    content = write(cursor.transcript("t"), line("user", "hi") + line("assistant", "hello")).read_bytes()
    world.snapshot()
    write(cursor.transcript("t"), "")
    assert world.restore() == {"t": "restore"}
    assert cursor.transcript("t").read_bytes() == content


def test_a_list_that_does_not_parse_is_never_replaced(world):
    cursor = CursorHome(world.home, "C")
    cursor.chat("c")
    world.snapshot()
    cursor.put("composer.composerHeaders", '{"allComposers":[{"composerId":"newer"', "ItemTable")
    before = world.state()
    assert "does not parse" in world.run("restore", "--yes", code=3).out
    assert world.state() == before


@pytest.mark.parametrize(
    "change",
    [
        "PRAGMA user_version = 2",
        "ALTER TABLE cursorDiskKV RENAME COLUMN value TO payload",
        "ALTER TABLE composerHeaders ADD COLUMN tenant TEXT NOT NULL",
        "CREATE TRIGGER sync AFTER INSERT ON cursorDiskKV BEGIN DELETE FROM ItemTable; END",
    ],
)
def test_an_unknown_schema_is_refused(world, cursor, change):
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    cursor.sql(change)
    before = tree(world.home)
    error = world.json("restore", "--yes", code=1)["error"]
    assert error["code"] == "unknown-schema"
    assert "--exact" in error["hint"]
    assert "show" in error["hint"]
    assert tree(world.home) == before


def zero_a_page_of(database, text):
    data = database.read_bytes()
    leaves = (start for start in range(4096, len(data), 4096) if data[start] == 13)
    overwrite(database, next(start for start in leaves if text in data[start : start + 4096]), bytes(4096))


DAMAGE = {
    "a zeroed page": lambda database: zero_a_page_of(database, b"needle"),
    "a garbled header": lambda database: overwrite(database, 0, b"garbage" * 10),
    "a zeroed first page": lambda database: overwrite(database, 0, bytes(4096)),
}


@pytest.mark.parametrize("snapshot_the_damage", [False, True])
@pytest.mark.parametrize("damage", mostly_slow(DAMAGE))
def test_a_corrupt_database_is_set_aside_and_rebuilt(world, cursor, damage, snapshot_the_damage):
    cursor.chat("old", "needle", "x" * 3000, *(f"{n} " * 900 for n in range(10)), name="Old")
    world.snapshot()
    cursor.chat("padding", *(f"pad{n} " * 500 for n in range(6)))
    cursor.chat("newer")
    cursor.put("cursorAuth/accessToken", '"a newer login"', "ItemTable")
    healthy = dump(cursor.database)
    DAMAGE[damage](cursor.database)
    corrupt = cursor.database.read_bytes()
    if snapshot_the_damage:
        world.snapshot(code=3)
    assert world.lost()["old"] == "damaged"

    result = world.json("restore", "--yes")
    assert [action["action"] for action in result["actions"]] == ["rebuild-database"]
    assert dump(cursor.database) == healthy
    assert cursor.sql("PRAGMA integrity_check") == [("ok",)]
    assert corrupt in tree(world.home).values()
    world.undo()
    assert cursor.database.read_bytes() == corrupt


@pytest.mark.slow
def test_a_database_cut_in_half_is_rebuilt(world, cursor):
    for number in range(10):
        cursor.chat(f"c{number}", f"{number} " * 5000)
    healthy = dump(cursor.database)
    world.snapshot()
    write(cursor.database, cursor.database.read_bytes()[: cursor.database.stat().st_size // 2])
    assert set(world.lost().values()) == {"damaged"}
    world.restore()
    assert dump(cursor.database) == healthy


@pytest.mark.slow
def test_a_chat_from_before_the_last_healthy_image_takes_a_second_round(world, cursor):
    cursor.chat("early")
    cursor.chat("late")
    world.snapshot()
    cursor.delete("early")
    world.snapshot()
    write(cursor.database, b"no database at all" * 999)
    assert world.restore() == {"early": "restore", "late": "restore"}
    assert set(cursor.sidebar()) == {"early", "late"}


@pytest.mark.slow
def test_an_empty_header_table_proves_nothing(world):
    cursor = CursorHome(world.home, "B")
    cursor.chat("c")
    cursor.sql(HEADERS)
    before = world.state()
    world.snapshot()
    cursor.delete("c")
    world.restore()
    assert world.state() == before


@pytest.mark.slow
def test_a_cli_chat_comes_back_whole_with_its_transcript(world, cursor):
    store = cursor.cli_chat("c", "one", "two")
    write(cursor.transcript("c"), line("user", "one"))
    before = world.state()
    world.snapshot()
    shutil.rmtree(world.home / ".cursor")
    write(store.with_name("store.db-wal"), b"stale")
    assert [(chat["tool"], chat["change"]) for chat in world.json("lost")["chats"]] == [
        ("cursor-cli", "vanished")
    ]
    assert world.restore() == {"c": "restore"}
    assert not store.with_name("store.db-wal").exists()
    assert world.state() == before


def test_a_cli_chat_that_grew_and_lost_a_blob_is_repaired(world, cursor):
    cursor.cli_chat("c", "one", "two")
    world.snapshot()
    store = cursor.cli_chat("c", "one", "two", "three")
    whole = world.state()
    assert world.changes() == {"c": "grown"}
    sql(store, "DELETE FROM blobs WHERE CAST(data AS TEXT) GLOB '*two*'")
    assert world.lost() == {"c": "damaged"}
    assert world.restore() == {"c": "repair"}
    assert world.state() == whole


def test_a_cli_chat_that_was_rewound(world, cursor):
    cursor.cli_chat("c", "one", "two", "three")
    world.snapshot()
    cursor.cli_chat("c", "one", "two", "not three")
    assert world.changes() == {"c": "rewound"}


def test_a_relink_names_the_broken_files_that_hide_a_project(world):
    cursor = CursorHome(world.home, "B")
    cursor.chat("c")
    broken = [
        cursor.workspace("/p/api").with_name("workspace.json"),
        cursor.cli_chat("d", "one").with_name("meta.json"),
    ]
    for path in broken:
        write(path, b"// edited\n" + path.read_bytes())
    notes = world.json("relink", "/p/api", "/q", "--dry-run")["notes"]
    assert all(any(note.startswith(f"{path} does not read as JSON") for note in notes) for path in broken)
