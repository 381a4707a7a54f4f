"""The classic format."""

import json
import shutil

import pytest

from backup_tool.engine.write import steps
from tests.support.cline import PROJECT, ClassicHome, read, say
from tests.support.world import mostly_slow, tree, write


@pytest.mark.parametrize("index", mostly_slow(["one entry", "[]", "", "null", '[{"id": "17', None]))
def test_case_18_tasks_that_the_index_lost(world, classic, index):
    tasks = [classic.chat(f"task {number}") for number in range(5)]
    entries = classic.entries()
    world.snapshot()
    if index == "one entry":
        entries[tasks[0]]["isFavorited"] = True
        index = [entries[tasks.pop(0)]]
    classic.index.unlink() if index is None else write(classic.index, index)
    state = world.state()
    assert world.changes() == dict.fromkeys(tasks, "unlisted")
    assert [action["path"] for action in world.json("restore", "--dry-run")["actions"]] == [
        str(classic.index)
    ]
    assert world.restore() == dict.fromkeys(tasks, "relist")
    assert classic.entries() == entries
    world.undo()
    assert world.state() == state


@pytest.mark.parametrize(
    "damage",
    mostly_slow([lambda d: d + b"]", lambda d: d[:-1].replace(b"}, {", b"}], {") + b"]", lambda d: b""]),
)
def test_case_19_a_broken_or_empty_file_of_messages(world, classic, damage):
    task = classic.chat("c", "one", "two")
    world.snapshot()
    classic.rewrite(task, "one", "two", "three", "four")
    last_good = classic.transcript(task).read_bytes()
    world.snapshot()
    write(classic.transcript(task), damage(last_good))
    world.snapshot()
    assert world.changes("latest~1", "latest") == world.lost() == {task: "damaged"}
    world.restore()
    assert classic.transcript(task).read_bytes() == last_good
    assert world.lost() == {}


def test_newer_messages_in_the_models_copy_are_shown_and_stay(world, classic):
    task = classic.chat("c", "one", "two")
    world.snapshot()
    classic.rewrite(task, "one", "two", "three", "four")
    write(classic.transcript(task), "")
    assert world.texts(task, "--snapshot", "now") == ["one", "two", "three", "four"]
    assert (world.restore(), world.lost()) == ({task: "restore"}, {})
    assert [record["text"] for record in read(classic.transcript(task))[-3:]] == ["two", "three", "four"]
    assert len(read(classic.sent(task))) == 4


def break_a_task_that_went_on(world, classic):
    task = classic.chat("c", "one", "two")
    world.snapshot()
    classic.rewrite(task, "one", "two", "three", "four")
    broken = classic.transcript(task).read_bytes().replace(b'"two"', b"\0\0\0\0\0")
    return write(classic.transcript(task), broken), broken


def test_a_broken_window_is_kept_aside_as_it_was(world, classic):
    window, broken = break_a_task_that_went_on(world, classic)
    world.restore()
    assert [path.read_bytes() for path in window.parent.glob("*.damaged-*")] == [broken]
    world.undo()
    assert window.read_bytes() == broken


def test_no_file_is_written_whose_source_has_changed_since_the_plan(world, classic, monkeypatch):
    window, broken = break_a_task_that_went_on(world, classic)
    sent, make_changes = window.with_name("api_conversation_history.json"), steps.make_changes

    def change_the_source_first(*args):
        sent.write_bytes(sent.read_bytes().replace(b"four", b"five"))
        make_changes(*args)

    monkeypatch.setattr(steps, "make_changes", change_the_source_first)
    assert world.json("restore", "--yes", code=1)["error"]["code"] == "target-changed"
    assert window.read_bytes() == broken


@pytest.mark.parametrize("content", mostly_slow([None, "[]", "[{"]))
def test_a_task_cannot_be_opened_without_the_models_copy(world, classic, content):
    task = classic.chat("c")
    whole = classic.sent(task).read_bytes()
    world.snapshot()
    classic.sent(task).unlink() if content is None else write(classic.sent(task), content)
    assert world.changes() == {task: "damaged"}
    assert world.restore() == {task: "repair"}
    assert classic.sent(task).read_bytes() == whole


def test_a_broken_index_keeps_the_newer_entries_that_still_read(world, classic):
    old = classic.chat("old")
    world.snapshot()
    newer = classic.chat("newer")
    write(classic.index, json.dumps(list(classic.entries().values())[::-1])[:-20])
    world.restore()
    assert classic.listed() == {old, newer}


def test_an_index_in_an_unknown_format_is_not_overwritten(world, classic):
    task = classic.chat("c")
    world.snapshot()
    write(classic.index, {"version": 2, "entries": []})
    result = world.json("restore", "--yes", code=3)
    assert ([c["id"] for c in result["chats"]], result["actions"]) == ([task], [])
    assert "unknown format" in result["notes"][0]


def test_an_entry_that_no_snapshot_has_comes_from_a_backup_or_from_the_messages(world, classic):
    backed_up, rebuilt = classic.chat("a"), classic.chat("b", "Fix it", "two", "three", "four")
    entry = classic.entries()[backed_up]
    write(classic.index.with_name("taskHistory.backup.1780000000000.json"), [entry])
    shown = read(classic.transcript(rebuilt))
    extra = [
        say(
            shown[-1]["ts"] + 1, "api_req_finished", '{"tokensIn":7}', conversationHistoryDeletedRange=[2, 3]
        ),
        {"ts": shown[-1]["ts"] + 99, "type": "ask", "ask": "resume_task"},
    ]
    write(classic.transcript(rebuilt), shown + extra)
    classic.unlist(backed_up, rebuilt)
    world.snapshot()
    world.restore("--chat", backed_up, "--chat", rebuilt)
    assert classic.entries() == {
        backed_up: entry,
        rebuilt: {
            "id": rebuilt,
            "ts": extra[0]["ts"],
            "task": "Fix it",
            "tokensIn": 107,
            "tokensOut": 20,
            "totalCost": 1.0,
            "size": sum(map(len, tree(classic.transcript(rebuilt).parent).values())),
            "cwdOnTaskInitialization": PROJECT,
            "conversationHistoryDeletedRange": [2, 3],
        },
    }


def test_undo_takes_back_only_its_own_entries(world, classic):
    starred, plain = classic.chat("a"), classic.chat("b")
    world.snapshot()
    classic.unlist(starred, plain)
    world.restore()
    newer = classic.chat("newer")
    write(
        classic.index,
        [e | {"isFavorited": e["id"] == starred} if e["id"] != plain else e for e in read(classic.index)],
    )
    world.undo(code=3)
    assert classic.listed() == {starred, newer}


def test_a_task_that_moved_to_another_editor(world, classic):
    task, cursor = classic.chat("c"), ClassicHome(world.home, "cursor")
    world.snapshot()
    cursor.root.parent.mkdir(parents=True)
    shutil.move(classic.root, cursor.root)
    assert world.changes() == {task: "moved"}
    cursor.index.unlink()
    assert world.restore() == {task: "relist"}
    assert (cursor.listed(), classic.root.exists()) == ({task}, False)
    assert {source["tool"] for source in world.json("sources")["sources"]} == {"cline"}


def test_the_fuller_of_two_copies_is_missed(world, classic):
    cursor = ClassicHome(world.home, "cursor")
    task = classic.chat("c", "one", "two")
    assert cursor.chat("c", "one", "two", "three", "four") == task
    world.snapshot()
    cursor.delete(task)
    assert world.changes() == {task: "shrunk"}
    world.restore()
    assert cursor.listed() == {task}
    assert world.texts(task) == ["one", "two", "three", "four"]


def test_what_each_kind_of_message_reads_as(world, classic):
    task = classic.chat("c")
    records = [
        say(1, "text", "The prompt of an old version"),
        say(2, "reasoning", "Hmm"),
        {"ts": 3, "type": "ask", "ask": "followup", "text": '{"question":"Which?"}'},
        say(4, "user_feedback", "Half \ud83d"),
        say(5, "tool", '{"tool":"readFile"}'),
        say(6, "command_output", "ok"),
        say(7, "a_kind_from_the_future", "x"),
        "not even an object",
        {"ts": 8, "type": "ask", "ask": "completion_result", "text": ""},
        say(9, "text", "Still stream", partial=True),
    ]
    classic.transcript(task).unlink()
    write(classic.transcript(task).with_name("claude_messages.json"), records)
    messages = world.json("show", task)["messages"]
    assert [(m["role"], m["text"] or m["thinking"] or m["tools"][0]["name"]) for m in messages] == [
        ("user", "The prompt of an old version"),
        ("assistant", "Hmm"),
        ("assistant", "Which?"),
        ("user", "Half \ufffd"),
        ("assistant", "readFile"),
        ("tool", "command_output"),
        ("system", "[a_kind_from_the_future] x"),
    ]


def test_checkpoints_are_measured_and_collected_only_on_request(world, classic):
    task = classic.chat("c")
    name = 0
    for character in PROJECT:
        name = (name * 31 + ord(character)) % 2**32
    head = write(classic.root / f"checkpoints/{name}/.git/HEAD", "x" * 5000)
    old_style = write(classic.root / f"tasks/{task}/checkpoints/.git/HEAD", "x" * 300)
    (source,) = world.json("sources")["sources"]
    assert (source["files"], source["not_included"]) == (4, {"cline.checkpoints": 5300})
    assert "config set include cline.checkpoints" in world.run("sources").out
    world.snapshot()
    world.run("restore", "latest", "--to", world.folder / "out")
    assert [name for name in tree(world.folder / "out") if "checkpoints" in name] == []

    world.run("config", "set", "include", "cline.checkpoints")
    (source,) = world.json("sources")["sources"]
    assert (source["files"], source["not_included"]) == (6, {})
    world.snapshot()
    world.wipe()
    world.restore()
    assert (head.exists(), old_style.exists()) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["deleted_api_reqs", "api_req_deleted"])
def test_going_back_to_a_checkpoint_is_no_loss_and_hides_no_later_one(world, classic, kind):
    task = classic.chat("c", "one", "two", "three", "four")
    snapshot, shown = world.snapshot()["id"], read(classic.transcript(task))
    mark = say(shown[-1]["ts"] + 1, kind, "{}")
    write(classic.transcript(task), [*shown[:3], mark])
    assert (world.changes(), world.lost(), world.restore()) == ({task: "rewound"}, {}, {})
    assert world.restore("--chat", task) == {task: "copy"}
    world.undo()
    world.snapshot()
    write(classic.transcript(task), [shown[0], mark])
    assert world.changes() == {task: "shrunk"}
    assert world.restore() == {task: "restore"}
    world.restore(snapshot, "--chat", task, "--overwrite")
    assert read(classic.transcript(task)) == shown


@pytest.mark.slow
def test_a_task_that_is_listed_twice_is_relinked(world, classic):
    task = classic.chat("c")
    write(classic.index, read(classic.index) * 2)
    world.run("relink", PROJECT, "/new", "--yes")
    assert world.chats()[task]["project"] == "/new"
