"""Each kind of finding that is not about a workspace or a damaged file."""

import json
import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.live import LiveTree
from tests.support.antigravity import AntigravityHome
from tests.support.claude_code import ClaudeHome, append
from tests.support.cline import ClassicHome
from tests.support.cursor import CursorHome, line
from tests.support.doctor import cure, findings
from tests.support.kiro import CliHome, CurrentHome, OldHome
from tests.support.windsurf import CascadeHome
from tests.support.world import mostly_slow, overwrite, sql, tree, write
from tests.support.zed import ZedHome

slow = pytest.mark.slow


def holds(actual, expected):
    def check():
        assert actual() == expected

    return check


def test_a_healthy_home_is_quiet_and_no_repository_is_made(world, cursor, claude, codex):
    cursor.chat("parent")
    cursor.chat("child", listed=False, subagentInfo={"parentComposerId": "parent"})
    cursor.put("composerData:draft", {"composerId": "draft"})
    cursor.cli_chat("cli", "one", "two")
    write(cursor.transcript("cli"), line("user", "one"))
    shutil.copy(cursor.database, f"{cursor.database}.backup")
    claude.subagent(claude.chat("c"), "agent-1")
    append(
        claude.root / "history.jsonl",
        {"sessionId": "c", "display": "hi"},
        {"sessionId": "x", "display": "/exit"},
    )
    codex.chat("x")
    files = tree(world.home)
    assert "Nothing to report" in world.run("doctor").out
    assert "nothing to fix" in world.run("doctor", "--fix", "--yes").out
    assert tree(world.home) == files
    assert not world.repo.exists()


@pytest.mark.parametrize("era", [pytest.param("B", marks=slow), pytest.param("C", marks=slow), "D"])
def test_unlisted_in_cursor(world, era):
    cursor = CursorHome(world.home, era)
    cursor.chat("stays"), cursor.unlist(cursor.chat("hidden"))
    said = world.run("doctor", code=4).out
    assert "About hidden" in said
    assert "chatbak doctor --fix --kind unlisted --tool cursor" in said
    report = cure(world, {"unlisted": {"hidden"}}, holds(lambda: set(cursor.sidebar()), {"stays", "hidden"}))
    assert [snapshot["id"] for snapshot in world.json("snapshots")["snapshots"]] == [report["snapshot"]]


@slow
def test_unlisted_in_codex(world, codex):
    stays, hidden = codex.chat("stays"), codex.chat("hidden")
    sql(codex.state, "DELETE FROM threads WHERE id = ?", hidden)
    cure(world, {"unlisted": {hidden}}, holds(codex.listed, {stays, hidden}))


@slow
def test_unlisted_in_cline_prefers_its_backups_and_says_what_was_skipped(world):
    cline = ClassicHome(world.home)
    stays, backed_up, recomputed, broken = (cline.chat(name) for name in "abcd")
    kept = cline.entries()[backed_up] | {"isFavorited": True}
    write(cline.index.with_name("taskHistory.backup.1.json"), [kept])
    cline.unlist(backed_up, recomputed, broken)
    cline.sent(broken).unlink()
    said = world.run("doctor", "--fix", "--yes", code=3).out
    assert "1 recovered from Cline's own backups; 1 recovered with tokens, cost and size recomputed" in said
    assert "1 skipped, as api_conversation_history.json is missing" in said
    entries = cline.entries()
    assert (entries.keys(), entries[backed_up]) == ({stays, backed_up, recomputed}, kept)
    size = sum(path.stat().st_size for path in cline.sent(recomputed).parent.iterdir())
    assert [entries[recomputed][name] for name in ("tokensIn", "totalCost", "size")] == [100, 0.5, size]
    world.undo()
    shutil.rmtree(cline.sent(broken).parent)
    cure(world, {"unlisted": {backed_up, recomputed}})


@slow
@pytest.mark.parametrize(
    "how", ["kiro-old", "kiro", "zed", "zed-stale", "first-ide", "ide", "desktop", "cli"]
)
def test_unlisted_in_the_other_apps(world, how):
    makers = {"kiro-old": OldHome, "kiro": CurrentHome, "zed": ZedHome, "zed-stale": ZedHome}
    app = makers[how](world.home) if how in makers else AntigravityHome(world.home, how)
    stays, hidden = app.chat("stays", "one", "two"), app.chat("hidden", "three", "four")
    if how == "kiro-old":
        write(app.index, [app.entries()[stays]])
    elif how == "kiro":
        app.log("remove", hidden)
    elif how == "zed-stale":
        app.edit_entry(hidden, "folder_paths", "/work/extra\n/work/my shöp")
    else:
        app.unlist(hidden)
    cure(world, {"unlisted": {hidden}}, holds(app.listed, {stays, hidden}))


def test_only_the_chosen_fixes_are_made(world, cursor, codex):
    cursor.chat("stays"), cursor.unlist(cursor.chat("one")), cursor.unlist(cursor.chat("two"))
    third = codex.chat("third")
    sql(codex.state, "DELETE FROM threads")
    assert "Add --yes" in world.run("doctor", "--fix", code=2).err
    assert world.json("doctor", "--fix", "--yes", "--kind", "corrupt")["actions"] == []
    world.run("doctor", "--fix", "--yes", "--chat", "one")
    assert findings(world) == {"unlisted": {"two", third}}
    world.run("doctor", "--fix", "--yes", "--tool", "codex")
    assert findings(world) == {"unlisted": {"two"}}
    assert "The kinds are" in world.run("doctor", "--kind", "nope", code=2).err


@slow
def test_a_fix_is_refused_while_the_app_is_open(world, cursor, start_cursor):
    cursor.unlist(cursor.chat("hidden"))
    start_cursor()
    files = tree(world.home)
    world.run("doctor", "--fix", "--yes", code=12)
    assert tree(world.home) == files


@pytest.mark.parametrize("suffix", [pytest.param("backup", marks=slow), "corrupted.1780000000000"])
def test_set_aside_chats_are_merged_and_newer_ones_kept(world, cursor, suffix):
    cursor.chat("longer there"), cursor.chat("longer here")
    early = cursor.database.read_bytes()
    cursor.say("longer there", "more", "yet more"), cursor.chat("only there")
    cursor.database.rename(f"{cursor.database}.{suffix}")
    cursor.database.write_bytes(early)
    cursor.say("longer here", "newer", "work"), cursor.chat("only here")

    def check():
        assert len(cursor.sidebar()) == 4
        assert world.texts("longer there", "--snapshot", "now")[2:] == ["more", "yet more"]
        assert world.texts("longer here", "--snapshot", "now")[2:] == ["newer", "work"]

    cure(world, {"set-aside": {"only there", "longer there"}}, check)


@slow
def test_a_set_aside_database_that_is_corrupt_is_salvaged(world, cursor):
    cursor.chat("old", "x" * 9000, "y" * 9000)
    spare = cursor.database.rename(f"{cursor.database}.corrupted.1")
    overwrite(spare, 0, bytes(4096))
    cursor.chat("new")
    cure(world, {"set-aside": {"old"}}, holds(lambda: set(cursor.sidebar()), {"old", "new"}))


def test_a_transcript_alone_can_be_read_but_not_continued(world, cursor):
    cursor.chat("stays")
    write(cursor.transcript("bare"), line("user", "all that is left"))
    (finding,) = world.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["fixable"]) == ("transcript-only", False)
    assert "read and exported, but not continued" in finding["fix"]
    assert "all that is left" in world.run(*finding["command"]).out
    world.run("export", "bare", "--to", world.folder / "bare.md")
    assert "all that is left" in (world.folder / "bare.md").read_text("utf-8")


@slow
def test_a_transcript_whose_rows_a_snapshot_holds_is_restored(world, cursor):
    cursor.chat("stays"), cursor.chat("gone")
    world.snapshot()
    cursor.unlist("gone"), cursor.remove("*:gone*")
    cure(world, {"transcript-only": {"gone"}}, holds(lambda: set(cursor.sidebar()), {"stays", "gone"}))


def test_expiring_chats_are_saved(world, claude):
    claude.chat("old")
    claude.age(22)
    assert findings(world) == {}
    claude.age(24)
    claude.chat("fresh")
    assert findings(world) == {"expiring": {"old"}}
    advice = world.json("doctor", code=4)["findings"][0]["fix"]
    assert "cleanupPeriodDays" in advice
    assert " 0" not in advice
    files = tree(world.home)
    world.run("doctor", "--fix", "--dry-run")
    assert not world.repo.exists()
    assert "cleanupPeriodDays" in world.run("doctor", "--fix", "--yes").out
    assert findings(world) == {}
    assert world.undo()["actions"] == []
    assert tree(world.home) == files
    claude.say("old", "since the snapshot")
    claude.age(24)
    assert findings(world) == {"expiring": {"old"}}
    write(claude.root / "settings.json", {"cleanupPeriodDays": 3650})
    assert findings(world) == {}


@pytest.mark.parametrize("spelling", [b"", b"\xef\xbb\xbf"])
def test_already_lost_chats_show_their_prompts(world, claude, spelling):
    claude.chat("stays")
    prompts = [
        {"sessionId": "gone", "display": text, "project": "/p/api"} for text in ("first", "/a/b fails")
    ]
    lines = b"\r\n\r\nnot json\n".join(json.dumps(prompt).encode() for prompt in prompts)
    write(claude.root / "history.jsonl", spelling + lines)
    assert findings(world) == {"already-lost": {"gone"}}
    assert world.texts("gone") == ["first", "/a/b fails"]
    assert "chatbak restore" not in world.run("show", "gone").out


@slow
def test_already_lost_in_each_list(world, cursor, codex):
    cursor.chat("stays"), cursor.chat("gone", transcript=False), cursor.remove("*:gone*")
    thread = codex.chat("gone")
    codex.paths[thread].unlink()
    append(codex.root / "history.jsonl", {"session_id": thread, "ts": 1_780_000_000, "text": "typed"})
    cline, kiro = ClassicHome(world.home), OldHome(world.home)
    task, session = cline.chat("task"), kiro.chat("session", "one", "two")
    shutil.rmtree(cline.transcript(task).parent), kiro.transcript(session).unlink()
    zed = ZedHome(world.home)
    sql(zed.threads, "DELETE FROM threads WHERE id = ?", zed.chat("zed", "one", "two"))
    append(world.home / ".gemini/antigravity-cli/history.jsonl", {"conversationId": "agy", "display": "hi"})
    assert findings(world) == {"already-lost": {"gone", thread, task, session, "zed", "agy"}}
    assert (world.texts(thread), world.texts(task)) == (["typed"], ["About task"])


@slow
def test_an_already_lost_chat_that_a_snapshot_holds_is_restored(world, claude):
    claude.chat("stays"), claude.chat("gone")
    append(claude.root / "history.jsonl", {"sessionId": "gone", "display": "question gone"})
    world.snapshot()
    claude.delete("gone")
    cure(world, {"already-lost": {"gone"}}, holds(claude.listed, {"stays", "gone"}))
    world.run("dismiss", "gone")
    assert findings(world) == {}


@pytest.mark.parametrize("new", mostly_slow(["work/deep/Café shop", "code/Café shop-api"]))
def test_a_moved_project_is_found(world, claude, project, new):
    claude.chat("c", project=str(project))
    (world.home / "code/unrelated").mkdir()
    (world.home / new).parent.mkdir(parents=True, exist_ok=True)
    project.rename(world.home / new)
    command = world.json("doctor", code=4)["findings"][0]["command"]
    assert command == ["relink", str(project), str(world.home / new)]
    cure(world, {"project-moved": {"c"}}, command=command)


def test_no_fix_is_promised_for_a_list_that_only_the_app_can_write(world, claude, project):
    claude.chat("c", project=str(project), entrypoint="claude-desktop")
    said = world.run("doctor", code=4).out
    assert "claude --resume" in said
    assert "--fix can fix 0" in said


def test_a_cursor_chat_without_its_blobs_is_damaged_and_can_be_read(world, cursor):
    cursor.chat("c", "one", "two")
    cursor.remove("agentKv:*")
    (finding,) = world.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["fixable"], finding["command"]) == (
        "damaged",
        False,
        ["show", "cursor:c"],
    )
    assert "4 of the blobs needed to continue it are missing" in world.run("doctor", code=4).out
    assert world.texts("c") == ["one", "two"]


@slow
def test_a_damaged_chat_that_a_snapshot_holds_is_restored(world, cursor):
    cursor.chat("c")
    blobs = cursor.keys("agentKv:*")
    world.snapshot()
    cursor.remove("agentKv:*")
    cure(world, {"damaged": {"c"}}, holds(lambda: cursor.keys("agentKv:*"), blobs))


@slow
def test_heads_that_cursor_drops_are_unlisted(world, cursor):
    flaws = {"nameless": {"name": None}, "null": {"subtitle": None}, "draft": {"isDraft": True}}
    for chat, flaw in (flaws | {"sound": {"newField": None}, "ephemeral": {"isEphemeral": True}}).items():
        cursor.chat(chat)
        head = json.dumps(cursor.sidebar()[chat] | flaw)
        cursor.sql("UPDATE composerHeaders SET value = ? WHERE composerId = ?", head, chat)

    def shown():
        return {chat for chat, head in cursor.sidebar().items() if not head.get("isDraft")} & flaws.keys()

    cure(world, {"unlisted": set(flaws)}, holds(shown, set(flaws)))


@slow
def test_what_is_left_of_a_chat_without_its_content_is_shown(world, cursor):
    cursor.chat("rootless", "one", "two", transcript=False), cursor.remove("composerData:rootless")
    current, cli, cascade = CurrentHome(world.home), CliHome(world.home), CascadeHome(world.home)
    gone, emptied = current.chat("gone", "one", "two"), cli.chat("emptied", "one", "two")
    current.transcript(gone).unlink(), write(cli.transcript(emptied), "")
    write(current.folder("sess_unused") / "session.json", {"id": "sess_unused", "title": "New Session"})
    cascade.chat("stays"), cascade.delete(cascade.chat("dropped"))
    found = findings(world, "--kind=already-lost")
    assert found == {"already-lost": {"rootless", gone, emptied, "dropped"}}
    assert world.texts("rootless") == ["one", "two"]


def test_a_reader_that_fails_does_not_pass_for_health(world, claude, monkeypatch):
    claude.chat("c")
    world.snapshot()
    claude.chat("d")
    monkeypatch.setattr(APPS["claude-code"].reader, "chats", None)
    assert findings(world) == {"unread": set()}
    assert "in order" not in world.run("status").out
    assert "Nothing was changed" in world.run("doctor", "--fix", "--yes").out


def test_a_store_that_cannot_be_read_does_not_pass_for_health(world, claude, monkeypatch):
    def refuse(*_):
        raise PermissionError

    claude.chat("c")
    monkeypatch.setattr(LiveTree, "_open", refuse)
    (finding,) = world.json("doctor", code=4)["findings"]
    assert finding["kind"] == "unread"
    assert str(claude.paths["c"]) in finding["problem"]


@pytest.mark.slow
def test_an_unplugged_drive_does_not_pass_for_health(world):
    (drive := world.folder / "drive").mkdir()
    ClaudeHome(drive).chat("away")
    world.run("config", "set", "homes", drive)
    world.snapshot()
    drive.rename(world.folder / "unplugged")
    (finding,) = world.json("doctor", code=4)["findings"]
    assert (finding["kind"], finding["tool"]) == ("unread", "claude-code")
    assert "Is its drive connected?" in world.run("lost").err
    assert [gap["kind"] for gap in world.json("status")["gaps"]] == ["not-checked"]
