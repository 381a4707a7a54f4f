"""Which chats a sync brings, which it leaves, and what it says of them."""

import json
import shutil
from contextlib import ExitStack
from unittest import mock

import pytest

from backup_tool.apps.claude_code.relink import folder_name
from backup_tool.cli.console import Console
from backup_tool.engine.sync import merge
from backup_tool.errors import Interrupted
from backup_tool.system.processes import Process
from tests.contract.test_diverged import CURRENT, SAVED
from tests.contract.test_diverged import HOMES as DIVERGING
from tests.support.chat_logs import records_in
from tests.support.claude_code import append
from tests.support.cline_forks import KiloHome
from tests.support.layouts import LAYOUTS
from tests.support.world import overwrite, tree, write
from tests.support.zed import ZedHome, text_thread

pytestmark = pytest.mark.slow
START = ["one", "two", "three", "four"]


def mostly_soak(names):
    return [
        pytest.param(name, marks=pytest.mark.soak if number > 1 else ()) for number, name in enumerate(names)
    ]


def go_on(computer, chat, *texts, **options):
    computer.claude.say(chat, *texts, **options)
    computer.sync()


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each.values[0][0] != "files"])
def test_every_apps_chats_arrive_once_and_can_be_undone(laptop, desktop, layout):
    laptop.any_layout = True
    chat = layout[1](laptop.home).chat("theirs", "one", "two")
    laptop.sync()
    assert desktop.merged() == {chat: "restore"}
    assert [entry.chat.id for entry in desktop.api().chats("now")] == [chat]
    assert not desktop.api().undo().partial
    assert desktop.api().chats("now") == []
    assert desktop.merged() == {chat: "restore"}
    assert desktop.merged() == laptop.merged() == {}


def test_a_chat_that_went_on_on_both_sides_becomes_two_and_stays_two(laptop, desktop, chat):
    go_on(laptop, chat, "left", "l")
    desktop.claude.say(chat, "right", "r")
    assert desktop.merged() == laptop.merged() == {chat: "copy"}
    (copy,) = desktop.claude.chats().keys() - {chat}
    go_on(laptop, chat, "more left", "ml")
    assert desktop.merged() == {copy: "restore"}
    go_on(desktop, copy, "last", "word")
    assert laptop.merged() == {chat: "restore"}
    left, right = [*START, "left", "l", "more left", "ml", "last", "word"], [*START, "right", "r"]
    assert desktop.claude.chats() == {chat: right, copy: left}
    assert sorted(laptop.claude.chats().values()) == [left, right]
    titles = {entry.chat.id: entry.chat.title for entry in laptop.api().chats()}
    assert titles[chat] == f"About {chat}"
    assert laptop.api().lost() == desktop.api().lost() == []


def test_a_copy_that_is_brought_forward_keeps_its_plan(laptop, desktop, chat):
    def plans():
        (path,) = desktop.claude.files.root.glob(f"projects/*/{copy}.jsonl")
        return {record["slug"] for record in records_in(path) if "slug" in record}

    laptop.claude.files.record(chat, "user", "left", toolUseResult={"slug": "a-blog-post"})
    laptop.claude.files.record(chat, "assistant", [{"type": "text", "text": "l"}], slug="bold-plan")
    laptop.sync()
    desktop.claude.say(chat, "right", "r")
    assert desktop.merged() == {chat: "copy"}
    (copy,) = desktop.claude.chats().keys() - {chat}
    (own,) = plans()
    go_on(laptop, chat, "more left", "ml")
    assert desktop.merged() == {copy: "restore"}
    assert plans() == {own}


@pytest.mark.parametrize("name", mostly_soak(DIVERGING))
def test_each_editors_copy_is_made_once_and_brought_forward(laptop, desktop, name):
    def texts():
        with ExitStack() as stack:
            chats = (stack.enter_context(api.show(entry.chat.id, "now")) for entry in api.chats("now"))
            return sorted([message.text for message in chat if message.role != "system"] for chat in chats)

    make, go_another_way = DIVERGING[name]
    laptop.any_layout, api = True, desktop.api()
    chat = make(laptop.home).chat("c", *SAVED)
    home = make(desktop.home)
    go_another_way(home, home.chat("c", *SAVED))
    laptop.sync()
    assert desktop.merged() == {chat: "copy"}
    laptop.wipe()
    assert make(laptop.home).chat("c", *SAVED, "go on", "Gladly.") == chat
    laptop.sync()
    (outcome,) = desktop.sync().plan.chats
    assert (outcome.action, texts()) == ("restore", [CURRENT, [*SAVED, "go on", "Gladly."]])
    assert desktop.merged() == {}


def test_a_text_thread_of_zed_is_brought_forward_in_its_own_file(laptop, desktop):
    def threads(computer):
        files = (json.loads(path.read_bytes()) for path in sorted(computer.home.rglob("*.zed.json")))
        return sorted((each["id"] == "c", each["text"].split()) for each in files)

    for computer, texts in ((laptop, START), (desktop, ["one", "two", "else", "so"])):
        text_thread(ZedHome(computer.home, computer.system).data, "Plans", *texts, thread_id="c")
    laptop.sync()
    assert desktop.merged() == {"c": "copy"}
    (copy,) = (path for path in desktop.home.rglob("*.zed.json") if path.name != "Plans - 1.zed.json")
    copy_id = json.loads(copy.read_bytes())["id"]
    text_thread(copy.parents[1], "Copy", *START, "five", "six", thread_id=copy_id).replace(copy)
    desktop.sync()
    laptop.sync()
    assert threads(laptop) == [(False, ["one", "two", "else", "so"]), (True, [*START, "five", "six"])]


def test_an_app_without_copies_keeps_both_sides_whole(laptop, desktop, monkeypatch):
    monkeypatch.setattr("backup_tool.apps.gemini.sessions.GeminiSession.restore_as", lambda *_: False)
    chat = laptop.gemini.start("one", "two")
    laptop.sync()
    desktop.sync()
    laptop.gemini.say(chat, "left", "l")
    desktop.gemini.say(chat, "right", "r")
    laptop.sync()
    files, plan = tree(desktop.home), desktop.sync().plan
    (outcome,) = plan.chats
    assert (outcome.action, plan.partial, tree(desktop.home)) == ("conflict", True, files)
    assert f"chatbak show {chat} --snapshot {outcome.snapshot.short_id}" in outcome.detail
    with desktop.api().show(chat, outcome.snapshot.short_id) as transcript:
        assert "left" in [message.text for message in transcript]


def test_a_forked_codex_chat_goes_on_without_breaking_its_fork_or_multiplying(laptop, desktop):
    def shown(computer):
        api, chats = computer.api(), []
        for entry in api.chats("now"):
            assert not entry.chat.damage
            with api.show(entry.chat.id, "now") as transcript:
                chats.append([message.text for message in transcript])
        return sorted(chats)

    parent = laptop.codex.start("one", "two")
    fork = laptop.codex.start("forked", "f", fork_of=parent)
    laptop.sync()
    desktop.sync()
    for turn in "ab":
        for chat in (parent, fork):
            desktop.codex.say(chat, f"{turn} to {chat}", f"{turn} from {chat}")
        desktop.sync()
        assert not laptop.sync().plan.partial
        assert [chat for chat in shown(laptop) if chat != ["one", "two"]] == shown(desktop)
    assert laptop.merged() == desktop.merged() == {}


def test_a_copy_with_text_that_no_reader_knows_is_not_written_over(laptop, desktop, chat):
    go_on(laptop, chat, "left", "l")
    go_on(desktop, chat, "right", "r")
    (copy,) = desktop.claude.chats().keys() - {chat}
    path = desktop.claude._path(copy)
    append(path, {"type": "of-next-month", "text": "words in a record of a new kind"})
    data = path.read_bytes()
    go_on(laptop, chat, "more", "m")
    assert (desktop.merged(), path.read_bytes()) == ({chat: "copy"}, data)


def test_an_editor_and_its_extension_both_get_their_chats_into_one_database(laptop, desktop):
    chat, task = laptop.cursor.start("one", "two"), KiloHome(laptop.home, "macos", "Cursor").chat("theirs")
    own = desktop.cursor.start("three", "four")
    laptop.sync()
    assert desktop.merged() == {chat: "restore", task: "restore"}
    assert KiloHome(desktop.home, "linux", "Cursor").listed() == {task}
    assert desktop.cursor.chats().keys() == {chat, own}


def test_a_copy_that_restore_made_is_not_doubled(laptop, desktop, chat):
    path = laptop.claude.files.paths[chat]
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-2]))
    laptop.claude.say(chat, "instead", "i")
    assert [outcome.action for outcome in laptop.api().restore().chats] == ["copy"]
    laptop.sync()
    desktop.sync()
    assert sorted(desktop.claude.chats().values()) == sorted(laptop.claude.chats().values())


@pytest.mark.parametrize("was_saved", [False, True])
def test_a_deletion_outlasts_a_prune_and_the_cache(laptop, desktop, chat, was_saved):
    desktop.claude.start("another", "chat")
    if was_saved:
        desktop.sync()
    desktop.claude.delete(chat)
    for _ in range(2):
        desktop.api().snapshot()
    assert desktop.api().prune(keep={"last": 1}).removed
    shutil.rmtree(desktop.folder / "cache")
    assert desktop.merged() == {}
    laptop.sync()
    assert chat in laptop.claude.chats()

    go_on(laptop, chat, "five", "six")
    plan = desktop.sync().plan
    assert (plan.chats, plan.partial, chat in desktop.claude.chats()) == ([], False, False)
    host = laptop.api().host_id[:8]
    assert f"`chatbak restore --from {host} --chat {chat}`" in plan.notes[0]
    desktop.api().restore(host=host, chats=[chat])
    assert desktop.claude.chats()[chat] == [*START, "five", "six"]


def test_a_chat_that_was_deleted_before_it_came_stays_away(laptop, desktop):
    gone, stays = laptop.claude.start("gone", "g"), laptop.claude.start("stays", "s")
    laptop.sync()
    laptop.claude.delete(gone)
    laptop.sync()
    assert desktop.merged() == {stays: "restore"}


def test_a_rewind_is_neither_undone_nor_passed_on(laptop, desktop, chat):
    desktop.claude.say(chat, "instead", "i", after=2)
    assert desktop.merged() == {}
    assert laptop.merged() == {chat: "copy"}
    assert laptop.claude.chats()[chat] == START
    go_on(laptop, chat, "five", "six")
    assert desktop.merged() == {chat: "copy"}
    assert desktop.claude.chats()[chat] == ["one", "two", "instead", "i"]
    assert sorted(desktop.claude.chats().values()) == sorted(laptop.claude.chats().values())


@pytest.mark.parametrize("app", ["claude", "cursor"])
def test_a_rewind_outlasts_a_prune_and_the_cache(laptop, desktop, app):
    chat = laptop.apps[app].start(*START)
    laptop.sync()
    desktop.sync()
    desktop.sync()
    desktop.apps[app].say(chat, "instead", "i", after=2)
    for _ in range(2):
        desktop.api().snapshot()
    assert desktop.api().prune(keep={"last": 1}).removed
    shutil.rmtree(desktop.folder / "cache")
    assert desktop.merged() == {}
    assert desktop.apps[app].chats() == {chat: ["one", "two", "instead", "i"]}


@pytest.mark.parametrize(
    ("app", "paths"),
    [
        ("claude", [".claude/history.jsonl", ".claude/projects/{folder}/memory/MEMORY.md"]),
        ("gemini", [".gemini/tmp/shop/logs.json"]),
    ],
)
def test_a_chat_brings_no_memory_notes_and_no_prompts_of_others(laptop, desktop, app, paths):
    chat = laptop.apps[app].start("one", "two")
    for path in paths:
        write(laptop.home / path.format(folder=folder_name(str(laptop.project))), '["deleted here"]\n')
    laptop.sync()
    assert desktop.merged() == {chat: "restore"}
    assert [path for path, data in tree(desktop.home).items() if b"deleted here" in data] == []


def test_messages_that_were_cut_off_here_do_not_return_with_later_ones(laptop, desktop):
    chat = laptop.cursor.start(*START)
    laptop.sync()
    desktop.sync()
    desktop.cursor.say(chat, after=2)
    laptop.cursor.say(chat, "five", "six")
    laptop.sync()
    assert desktop.merged() == {}
    assert desktop.cursor.chats() == {chat: ["one", "two"]}


def test_a_reply_that_was_still_being_written_is_completed(laptop, desktop):
    chat = laptop.claude.start("one", "The answer")
    laptop.sync()
    desktop.sync()
    path = laptop.claude.files.paths[chat]
    path.write_bytes(path.read_bytes().replace(b"The answer", b"The answer is 42"))
    laptop.sync()
    desktop.sync()
    assert desktop.claude.chats() == {chat: ["one", "The answer is 42"]}
    assert [entry.chat.project for entry in desktop.api().chats()] == [str(desktop.project)]


def test_a_slow_clock_leaves_no_cursor_chat_in_two_workspaces(laptop, desktop):
    chat = laptop.cursor.start("one", "two")
    laptop.sync()
    desktop.sync()
    files = desktop.cursor._open(chat)
    files.clock -= 10**9
    files.say(chat, "three", "four")
    desktop.sync()
    assert laptop.merged() == {chat: "restore"}
    assert laptop.cursor.project_of(chat) == str(laptop.project)


@pytest.mark.slow
def test_nor_does_a_later_version_that_has_lost_its_list_entry(laptop, desktop):
    chat = laptop.cursor.start("one", "two")
    laptop.sync()
    desktop.sync()
    laptop.cursor.say(chat, "three", "four")
    laptop.cursor.files.unlist(chat)
    laptop.sync()
    desktop.sync()
    assert desktop.cursor.chats() == {chat: ["one", "two", "three", "four"]}
    assert desktop.cursor.project_of(chat) == str(desktop.project)


@pytest.mark.parametrize("how", ["dismiss", "forget", "erase"])
def test_an_unwanted_chat_is_not_merged(laptop, desktop, chat, how):
    desktop.claude.start("another", "chat")
    desktop.sync()
    desktop.claude.delete(chat)
    assert getattr(desktop.api(), how)([chat]).applied
    desktop.api().snapshot()
    desktop.api().prune(keep={"last": 1})
    laptop.claude.say(chat, "five", "six")
    laptop.claude.files.subagent(chat, "agent-late")
    laptop.api().snapshot()
    laptop.api().push()
    plan = desktop.sync().plan
    assert (plan.chats, plan.notes, chat in desktop.claude.chats()) == ([], [], False)


def test_forget_names_the_other_computers_snapshots_that_keep_the_chat(laptop, desktop, chat):
    desktop.claude.start("another", "chat")
    desktop.sync()
    desktop.claude.delete(chat)
    with mock.patch.object(Console, "chatbak", return_value=desktop.api()):
        lines = desktop.run("forget", chat, "--yes").out.splitlines()
    notes = sorted(line.partition("(")[2] for line in lines[-2:])
    assert notes == ["", "of the macos box, so run `forget` there too)"]


def test_a_project_that_is_ignored_here_gets_no_chats(laptop, desktop):
    laptop.claude.start("private", "p", project=laptop.home / "client/api")
    wanted = laptop.claude.start("one", "two")
    laptop.sync()
    desktop.api().ignore(desktop.home / "client")
    assert desktop.merged() == {wanted: "restore"}
    assert desktop.api().status().sync.lacking == {}


@pytest.mark.parametrize("app", ["claude", "pi"])
def test_nor_does_one_that_has_been_ignored_there_since(laptop, desktop, app):
    laptop.apps[app].start("private", "p")
    other = laptop.cursor.files.chat("public", "one", "two", project="/elsewhere")
    laptop.sync()
    laptop.api().ignore(laptop.project)
    laptop.sync()
    assert desktop.merged() == {other: "restore"}


def test_the_chats_of_an_open_app_wait_and_status_counts_them(laptop, desktop):
    waits, comes = laptop.cursor.start("one", "two"), laptop.claude.start("three", "four")
    desktop.cursor.start("five", "six")
    laptop.sync()
    desktop.processes = [Process(4242, "cursor", "/usr/share/cursor/cursor")]
    assert desktop.merged() == {waits: "unavailable", comes: "restore"}
    standing = desktop.api().status().sync
    assert (standing.waiting, standing.lacking) == (1, {"the macos box": 1})
    assert desktop.merged() == {waits: "unavailable"}
    desktop.processes = []
    assert desktop.merged() == {waits: "restore"}
    standing = desktop.api().status().sync
    assert (standing.waiting, standing.lacking) == (0, {})


def test_an_app_that_could_take_a_chat_but_not_its_relink_waits_too(laptop, desktop):
    chat = laptop.claude.start("one", "two")
    laptop.sync()
    desktop.processes = [Process(4242, "claude", "/usr/bin/claude")]
    assert (desktop.merged(), tree(desktop.home)) == ({chat: "unavailable"}, {})


def test_a_dry_run_goes_by_the_disk_and_not_by_the_last_snapshot(laptop, desktop, chat):
    go_on(laptop, chat, "five", "six")
    files = tree(desktop.home)
    assert (desktop.merged(dry_run=True), tree(desktop.home)) == ({chat: "restore"}, files)


def test_status_tells_of_chats_that_a_push_or_a_pull_has_seen(laptop, desktop, chat):
    go_on(laptop, chat, "five", "six")
    desktop.api().push()
    assert desktop.api().status().sync.unfetched == 1
    desktop.api().pull()
    standing = desktop.api().status().sync
    assert (standing.unfetched, standing.lacking, standing.waiting) == (0, {"the macos box": 1}, 0)


def test_a_corrupt_database_holds_up_only_its_own_app(laptop, desktop):
    held_up, comes = laptop.cursor.start("one", "two"), laptop.claude.start("three", "four")
    desktop.cursor.start("five", "six")
    desktop.api().snapshot()
    laptop.sync()
    overwrite(desktop.cursor.files.database, 100, b"\xff" * 8000)
    broken = desktop.cursor.files.database.read_bytes()
    assert desktop.merged() == {held_up: "unavailable", comes: "restore"}
    assert desktop.cursor.files.database.read_bytes() == broken


@pytest.mark.parametrize("app", ["claude", "codex", "cursor"])
def test_a_sync_that_stopped_before_relinking_is_finished_by_the_next(laptop, desktop, monkeypatch, app):
    def stop(*_):
        raise Interrupted("Stopped.")

    chat = laptop.apps[app].start("one", "two")
    laptop.sync()
    with monkeypatch.context() as patch:
        patch.setattr(merge, "take_relink", stop)
        with pytest.raises(Interrupted):
            desktop.sync()
    assert not desktop.sync().plan.partial
    assert desktop.apps[app].project_of(chat) == str(desktop.project)
    assert desktop.merged() == {}


def test_undo_takes_back_all_of_a_merge_and_the_next_sync_offers_it_again(laptop, desktop, chat):
    new = laptop.cursor.start("new", "n")
    go_on(laptop, chat, "five", "six")
    desktop.cursor.start("own", "o")
    state = desktop.state()
    assert desktop.merged() == {chat: "restore", new: "restore"}
    desktop.api().undo()
    assert (desktop.state(), desktop.api().lost()) == (state, [])
    for journal in desktop.repo.glob("undo/*"):  # as when they have expired
        journal.unlink()
    assert desktop.merged() == {chat: "restore", new: "restore"}


@pytest.mark.parametrize("app", ["claude", "codex", "gemini"])
def test_restoring_from_another_user_name_leaves_no_damaged_file(laptop, desktop, app):
    chat = laptop.apps[app].start("one", "two")
    laptop.sync()
    desktop.sync()
    desktop.apps[app].say(chat, "three", "four")
    desktop.sync()
    laptop.api().pull()
    plan = laptop.api().restore(host="the linux box")
    assert laptop.apps[app].chats() == {chat: START}
    assert laptop.apps[app].project_of(chat) == str(laptop.project)
    assert not list(laptop.home.rglob("*.damaged-*"))
    assert not any("chatbak relink" in note for note in plan.notes)


def test_what_was_pruned_stays_away_unless_another_computer_needs_it(laptop, desktop, chat):
    def snapshots():
        return {manifest.id for manifest in laptop.api().snapshots(quick=True)}

    unwanted = laptop.claude.start("a long chat", "text " * 5000, project="/elsewhere")
    laptop.sync()
    desktop.sync()
    laptop.claude.delete(unwanted)
    laptop.api().forget([unwanted])
    laptop.api().snapshot()
    removed = {manifest.id for manifest in laptop.api().prune(keep={"last": 1}).removed}
    go_on(desktop, chat, "five", "six")
    plan = laptop.sync().plan
    assert ([outcome.chat.id for outcome in plan.chats], plan.partial) == ([chat], False)
    assert removed
    assert removed.isdisjoint(snapshots())
    assert laptop.api().verify(deep=True).ok
