"""What an archive must not hold."""

import json
import shutil

import pytest

from tests.support.archives import holders, members, snapshot_unfiltered
from tests.support.canaries import leaked
from tests.support.cursor import TOKEN
from tests.support.gemini import GeminiHome
from tests.support.layouts import LAYOUTS
from tests.support.world import PROJECT, sql, write
from tests.support.zed import ZedHome

OTHER, SETTING = "words-of-another-chat", "a-planted-setting"


@pytest.fixture
def file(world):
    return world.folder / "a.tar.zst"


def databases(world):
    return [p for p in world.home.rglob("*") if p.is_file() and p.read_bytes().startswith(b"SQLite format")]


def leave_in_free_pages(database, text):
    sql(
        database,
        "PRAGMA secure_delete = OFF; CREATE TABLE gone (x); INSERT INTO gone VALUES (?); DROP TABLE gone",
        text * 2000,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_canary_gets_into_an_archive(world, layout, file):
    home = layout[1](world.home)
    wanted, other = home.chat("wanted", "one", "two"), home.chat("other", OTHER, OTHER)
    home.plant_credentials(SETTING)
    for database in databases(world):
        sql(database, "CREATE TABLE later_feature (session_id, text)")
        sql(database, "INSERT INTO later_feature VALUES (?, ?), (?, ?)", other, OTHER, wanted, OTHER)
        leave_in_free_pages(database, SETTING)
    world.snapshot(code=None)
    world.run("archive", "latest", file)
    assert holders(file, "About other") or holders(file, OTHER)
    assert holders(file, SETTING) == []
    file.unlink()
    world.run("archive", "latest", file, "--chat", wanted)
    assert [holders(file, canary) for canary in (OTHER, "About other", SETTING)] == [[], [], []]


@pytest.mark.parametrize("option", ["--chat", "--project"])
def test_what_chats_share_stays_out_of_an_archive_for_some(world, claude, codex, file, option):
    gemini = GeminiHome(world.home, project="/p/api")
    wanted = [claude.chat("c", "one", "two"), gemini.chat("g"), codex.chat("x", "one", "two", cwd="/p/api")]
    line = json.dumps({"display": OTHER, "text": OTHER, "sessionId": "gone", "session_id": "gone"}) + "\n"
    for path in (
        *(
            claude.root / name
            for name in ("history.jsonl", "projects/-p-api/memory/MEMORY.md", "later.jsonl")
        ),
        *(gemini.folder / name for name in ("logs.json", "checkpoint-before.json", "memory/MEMORY.md")),
        *(world.home / ".codex" / name for name in ("history.jsonl", "memories/notes.md", "later.jsonl")),
    ):
        write(path, line)
    world.snapshot(code=None)
    chosen = [word for chat in wanted for word in (option, chat if option == "--chat" else "/p/api")]
    assert world.json("archive", "latest", file, *chosen)["chats"] == 3
    assert holders(file, OTHER) == []
    world.run("archive", "latest", world.folder / "whole")
    assert ".claude/history.jsonl" in holders(world.folder / "whole", OTHER)


def test_a_whole_archive_of_an_old_snapshot_has_only_chats(world, cursor, file):
    cursor.chat("c", "one", "two")
    cursor.put("laterKind:c:1", "a-later-kind-of-row")
    cursor.put("mcpOAuth.server", SETTING)
    zed = ZedHome(world.home)
    zed.chat("z", "one", "two")
    user = (
        "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage.applicationUser"
    )
    for database in databases(world):
        if database.name == "state.vscdb":
            for key in (
                user,
                "terminal.integrated.bufferState",
                "terminal.history.entries.commands",
                "kilocode.kilo-code",
                "composer.autoAccept",
            ):
                cursor.put(key, {"innocentName": SETTING}, "ItemTable", database)
        leave_in_free_pages(database, SETTING)
    write(world.home / ".cursor/projects/p-api/terminals/1.txt", SETTING)
    snapshot = snapshot_unfiltered(world)
    assert len(holders(world.folder / "unfiltered.tar.zst", SETTING)) >= 3
    world.run("archive", snapshot, file)
    assert holders(file, SETTING) == holders(file, TOKEN) == []
    assert holders(file, "a-later-kind-of-row")
    assert world.chats("--snapshot", world.json("import", file)["id"]).keys() == {"c", "z"}


def test_an_archive_of_what_the_first_release_stored_has_no_login(world, file):
    shutil.copytree(PROJECT / "fixtures/repository-1", world.repo)
    world.run("restore", "latest", "--to", world.folder / "out")
    assert any(TOKEN.encode() in path.read_bytes() for path in world.folder.glob("out/**/state.vscdb"))
    world.run("archive", "latest", file)
    assert any(name.endswith("state.vscdb") for name in members(file))
    assert holders(file, TOKEN) == []


def test_importing_an_archive_of_the_first_release_stores_no_credential(world, cursor):
    cursor.chat("c", "one", "two")
    cursor.put("a.b.applicationUser", {"bedrockState": {"secretKey": SETTING}}, "ItemTable")
    snapshot = snapshot_unfiltered(world, format=1)
    archive = world.folder / "unfiltered.tar.zst"
    assert holders(archive, SETTING)
    archive.unlink()
    assert leaked(world, SETTING, TOKEN) == []
    assert world.texts("c", "--snapshot", snapshot) == ["one", "two"]


def test_unknown_stores_and_tables_are_left_out_by_name(world, cursor, claude, file):
    cursor.chat("c", "one", "two")
    claude.chat("d")
    sql(cursor.database, "CREATE TABLE later_feature (text); INSERT INTO later_feature VALUES (?)", SETTING)
    write(claude.root / "later.jsonl", json.dumps({"text": SETTING}) + "\n")
    world.snapshot(code=None)
    left_out = world.json("archive", "latest", file)["left_out"]
    assert sorted(name.rpartition("/")[2] for name in left_out) == [
        "later.jsonl",
        "state.vscdb: later_feature",
    ]
    assert holders(file, SETTING) == []
