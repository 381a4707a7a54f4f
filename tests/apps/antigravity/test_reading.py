import codecs
import json
import shutil
from pathlib import Path

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.system.processes import Process
from backup_tool.toolkit import cascade_steps
from tests.support.antigravity import AntigravityHome, id_of, log_line, proto
from tests.support.world import sql, tree, write

SAMPLE = "873edfa9-6c16-4c1d-9a58-94b7c4cfcf63"
SAMPLE_TEXTS = ["What is 6 times 7?", "6 times 7 is 42.", "And what is 8 times 9?", "8 times 9 is 72."]


def test_the_captured_chat_reads_the_same_from_its_database_and_its_log(world, shared):
    root = world.home / ".gemini/antigravity-cli"
    for name, data in tree(shared / "samples/antigravity/antigravity-cli").items():
        write(root / name, data)
    ((chat_id, chat),) = world.chats().items()
    assert (chat_id, chat["title"], chat["project"]) == (SAMPLE, "Basic Multiplication Calculation", None)
    from_database = world.json("show", SAMPLE)["messages"]
    shutil.rmtree(root / "conversations")
    from_log = world.json("show", SAMPLE)["messages"]
    assert [message["text"] for message in from_database] == SAMPLE_TEXTS
    assert [(m["id"], m["role"], m["text"]) for m in from_log] == [
        (m["id"], m["role"], m["text"]) for m in from_database
    ]


def test_the_captured_logs(world, first_ide, shared):
    def read(name):
        write(first_ide.log(SAMPLE), (shared / f"samples/antigravity/logs/{name}.jsonl").read_bytes())
        prompt, *replies = world.json("show", SAMPLE)["messages"]
        assert prompt["role"] == "user"
        assert "ADDITIONAL_METADATA" not in prompt["text"]
        return replies

    assert [reply["text"] for reply in read("basic-turn")] == ["ok"]
    calling, done = read("tool-call")
    (call,) = calling["tools"]
    assert (json.loads(call["input"])["CommandLine"], done["text"]) == ("echo hello", "done")
    assert "hello" in call["output"]
    (cut,) = read("truncated-content")
    assert "<truncated 1280 bytes>" in cut["text"]
    assert "<truncated 6087 bytes>" in cut["thinking"]


def test_arguments_that_are_encoded_twice_and_cut_short(world, first_ide):
    note = "\n<truncated 202 bytes>"
    expected = {
        '"/tmp/x"': "/tmp/x",
        "false": False,
        "not JSON": "not JSON",
        r'"one\ntw' + note: "one\ntw" + note,
        '"slash\\' + note: "slash" + note,
        '"slash\\\\' + note: "slash\\" + note,
        r'"escape\u00' + note: "escape" + note,
        r'"half\ud83d' + note: "half" + note,
        r'"half\ud83d\ude0' + note: "half" + note,
        r'"whole\ud83d\ude00' + note: "whole😀" + note,
        '{"Summary":"x' + note: '{"Summary":"x' + note,
    }
    line = log_line(0, "PLANNER_RESPONSE", tool_calls=[{"name": "write", "args": {k: k for k in expected}}])

    def arguments_from(name):
        write(first_ide.log(SAMPLE, name), line)
        return json.loads(world.json("show", SAMPLE)["messages"][0]["tools"][0]["input"])

    assert arguments_from("overview.txt") == expected
    assert arguments_from("transcript_full.jsonl") == {key: key for key in expected}


def test_an_untidy_log(world, first_ide):
    lines = [
        log_line(2, "PLANNER_RESPONSE", "unfini", status="RUNNING"),
        log_line(0, "user_input", "no tags", created_at="2026-06-28 12:09:44+02:00"),
        "\n{broken\n",
        log_line(1, "EPHEMERAL_MESSAGE", "a reminder"),
        log_line(2, "PLANNER_RESPONSE", "finished", tool_calls=[{"name": "a"}, {"name": "b"}]),
        log_line(4, "VIEW_FILE", "second"),
        log_line(3, "RUN_COMMAND", "first"),
    ]
    write(first_ide.log(SAMPLE), codecs.BOM_UTF8 + "".join(lines).replace("\n", "\r\n").encode())
    shown = world.json("show", SAMPLE)
    assert [message["text"] for message in shown["messages"]] == ["no tags", "finished"]
    assert [(c["name"], c["output"]) for c in shown["messages"][1]["tools"]] == [
        ("a", "first"),
        ("b", "second"),
    ]
    assert shown["chat"]["created"] == "2026-06-28T10:09:44.000Z"
    assert shown["chat"]["damage"] == "1 of its lines cannot be read"


def test_lines_without_a_usable_index_keep_their_order(world, first_ide):
    write(first_ide.log(SAMPLE), "".join(log_line(str(n), "USER_INPUT", t) for n, t in enumerate("cab")))
    assert world.texts(SAMPLE) == ["c", "a", "b"]


@pytest.mark.parametrize("product", ["first-ide", "early-desktop", "cli"])
def test_title_folder_and_branch_come_from_the_lists(world, product):
    home = AntigravityHome(world.home, product)
    chat_id, renamed = home.chat("c", "one"), home.chat("renamed", "two")
    home.enlist(chat_id, "Listed title", "file:///d%3A/my%20x")
    write(home.root / f"annotations/{renamed}.pbtxt", 'title:"Say \\"é\\"" last_user_view_time:{seconds:1}')
    chats = world.chats()
    assert [chats[chat_id][name] for name in ("title", "project", "branch")] == [
        "Listed title",
        "d:\\my x",
        "fix/räce",
    ]
    assert chats[renamed]["title"] == 'Say "é"'


def test_the_cli_history_gives_the_folder_and_the_database_its_tool_calls(world):
    cli = AntigravityHome(world.home, "cli")
    chat_id = cli.chat("c", "one", "two", log=False, listed=False)
    reply = proto((20, proto((3, "hm"), (7, proto((1, "id"), (2, "ls"), (3, '{"a":1}'))))))
    sql(cli.conversation(chat_id), "INSERT INTO steps VALUES (9, 15, ?)", reply)
    write(cli.root / "history.jsonl", {"display": "one", "workspace": "/p", "conversationId": chat_id})
    shown = world.json("show", chat_id)
    assert (shown["chat"]["title"], shown["chat"]["project"]) == ("About c", "/p")
    assert shown["messages"][-1]["tools"] == [{"name": "ls", "input": '{"a":1}', "output": ""}]


def test_what_can_happen_to_a_chat(world, desktop, ide):
    kinds = ("vanished", "shrunk", "damaged", "unlisted", "moved", "renamed", "grown")
    ids = {name: desktop.chat(name, "one", "two") for name in (*kinds, "migrated")}
    world.snapshot()
    desktop.conversation(ids["vanished"]).unlink()
    sql(desktop.conversation(ids["shrunk"]), "DELETE FROM steps WHERE idx > 0")
    sql(desktop.conversation(ids["damaged"]), "UPDATE steps SET step_payload = x'0aff' WHERE idx = 1")
    desktop.unlist(ids["unlisted"])
    desktop.enlist(ids["moved"], "About moved", "file:///elsewhere")
    desktop.enlist(ids["renamed"], "Mine")
    desktop.chat("grown", "one", "two", "three")
    desktop.delete(ids["migrated"]), ide.chat("migrated", "one", "two")
    harmless = {ids[kind]: kind for kind in kinds[4:]} | {ids["migrated"]: "moved"}
    assert world.changes() == {ids[kind]: kind for kind in kinds} | harmless
    assert world.restore() == {ids[kind]: "restore" for kind in kinds[:3]} | {ids["unlisted"]: "relist"}
    assert world.changes() == harmless


def test_converting_a_chat_to_a_database_is_no_loss(world, first_ide, desktop):
    chat_id = first_ide.chat("c", "one", "two")
    world.snapshot()
    first_ide.conversation(chat_id).unlink()
    desktop.chat("c", "one", "two", log=False)
    assert world.changes() == {}
    assert world.restore("--chat", chat_id) == {chat_id: "unchanged"}


def test_an_unchanged_chat_is_not_parsed_again(world, desktop, monkeypatch, files_have_settled):
    desktop.chat("old", "one")
    world.snapshot()
    new = desktop.chat("new", "two")
    parsed, read = [], cascade_steps.read_prompt
    monkeypatch.setattr(
        cascade_steps, "read_prompt", lambda step: parsed.append(read(step).text) or read(step)
    )
    assert world.changes() == {new: "new"}
    assert parsed == ["two"]


def test_bulk_is_left_out_until_it_is_included(world, desktop):
    brain = desktop.root / "brain" / desktop.chat("c", "one")
    for name in ("task.md", "demo.webp", "scratch/app/.env", "../tempmediaStorage/x.png"):
        write(brain / name, b"12345")
    (source,) = world.json("sources", "--tool", "antigravity")["sources"]
    assert source["not_included"] == {"antigravity.recordings": 5, "antigravity.scratch": 5}

    def collected(folder):
        world.snapshot()
        world.run("restore", "latest", "--to", folder)
        return {name.rpartition("/")[2] for name, data in tree(folder).items() if data == b"12345"}

    assert collected(world.folder / "first") == {"task.md"}
    world.run("config", "set", "include", "antigravity.recordings")
    assert collected(world.folder / "second") == {"task.md", "demo.webp"}


def test_names_that_are_not_ids_are_no_chats(world, first_ide):
    first_ide.chat("c", "one")
    write(first_ide.root / "conversations/notes.pb", b"x")
    write(first_ide.file, proto((1, proto((1, "../../escape"), (2, proto((1, "Title")))))))
    assert world.chats().keys() == {id_of("c")}


@pytest.mark.parametrize(
    ("is_own", "name", "exe", "args"),
    [
        (True, "Antigravity", "/Applications/Antigravity.app/Contents/MacOS/Antigravity", ()),
        (True, "Electron", "/Applications/Antigravity IDE.app/Contents/MacOS/Electron", ()),
        (True, "Antigravity IDE.exe", r"C:\Programs\Antigravity IDE\Antigravity IDE.exe", ()),
        (True, "agy", "/home/a/.local/bin/agy", ()),
        (True, "language_server", "/usr/share/antigravity/bin/language_server_linux_x64", ()),
        (
            False,
            "language_server",
            "/usr/share/windsurf/bin/language_server_linux_x64",
            ("x", "/antigravity"),
        ),
        (False, "python", "/usr/bin/python", ("python", "antigravity")),
    ],
)
def test_its_processes(is_own, name, exe, args):
    assert APPS["antigravity"].program.is_own(Process(1, name, exe, args)) == is_own


def deny(monkeypatch, ending):
    """Make the OS refuse to open Antigravity's files that have this ending."""
    real_open = Path.open

    def guarded_open(path, *args, **options):
        if ".gemini" in path.parts and path.name.endswith(ending):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *args, **options)

    monkeypatch.setattr(Path, "open", guarded_open)


@pytest.mark.parametrize("name", ["transcript.jsonl", ".pb"])
def test_a_file_that_is_denied_is_no_loss(world, first_ide, monkeypatch, name):
    first_ide.chat("c", "one", "two")
    world.snapshot()
    first_ide.chat("c", "one", "two", "three")
    deny(monkeypatch, name)
    assert world.changes() == {}


def test_a_chat_whose_file_is_gone_while_its_log_is_denied_can_be_shown(world, first_ide, monkeypatch):
    chat_id, copy = first_ide.chat("c", "one", "two"), AntigravityHome(world.home, "acp")
    world.snapshot()
    first_ide.conversation(chat_id).replace(write(copy.root / f"conversations/{chat_id}.pb", b""))
    write(copy.log(chat_id), "")
    deny(monkeypatch, ".jsonl")
    assert "no readable text" in world.run("show", chat_id, "--snapshot", "now").out
