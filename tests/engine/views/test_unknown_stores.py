"""What is taken from an app's own folder although no rule names it, and what never is."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.views import walk
from backup_tool.model import store_names
from backup_tool.sqlite.content import tables_with_text
from backup_tool.sqlite.live import is_database
from tests.support.antigravity import AntigravityHome
from tests.support.copilot import CopilotHome
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCodeHome
from tests.support.world import posix_only, sql, tree, write

TEXT = "a message in a format of the future"
LINE = json.dumps({"said": TEXT}) + "\n"


def plant(folder, *names):
    for name in names:
        if name.endswith((".db", ".sqlite", ".vscdb", "-store")):
            script = "CREATE TABLE IF NOT EXISTS said (body TEXT); INSERT INTO said VALUES (?)"
            sql(write(folder / name, b""), script, TEXT)
        else:
            write(folder / name, LINE)
    return set(names)


def stored(world, folder):
    out = world.folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    world.run("restore", "latest", "--to", out)
    return set(tree(out / folder.relative_to(world.home)))


def left_out(world, folder):
    sources = (source for source in world.json("sources")["sources"] if source["path"] == str(folder))
    return {entry["path"]: entry["reason"] for source in sources for entry in source["left_out"]}


def files_counted_by_tool(result):
    return sum(tool["files"] for tool in result["tools"].values())


def test_what_is_taken_and_why_the_rest_is_not(world, codex):
    codex.chat("c")
    known = set(tree(codex.root))
    taken = plant(
        codex.root,
        *("threads.db", "v2/deep/author.ndjson", "v2/thread-store", "sessions/2027/Fix the auth token.v2"),
    )
    write(codex.root / ".git/HEAD", "people keep these folders in git")
    reasons = {
        **dict.fromkeys(("mcpAuth.db", "oauth_tokens.jsonl", "sessions/.credentials.json"), "credentials"),
        **dict.fromkeys(("logs_2.sqlite",), "no-chats"),
        **dict.fromkeys(("notes.json", "v2/readme.md"), "other"),
    }
    plant(codex.root, *reasons, "secrets/a.db", "v2/cache/a.db", "packages/a.jsonl", "v2/node_modules/a.db")
    plant(codex.root, "clone/.git", "clone/data/a.db", "web/Local State", "web/Default/history.db")
    plant(codex.root, "addon/package.json", "addon/a.db", "state_5.sqlite.chatbak-set-aside-1-store")
    write(codex.root / "bolt.db", b"no SQLite".ljust(4096))
    reasons |= {
        "secrets": "credentials",
        "clone": "git-work-tree",
        "web": "browser-profile",
        "bolt.db": "other",
    }
    reasons |= dict.fromkeys(("v2/cache", "packages", "addon", ".git"), "no-chats")

    world.snapshot()
    assert stored(world, codex.root) == known | taken
    assert left_out(world, codex.root) == reasons
    assert "browser profiles: web" in world.run("sources").out


@pytest.mark.parametrize(
    ("name", "among_chats", "elsewhere"),
    [
        *(
            (name, True, True)
            for name in (".credentials.json", "oauth_creds.json", "apiKeys.db", ".env.local")
        ),
        ("server.pem", True, True),
        ("OAuthState.db", False, True),
        ("fix-the-broken-auth.jsonl", False, True),
        *((name, False, False) for name in ("author.db", "tokenizer.jsonl", "monkey.db", "sessions.db")),
    ],
)
def test_credentials_are_told_by_whole_words(name, among_chats, elsewhere):
    assert store_names.is_credential_file(name) == among_chats
    assert store_names.mentions_credentials(name) == elsewhere


def test_a_copy_of_a_known_database_is_stored_without_its_logins(world, codex):
    codex.chat("c")
    codex.plant_credentials("a-planted-credential")
    write(codex.root / "db-backups/state_5.sqlite.1", codex.state.read_bytes())
    world.snapshot()
    assert "db-backups/state_5.sqlite.1" in stored(world, codex.root)
    assert not any(b"a-planted-credential" in data for data in tree(world.folder / "out").values())


def test_a_copy_under_any_name_is_stored_without_its_logins(world, codex):
    opencode = OpenCodeHome(world.home)
    for app in (codex, opencode):
        app.chat("c")
        app.plant_credentials("a-planted-credential")
    copies = [shutil.copy(path, path.with_name("backup.db")) for path in (codex.state, opencode.database)]
    world.snapshot()
    assert {path.relative_to(world.home).as_posix() for path in copies} <= stored(world, world.home)
    assert not any(b"a-planted-credential" in data for data in tree(world.folder / "out").values())


def test_sources_names_the_tables_and_rows_that_are_left_out(world, codex, cursor):
    codex.chat("c")
    codex.plant_credentials("a-planted-credential")
    cursor.chat("d")
    cursor.sql("INSERT INTO ItemTable VALUES ('cursorAuth/refreshToken', 'a-planted-credential')")
    as_json, as_text = world.run("sources", "--json").out, world.run("sources").out
    found = {each["table"]: each for source in json.loads(as_json)["sources"] for each in source["logins"]}
    assert found.keys() == {"remote_control_enrollments", "ItemTable"}
    assert (found["remote_control_enrollments"]["path"], found["remote_control_enrollments"]["keys"]) == (
        "state_5.sqlite",
        [],
    )
    assert found["ItemTable"]["keys"] == ["cursorAuth/accessToken", "cursorAuth/refreshToken"]
    assert "remote_control_enrollments" in as_text
    assert "cursorAuth/refreshToken" in as_text
    assert "a-planted-credential" not in as_json + as_text


def test_a_database_that_only_its_header_tells_is_read_with_its_wal(world, codex):
    codex.chat("c")
    path, held = codex.root / "sessions/thread-store", world.folder / "held"
    with closing(apsw.Connection(str(held))) as database:
        database.execute("PRAGMA journal_mode = WAL; CREATE TABLE said (body)").fetchall()
        database.execute("INSERT INTO said VALUES (?)", [TEXT])
        for suffix in ("", "-wal"):
            shutil.copy(f"{held}{suffix}", f"{path}{suffix}")
    world.snapshot()
    assert {name for name in stored(world, codex.root) if "store" in name} == {"sessions/thread-store"}
    assert sql(world.folder / "out/.codex/sessions/thread-store", "SELECT * FROM said") == [(TEXT,)]


@posix_only
def test_a_look_at_a_header_keeps_the_locks_of_this_process(tmp_path):
    path = tmp_path / "thread-store"
    plant(tmp_path, path.name)
    probe = [
        sys.executable,
        "-c",
        "import apsw, sys; apsw.Connection(sys.argv[1]).execute('BEGIN EXCLUSIVE')",
        path,
    ]
    with closing(apsw.Connection(str(path))) as reader:
        reader.execute("BEGIN; SELECT * FROM said").fetchall()
        assert is_database(path, path.stat().st_size)
        assert b"BusyError" in subprocess.run(probe, capture_output=True, check=False).stderr


@posix_only
def test_no_link_is_followed_to_an_unknown_store(world, codex):
    codex.chat("c")
    plant(world.folder, "private/a.db", "private/b.jsonl")
    (codex.root / "linked").symlink_to(world.folder / "private")
    (codex.root / "b.jsonl").symlink_to(world.folder / "private/b.jsonl")
    (codex.root / "dangling.db").symlink_to(world.folder / "nowhere")
    assert world.snapshot()["warnings"] == []
    assert not {"linked/a.db", "b.jsonl"} & stored(world, codex.root)


def test_a_large_new_store_needs_include_and_a_collected_one_stays(world, codex, monkeypatch):
    monkeypatch.setattr(walk, "LARGEST_NEW_STORE", 1000)
    codex.chat("c")
    small = write(codex.root / "small.jsonl", LINE)
    world.snapshot()
    write(small, LINE * 100)
    large = write(codex.root / "large.jsonl", LINE * 100)
    (warning,) = world.snapshot(code=3)["warnings"]
    assert f"{large} is not backed up" in warning
    assert world.snapshot()["warnings"] == []
    assert stored(world, codex.root) & {"small.jsonl", "large.jsonl"} == {"small.jsonl"}
    assert [problem["message"] for problem in world.json("status", code=4)["problems"]] == [warning]
    assert world.json("sources")["sources"][0]["not_included"] == {"codex.large-stores": len(LINE) * 100}

    world.run("config", "set", "include", "codex.large-stores")
    world.snapshot()
    world.run("config", "unset", "include")
    large.unlink()  # as for a night on which its drive was away
    world.snapshot()
    write(large, LINE * 101)
    world.snapshot()
    assert "large.jsonl" in stored(world, codex.root)
    assert world.json("status")["problems"] == []


def test_apps_that_share_a_folder_store_each_file_once(world, cursor):
    GeminiHome(world.home).chat("g", "one", "two")
    AntigravityHome(world.home, "cli").chat("a", "one", "two")
    cursor.chat("c")
    cursor.cli_chat("d", "hi")
    planted = plant(
        world.home, ".gemini/a.db", ".gemini/tmp/auth-service/b.jsonl", ".gemini/antigravity-cli/c.db"
    )
    planted |= plant(
        world.home, ".cursor/d.db", ".cursor/chats/e.jsonl", ".cursor/projects/login-page/f.jsonl"
    )
    result = world.snapshot()
    assert planted <= (names := stored(world, world.home))
    assert files_counted_by_tool(result) == len(names)


def test_a_root_inside_another_is_not_taken_twice(world, codex):
    write(codex.root / "config.toml", 'sqlite_home = "databases"')
    type(codex)(world.home, databases=codex.root / "databases").chat("c")
    result = world.snapshot()
    assert result["warnings"] == []
    assert files_counted_by_tool(result) == len(stored(world, world.home))


def test_an_editors_own_folder_is_its_user_folder_less_other_makers_extensions(world, cursor):
    cursor.chat("c")
    own = plant(cursor.data, "User/globalStorage/chats.db", "User/globalStorage/anysphere.next/chats.db")
    own |= plant(cursor.data, "User/workspaceStorage/1/chats.jsonl")
    others = plant(cursor.data, "User/globalStorage/ms-python.python/a.db", "User/History/1/a.jsonl", "b.db")
    others |= plant(cursor.data, "User/workspaceStorage/1/ms-vscode.cpptools/a.db", "Partitions/a.db")
    others |= plant(
        cursor.data, "User/globalStorage/conversation-search.db", "User/profiles/1/globalStorage/state.vscdb"
    )
    world.snapshot()
    assert stored(world, cursor.data) & (own | others) == own


def test_nothing_unknown_is_taken_from_a_folder_that_an_extensions_setting_names(world):
    documents = world.home / "Documents"
    plant(documents, "taxes.db", "tasks/1/thread.v2")
    plant(world.home, ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline/cache/a.json")
    write(world.home / ".config/Code/User/settings.json", {"roo-cline.customStoragePath": str(documents)})
    world.api(other_home=False).snapshot()
    assert stored(world, documents) == {"tasks/1/thread.v2"}


def test_a_folder_that_clines_variable_names_gives_only_its_sessions(world):
    documents = world.home / "Documents"
    plant(documents, "1099 forms/2026.txt", "1780000000000_abcde/thread.v2")
    world.api(other_home=False, env={"CLINE_SESSION_DATA_DIR": str(documents)}).snapshot()
    assert stored(world, documents) == {"1780000000000_abcde/thread.v2"}


def test_credential_files_stay_out_of_a_chats_own_files(world):
    session = world.home / "Library/Application Support/Claude/local-agent-mode-sessions/a/b/local_1"
    taken = plant(session, "outputs/auth.md", "outputs/secrets/notes.txt", "outputs/app/.env.example")
    plant(session, ".ssh/id_ed25519", ".npmrc", "outputs/app/.env.local", "outputs/.git-credentials")
    plant(
        session, "outputs/web/Default/Cookies", "outputs/web/Default/Login Data", "uploads/credentials.json"
    )
    world.snapshot()
    assert stored(world, session) == taken


def test_files_that_belong_with_chats_are_stored_without_a_notice(world, codex):
    codex.chat("c")
    GeminiHome(world.home).chat("g", "one", "two")
    names = plant(
        world.home,
        *(".codex/.codex-global-state.json", ".codex/generated_images/1/a.png", ".codex/attachments/1/a.txt"),
        *(
            ".codex/memories/MEMORY.md",
            ".gemini/tmp/caf-shop/images/a.png",
            ".gemini/tmp/caf-shop/memory/a.md",
        ),
        f".gemini/antigravity/brain/{'0a' * 16}/task.md",
    )
    assert world.snapshot()["warnings"] == []
    assert names <= stored(world, world.home)


def test_stores_of_chats_that_have_no_reader_are_stored_and_reported(world, cursor):
    CopilotHome(world.home).chat("c", "one", "two")
    names = plant(
        world.home,
        *(".config/Code/agentSessionData/1/session.db", ".config/Code/User/globalStorage/agent-host.db"),
        *(
            f".cursor/projects/app/sdk-agent-store/1/{name}"
            for name in ("index.db", "agents/agent-1/store.db")
        ),
    )
    assert len(world.snapshot()["warnings"]) == 2
    assert names <= stored(world, world.home)
    reported = {store["path"] for gap in world.json("status")["gaps"] for store in gap["stores"]}
    assert reported == {str(world.home / name) for name in names}


def test_an_exact_restore_puts_back_an_unknown_store_and_removes_none(world, codex):
    codex.chat("c")
    plant(codex.root, "threads.db", "thread-store")
    snapshot = world.snapshot()["id"]
    (codex.root / "threads.db").unlink()
    later = plant(codex.root, "later.db", "sessions/later.v2")
    world.restore(snapshot, "--exact")
    assert sql(codex.root / "threads.db", "SELECT * FROM said") == [(TEXT,)]
    assert later <= set(tree(codex.root))


def test_a_snapshot_that_collected_less_does_not_prove_a_file_absent(world, codex, monkeypatch):
    first = codex.chat("first")
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr("backup_tool.engine.backup.app_snapshot.SCOPE", 1)
        old = world.snapshot()["id"]
    new = world.snapshot()["id"]
    codex.chat("second")
    memory = write(codex.root / "memories/MEMORY.md", TEXT)
    world.restore(old, "--exact")
    assert (codex.listed(), memory.exists()) == ({first}, True)
    world.restore(new, "--exact")
    assert not memory.exists()


def test_no_file_but_a_chat_store_can_be_written_to_an_apps_folder():
    for app in APPS.values():
        if not app.allow_list.takes_any_file:
            names = ("settings.json", "hooks.json", "config.toml", "bin/run", "User/tasks.json", "auth.db")
            assert [name for name in names if app.allow_list.rule_for(name)] == [], app.name


@pytest.mark.parametrize(
    ("value", "is_text"),
    [
        *(
            (text, True)
            for text in (TEXT, "修复登录页面的错误", '{"role":"user","text":"hi"}', bytes(range(64)))
        ),
        *(
            (value, False)
            for value in (None, 7, "", "completed", "2026-12-25 10:26:09.123Z", "ses_4fZk29XbQw7LmN0pRt")
        ),
        *(
            (value, False)
            for value in (
                "0a9e5831-42f2-47d3-b69f-38cc217e42a9",
                "/home/ada/My code",
                r"C:\Users\Ada Lovelace",
            )
        ),
    ],
)
def test_only_text_makes_a_table_worth_a_notice(value, is_text):
    with closing(apsw.Connection("")) as database:
        database.execute('CREATE TABLE "a ""b""" (value); INSERT INTO "a ""b""" VALUES (?)', [value])
        assert list(tables_with_text(database, lambda _: True)) == (['a "b"'] if is_text else [])
