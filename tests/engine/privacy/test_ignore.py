"""The `ignore` command, and the cases that the layouts' common test does not reach."""

import json
from unittest import mock

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.capture import Capture
from tests.support.claude_code import ClaudeHome
from tests.support.client_project import CLIENT, PROJECT, places_with, record_erasure
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.secrets import GITHUB
from tests.support.world import PROJECT as REPOSITORY
from tests.support.world import overwrite, sql, write

WORD = "confidential"
slow = pytest.mark.slow


def prompts(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def saved(world, path):
    folder = world.folder / f"unpacked {len(list(world.folder.iterdir()))}"
    world.run("restore", "latest", "--to", folder, "--yes")
    return next(folder.rglob(path))


def test_a_project_is_named_listed_and_taken_back(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "one", "two")
    claude.chat("theirs", WORD, "two", project=PROJECT)
    claude.chat("alike", "one", "two", project=f"{PROJECT}-2")
    world.snapshot()
    assert not world.json("ignore", "app", "--dry-run")["applied"]
    assert world.json("ignore")["projects"] == []
    assert "erase --project" in world.run("ignore", "app").out
    assert world.json("ignore")["projects"] == [{"path": PROJECT, "chats": 1, "snapshots": 1}]
    assert set(world.chats()) == {"ours", "alike"}
    world.run("show", "theirs", code=1)
    assert "as a part of" in world.run("ignore", f"{PROJECT}/src", "--undo", code=2).err
    assert "no project or folder" in world.run("ignore", "misspelt", code=1).err
    assert world.json("ignore", "app", "--undo")["projects"] == []
    assert set(world.chats()) == {"ours", "alike", "theirs"}


@slow
def test_worktrees_and_windows_that_work_on_the_project_are_named(world, claude):
    client, worktree = world.folder / "client", world.folder / "hotfix"
    write(client / ".git/worktrees/hotfix/gitdir", f"{worktree / '.git'}\n")
    write(worktree / ".git", f"gitdir: {client / '.git/worktrees/hotfix'}\n")
    window = write(world.folder / "both.code-workspace", '{"folders": [{"path": "client"}, /* and */ ],}')
    for name, place in (
        ("main", client),
        ("fix", worktree),
        ("both", window),
        ("ours", world.folder / "own"),
    ):
        claude.chat(name, project=str(place))
    of_window, of_worktree = world.json("ignore", client)["limits"]
    assert of_window.startswith(f"{window} is a window with several folders, among them {client}.")
    assert of_worktree.startswith(f"{worktree} is a git worktree of {client}.")
    assert len(world.json("ignore", worktree)["limits"]) == 1
    assert set(world.chats()) == {"both", "ours"}


def test_prompts_memory_and_pastes_stay_out_even_once_the_chat_is_deleted(world):
    claude, root = ClaudeHome(world.home), world.home / ".claude"
    claude.chat("ours", "one", "two")
    claude.chat("theirs", WORD, "two", project=PROJECT)
    ours = {"display": "our prompt", "project": "/p/api", "sessionId": "ours"}
    pasted = {"display": WORD, "project": PROJECT, "pastedContents": {"1": {"contentHash": "abc"}}}
    history = write(root / "history.jsonl", prompts({"display": WORD, "sessionId": "theirs"}, ours, pasted))
    write(root / "paste-cache/abc.txt", WORD)
    write(root / "projects/-work-client-app/memory/MEMORY.md", WORD)
    write(root / "projects/-work-client-app/new.jsonl", prompts({"type": "queue-operation", "content": WORD}))
    world.run("ignore", CLIENT)
    first = world.snapshot()["id"]
    claude.delete("theirs")
    before = history.read_text()
    write(history, before + prompts(ours | {"display": "later"}, {"display": WORD, "project": CLIENT}))
    world.restore(first, "--exact")
    assert history.read_text() == before + prompts({"display": WORD, "project": CLIENT})
    world.undo()
    assert history.read_text().count(WORD) == 3
    assert "later" in history.read_text()
    assert [finding for finding in world.json("doctor", code=None)["findings"] if finding["chats"]] == []
    world.snapshot()
    assert places_with(world, WORD) == []
    assert "our prompt" in saved(world, "history.jsonl").read_text()


@slow
def test_a_chat_that_is_begun_during_the_snapshot_is_not_stored(world):
    cursor, codex = CursorHome(world.home), CodexHome(world.home)
    cursor.chat("ours", "one", "two")
    codex.chat("ours", "one", "two")
    history = write(world.home / ".codex/history.jsonl", "")
    world.run("ignore", CLIENT)
    add_tree, begun = Capture.add_tree, set()

    def add_tree_once_a_chat_has_begun(capture, tree, advance):
        if tree.app.name == "cursor" and "cursor" not in begun:
            cursor.chat("theirs", WORD, WORD, project=PROJECT)
        if tree.app.name == "codex" and "codex" not in begun:
            write(
                history, prompts({"session_id": codex.chat("theirs", WORD, WORD, cwd=PROJECT), "text": WORD})
            )
        begun.add(tree.app.name)
        add_tree(capture, tree, advance)

    with mock.patch.object(Capture, "add_tree", add_tree_once_a_chat_has_begun):
        assert {tool: facts["chats"] for tool, facts in world.snapshot()["tools"].items()} == {
            "cursor": 1,
            "codex": 1,
        }
    assert places_with(world, WORD, "About theirs") == []


@slow
def test_a_change_of_what_is_ignored_reaches_a_database_that_has_not_changed(world):
    cursor = CursorHome(world.home)
    cursor.chat("ours", "the same words", "two")
    cursor.chat("theirs", "the same words", WORD, project=PROJECT)
    with mock.patch("backup_tool.engine.views.live.RACY_NS", -(10**10)):
        assert world.snapshot()["tools"]["cursor"]["chats"] == 2
        world.run("ignore", CLIENT)
        without = world.snapshot()
        assert without["tools"]["cursor"]["chats"] == 1
        assert WORD.encode() not in saved(world, "globalStorage/state.vscdb").read_bytes()
        assert world.chats("--snapshot", "latest")["ours"]["damage"] is None
        assert world.snapshot()["stored_bytes"] == 0
        world.run("ignore", CLIENT, "--undo")
        assert world.snapshot()["tools"]["cursor"]["chats"] == 2
    world.restore(without["id"], "--exact")
    assert world.texts("theirs", "--snapshot", "now") == ["the same words", WORD]


@slow
@pytest.mark.parametrize("place", ["free pages", "spare copy", "corrupt file", "full-text index"])
def test_a_database_gives_nothing_away(world, place):
    cursor = CursorHome(world.home)
    database = cursor.data / "User/globalStorage/state.vscdb"
    cursor.chat("ours", "one", "two")
    cursor.chat("theirs", f"{WORD} " * 2000, "two", project=PROJECT, transcript=False)
    sql(database, "PRAGMA wal_checkpoint(TRUNCATE)")
    if place == "spare copy":
        write(database.with_name("state.vscdb.backup"), database.read_bytes())
    if place in ("free pages", "spare copy"):
        cursor.delete("theirs")
        sql(database, "DELETE FROM cursorDiskKV WHERE length(value) > 9000")
        assert WORD.encode() in database.read_bytes()
    if place == "full-text index":
        sql(database, "CREATE VIRTUAL TABLE words USING fts5(composerId UNINDEXED, body)")
        sql(database, "INSERT INTO words VALUES ('theirs', ?), ('ours', 'harmless')", WORD)
    if place == "corrupt file":
        ((root,),) = sql(database, "SELECT rootpage FROM sqlite_schema WHERE name = 'ItemTable'")
        overwrite(database, (root - 1) * 4096, b"\7" * 4096)
    world.run("ignore", CLIENT)
    world.snapshot(code=None)
    assert places_with(world, WORD) == []
    assert world.texts("ours", "--snapshot", "latest") == ["one", "two"]
    if place == "full-text index":
        assert sql(saved(world, "globalStorage/state.vscdb"), "SELECT composerId FROM words('harmless')") == [
            ("ours",)
        ]


@slow
def test_a_rebuild_keeps_the_ignored_chats(world):
    cursor = CursorHome(world.home)
    database = cursor.data / "User/globalStorage/state.vscdb"
    cursor.chat("ours", "one", "two")
    cursor.chat("theirs", WORD, "two", project=PROJECT)
    world.run("ignore", CLIENT)
    world.snapshot()
    ((root,),) = sql(database, "SELECT rootpage FROM sqlite_schema WHERE name = 'ItemTable'")
    overwrite(database, (root - 1) * 4096, b"\7" * 4096)
    world.run("doctor", "--fix", "--yes", code=None)
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]
    assert "theirs" in cursor.sidebar(PROJECT)
    assert places_with(world, WORD) == []
    world.run("ignore", CLIENT, "--undo")
    assert world.texts("theirs", "--snapshot", "now") == [WORD, "two"]


@slow
def test_undo_leaves_a_restored_chat_that_has_been_ignored_since(world):
    codex = CodexHome(world.home)
    theirs = codex.chat("theirs", "one", "two", cwd=PROJECT)
    world.snapshot()
    codex.delete(theirs)
    world.restore()
    world.run("ignore", CLIENT)
    world.undo(code=None)
    assert codex.listed() == {theirs}


def test_if_the_reader_fails_the_other_chats_are_stored_and_the_user_is_told(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "our own words", "two")
    claude.chat("theirs", WORD, "two", project=PROJECT)
    world.run("ignore", CLIENT)
    with mock.patch.object(APPS["claude-code"].reader, "chats", side_effect=KeyError("new format")):
        assert "MAY BE IN THIS SNAPSHOT" in " ".join(world.snapshot(code=3)["warnings"])
    assert places_with(world, WORD) == []
    assert "our own words" in saved(world, "ours.jsonl").read_text()


@slow
def test_only_the_ignored_chats_that_changed_are_read_again(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "one", "two")
    claude.chat("theirs", WORD, "two", project=PROJECT)
    world.run("ignore", CLIENT)
    opened = []
    with mock.patch("backup_tool.engine.views.live.RACY_NS", -(10**10)):
        world.snapshot()
        claude.chat("newer", "three", "four")
        path_open = type(world.home).open
        with mock.patch.object(
            type(world.home), "open", lambda p, *a, **k: opened.append(p.name) or path_open(p, *a, **k)
        ):
            world.snapshot()
    assert "newer.jsonl" in opened
    assert "theirs.jsonl" not in opened


def test_status_names_an_erased_chat_that_is_still_in_use(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "one", "two")
    claude.chat("erased", WORD, "two")
    record_erasure(world, [("claude-code", "erased")])
    world.snapshot()
    (gap,) = world.json("status", code=None)["gaps"]
    assert (gap["kind"], "claude-code:erased" in gap["message"]) == ("erased-in-use", True)


@slow
def test_a_chat_that_was_cut_short_comes_back_with_its_own_secret(world):
    record_erasure(world, secrets={"key": GITHUB.encode()})
    chat = CodexHome(world.home).chat("key", f"Use {GITHUB} here", "Done.", "More?", "More.")
    (rollout,) = world.home.rglob("rollout-*")
    whole = rollout.read_bytes()
    world.snapshot()
    rollout.write_bytes(whole[: whole.rindex(b"\n", 0, whole.index(b"More?")) + 1])
    assert set(world.restore()) == {chat}
    assert rollout.read_bytes() == whole
    assert places_with(world, GITHUB) == []


@slow
def test_an_erased_secret_is_masked_in_old_and_new_rows_night_after_night(world):
    record_erasure(world, secrets={"key": GITHUB.encode()})
    cursor = CursorHome(world.home)
    for night in range(3):
        cursor.chat(f"chat{night}", f"Use {GITHUB} here", "padding " * 3000)
        assert world.snapshot()["tools"]["cursor"]["chats"] == night + 1
    assert places_with(world, GITHUB) == []


@slow
def test_an_exclude_pattern_that_is_a_project_or_matches_nothing_is_named(world):
    ClaudeHome(world.home).chat("theirs", "one", "two", project=PROJECT)
    write(world.home / ".claude/image-cache/a/1.png", "picture")
    world.run("config", "set", "exclude", "*.png", "*.gif", PROJECT, "app")
    useless, by_path, by_name = world.snapshot()["warnings"]
    assert "*.gif matches no file" in useless
    assert f'chatbak ignore "{PROJECT}"' in by_path
    assert f'chatbak ignore "{PROJECT}"' in by_name


@slow
def test_a_chat_that_only_visited_the_ignored_folder_is_stored_and_restored_whole(world):
    claude = ClaudeHome(world.home)
    claude.chat("ours", "our own words", "two")
    (transcript,) = world.home.rglob("ours.jsonl")
    visit = {"type": "system", "sessionId": "ours", "cwd": PROJECT, "content": "a visit"}
    whole = write(transcript, transcript.read_text() + prompts(visit)).read_bytes()
    world.run("ignore", CLIENT)
    world.snapshot()
    assert places_with(world, "a visit")
    claude.delete("ours")
    assert world.restore() == {"ours": "restore"}
    assert transcript.read_bytes() == whole


def test_the_frozen_setting_names_projects_of_any_system(world):
    write(world.config, (REPOSITORY / "fixtures/config-1-ignore.toml").read_bytes())
    claude = ClaudeHome(world.home)
    places = (PROJECT, "c:\\work\\client\\app", "vscode-remote://ssh-remote+box/srv/client", "/work/clients")
    for number, place in enumerate(places):
        claude.chat(f"chat{number}", "one", "two", project=place)
    assert set(world.chats()) == {"chat3"}


@slow
def test_rows_under_the_id_of_a_reverted_chats_new_file_stay_out(world):
    codex, new_file = CodexHome(world.home), "01a2acbc-a1df-70e0-8c93-5fd400c5f5b7"
    codex.chat("ours", "one", "two")
    theirs = codex.chat("theirs", WORD, "two", cwd=PROJECT)
    (rollout,) = world.home.rglob(f"rollout-*{theirs}.jsonl")
    rollout.rename(rollout.with_stem(f"{rollout.stem}_{new_file}"))
    history = world.home / ".codex/thread_history_1.sqlite"
    sql(history, "UPDATE thread_items SET thread_id = ? WHERE thread_id = ?", new_file, theirs)
    assert WORD.encode() in history.read_bytes()
    world.run("ignore", CLIENT)
    world.snapshot()
    assert places_with(world, WORD) == []


@slow
def test_an_agent_of_cursors_sdk_that_has_no_state_yet(world, cursor):
    cursor.chat("ours")
    for project, word in ((f"{PROJECT}/src", WORD), ("/p/blog", "a public matter")):
        index = cursor.transcript("agent-1", project).parents[2] / "sdk-agent-store/0f/index.db"
        index.parent.mkdir(parents=True)
        sql(index, "CREATE TABLE agents (agent_id TEXT PRIMARY KEY, workspace_ref, name)")
        sql(index, "CREATE TABLE run_events (run_id, seq, payload_json)")
        sql(index, "INSERT INTO agents VALUES ('agent-1', ?, 'New Agent')", project)
        sql(index, "INSERT INTO run_events VALUES ('run-1', 1, ?)", json.dumps({"text": word}))
    world.run("config", "set", "ignore", PROJECT)
    world.snapshot()
    assert (places_with(world, WORD), bool(places_with(world, "a public matter"))) == ([], True)


@slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_chat_that_has_lost_its_project_with_its_listing_is_still_ignored(world, by_hand):
    cursor = CursorHome(world.home)
    cursor.chat("ours", "one", "two")
    cursor.chat("theirs", "one", "two", project=PROJECT, transcript=False)
    world.snapshot()
    cursor.unlist("theirs")
    world.snapshot()
    world.run(*(("config", "set", "ignore") if by_hand else ("ignore",)), CLIENT)
    cursor.put("bubbleId:theirs:later", {"type": 1, "text": WORD})
    if by_hand:
        world.snapshot()
    assert world.json("lost")["chats"] == []
    world.snapshot()
    assert places_with(world, WORD) == []


@slow
def test_the_prompts_of_a_chat_that_is_deleted_right_after_ignore_stay_out(world):
    codex = CodexHome(world.home)
    codex.chat("ours", "one", "two")
    theirs = codex.chat("theirs", WORD, "two", cwd=PROJECT)
    write(world.home / ".codex/history.jsonl", prompts({"session_id": theirs, "text": WORD}))
    world.run("ignore", CLIENT)
    codex.delete(theirs)
    world.snapshot()
    assert places_with(world, WORD) == []
