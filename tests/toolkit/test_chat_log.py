"""The apps that are built on `ChatLog`, and the example in the guide to adding one."""

import json
import os
import re
import sys
from types import ModuleType

import pytest
import yaml

from backup_tool.apps.registry import APPS
from tests.contract import test_every_app as contract
from tests.support.chat_logs import CopilotCliHome, LogHome, PiHome, QwenHome, id_of, records_in
from tests.support.world import PROJECT, dump, sql, tree, write

FOUR = ["one", "two", "three", "four"]
LATER = "2026-01-06T10:00:00.000Z"


class AcmeHome(LogHome):
    folder, logs = ".acme", "chats/*/ID.jsonl"

    def begin(self, chat, title):
        start = {"type": "start", "session": chat, "title": title, "context": {"cwd": self.project}}
        self.start(f"chats/-work-Café-shop/{chat}.jsonl", start)

    def turn(self, chat, role, text):
        return {"type": "prompt" if role == "user" else "reply", "text": text}

    def listed_id(self, path, first):
        return first["session"]


@pytest.fixture(params=[CopilotCliHome, PiHome, QwenHome])
def app(request, world):
    return request.param(world.home)


def only(*homes):
    return pytest.mark.parametrize("app", homes, indirect=True)


def keep_lines(path, lines):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[lines]))


def relink(world, app, name="new"):
    new = world.folder / name
    new.mkdir()
    world.run("relink", app.project, new, "--yes")
    return str(new)


def test_the_example_in_the_guide_works(world, monkeypatch):
    guide = (PROJECT / "docs/internals/adding-an-app.md").read_text("utf-8")
    for name, code in zip(
        ("session", "app"), re.findall(r"```python\n(.*?)```", guide, re.DOTALL), strict=True
    ):
        module = ModuleType(f"backup_tool.apps.acme.{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(code, vars(module))
    monkeypatch.setitem(APPS, "acme", module.ACME)
    home = AcmeHome(world.home)
    home.tool = "acme"
    contract.test_a_lost_chat_comes_back_beside_newer_work(world, home)


def test_a_diverged_chat_stays_and_the_saved_one_comes_back_beside_it(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    keep_lines(app.file(chat), slice(-2))
    app.say(chat, "five", "six")
    state = world.state()
    assert world.restore() == {chat: "copy"}
    (copy,) = app.listed() - {chat}
    assert (world.texts(chat), world.texts(copy)) == (["one", "two", "five", "six"], FOUR)
    assert world.chats()[copy]["title"] == "About c (restored copy)"
    assert chat not in app.file(copy).read_text("utf-8")
    assert world.lost() == {}
    assert world.json("restore", "latest", "--chat", chat, "--yes")["actions"] == []
    world.undo()
    assert world.state() == state


def test_a_chat_that_was_cut_after_a_relink_stays_with_its_project(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    new, files = relink(world, app), tree(world.home)
    keep_lines(app.file(chat), slice(-2))
    assert world.restore() == {chat: "restore"}
    assert (tree(world.home), app.listed(), world.chats()[chat]["project"]) == (files, {chat}, new)
    assert world.json("restore", "latest", "--chat", chat, "--overwrite", "--yes")["actions"] == []


def test_a_line_that_does_not_parse_is_kept_and_hides_no_other(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    whole = app.file(chat).read_bytes()
    broken = write(app.file(chat), whole.replace(b'"three"', b'"thr\0')).read_bytes()
    assert world.texts(chat, "--snapshot", "now") == ["one", "two", "four"]
    assert world.restore() == {chat: "restore"}
    assert app.file(chat).read_bytes() == whole
    assert [path.read_bytes() for path in app.root.rglob("*.damaged-*")] == [broken]


@only(CopilotCliHome, PiHome)
def test_a_log_without_its_first_line_is_damaged_and_comes_back(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    whole = app.file(chat).read_bytes()
    keep_lines(app.file(chat), slice(1, None))
    assert world.lost() == {chat: "damaged"}
    assert world.restore() == {chat: "repair"}
    assert app.file(chat).read_bytes() == whole


@only(PiHome, QwenHome)
def test_a_new_branch_is_no_loss(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    app.say(chat, "five", "six", parent="two")
    assert (world.changes(), world.texts(chat)) == ({chat: "rewound"}, ["one", "two", "five", "six"])


@only(QwenHome)
def test_a_rewind_to_the_very_start_is_no_loss(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    app.append(chat, {"type": "system", "subtype": "rewind", "parentUuid": None}, "rewind")
    assert (world.lost(), world.texts(chat)) == ({}, FOUR)


@only(CopilotCliHome)
def test_a_rewind_that_cuts_the_log_is_no_loss_and_can_be_taken_back_as_a_copy(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    keep_lines(app.file(chat), slice(-2))
    app.append(chat, {"type": "session.info", "data": {"infoType": "rewind"}, "timestamp": LATER}, "rewind")
    assert (world.changes(), world.lost()) == ({chat: "rewound"}, {})
    assert world.restore("latest", "--chat", chat) == {chat: "copy"}
    assert [world.texts(copy) for copy in app.listed() - {chat}] == [FOUR]


@only(CopilotCliHome)
@pytest.mark.parametrize(
    ("written", "title"),
    [
        ("'It''s: \"b\" # c'", 'It\'s: "b" # c'),
        ('"Tab\\there"', "Tab here"),
        ("|-\n  Two\n\n  cwd: lines", "Two cwd: lines"),
        ("Folded\r\n  words\r", "Folded words"),
    ],
)
def test_copilots_workspace_file_keeps_its_name_through_a_relink(world, app, written, title):
    chat = app.chat("c", *FOUR)
    write(app.workspace(chat), f"id: {chat}\nname: {written}\ncwd: {app.project}\ngit_root: /work\n")
    new = world.folder / ("new #1" if os.name == "nt" else "new: #1")
    (new / "Café shop").mkdir(parents=True)
    world.run("relink", "/work", new, "--yes")
    found = world.chats()[chat]
    assert (found["title"], found["project"]) == (title, str(new / "Café shop"))
    assert yaml.safe_load(app.workspace(chat).read_bytes())["git_root"] == str(new)


@only(CopilotCliHome)
def test_copilots_repository_moves_to_another_system(world, app):
    chat = app.chat("c", *FOUR)
    write(app.workspace(chat), f"id: {chat}\ncwd: {app.project}\ngit_root: /work\n")
    world.run("relink", "/work", "D:\\code", "--yes")
    moved = yaml.safe_load(app.workspace(chat).read_bytes())
    assert (moved["cwd"], moved["git_root"]) == ("D:\\code\\Café shop", "D:\\code")


@only(CopilotCliHome)
def test_a_workspace_file_that_does_not_parse_is_never_rewritten(world, app):
    chat = app.chat("c", *FOUR)
    broken = write(app.workspace(chat), "name: 'cut off").read_bytes()
    new = relink(world, app)
    assert (world.chats()[chat]["project"], app.workspace(chat).read_bytes()) == (new, broken)


@only(CopilotCliHome)
def test_a_chats_own_database_comes_back_with_it(world, app):
    chat = app.chat("c", *FOUR)
    database = app.file(chat).with_name("session.db")
    sql(database, "CREATE TABLE todos (title); INSERT INTO todos VALUES ('Test it')")
    rows = dump(database)
    world.snapshot()
    app.delete(chat)
    assert (world.restore(), dump(database)) == ({chat: "restore"}, rows)


@only(QwenHome)
def test_a_chat_that_qwen_moved_with_cd_belongs_to_its_new_project(world, app):
    chat = app.chat("c", "one", "two")
    old, app.project = app.file(chat), "/work/next"
    moved = write(app.root / f"projects/-work-next/chats/{old.name}", old.read_bytes())
    old.unlink()
    write(moved.with_suffix(".runtime.json"), {"session_id": chat, "work_dir": app.project})
    write(app.root / f"projects/-work-next/subagents/{chat}/agent.jsonl", "{}\n")
    app.say(chat, "three", "four")
    new, folder = relink(world, app, "a🍣"), app.file(chat).parents[1]
    assert (world.chats()[chat]["project"], folder.name[-4:]) == (new, "-a--")
    assert json.loads(app.file(chat).with_suffix(".runtime.json").read_bytes())["work_dir"] == new
    assert (folder / f"subagents/{chat}/agent.jsonl").exists()


@only(PiHome, QwenHome)
def test_a_title_never_repeats_the_id_of_an_earlier_one(world, app):
    """A sync can bring a copy that has gone on back under the first id, from where it is copied again."""
    chat = app.chat("c", *FOUR)
    for _ in range(2):
        world.snapshot()
        known = app.listed()
        keep_lines(app.file(chat), slice(3))
        app.say(chat, f"another way {len(known)}")
        world.restore("latest", "--chat", chat)
        (copy,) = app.listed() - known
        assert world.texts(copy)[:4] == FOUR
        app.say(copy, f"more {len(known)}")
        write(app.file(chat), app.file(copy).read_text("utf-8").replace(copy, chat))
    ids = [record.get("id") or record["uuid"] for record in records_in(app.file(copy))]
    assert len(set(ids)) == len(ids)


@only(QwenHome)
def test_the_title_of_a_copy_follows_a_record_that_is_in_qwens_tree(world, app):
    chat = app.chat("c", *FOUR)
    app.append(chat, {"type": "system", "subtype": "session_artifact_event"}, "artifact")
    world.snapshot()
    keep_lines(app.file(chat), slice(3))
    app.say(chat, "five")
    world.restore()
    (copy,) = app.listed() - {chat}
    assert records_in(app.file(copy))[-1]["parentUuid"] == id_of("four")


@pytest.mark.parametrize(
    ("home", "variable"),
    [
        (CopilotCliHome, "COPILOT_HOME"),
        (PiHome, "PI_CODING_AGENT_DIR"),
        (PiHome, "PI_CODING_AGENT_SESSION_DIR"),
        (QwenHome, "QWEN_HOME"),
        (QwenHome, "QWEN_RUNTIME_DIR"),
    ],
)
def test_a_variable_names_the_folder(world, monkeypatch, home, variable):
    app = home(world.folder / "elsewhere")
    chat = app.chat("c", *FOUR)
    monkeypatch.delenv("CHATBAK_HOME")  # variables apply only to the user's own home
    monkeypatch.setenv(variable, str(app.file(chat).parent if "SESSION" in variable else app.root))
    world.snapshot()
    app.delete(chat)
    assert (world.restore(), app.listed()) == ({chat: "restore"}, {chat})
