"""The example in the guide to adding an app, as it stands and with each option that the guide lists."""

import re
from dataclasses import replace

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.model.app import Relinker, each_snapshot
from backup_tool.model.stores import AllowList, Database, Files
from backup_tool.toolkit.chat_log import LogReader
from backup_tool.toolkit.chat_table import ChatTable
from tests.contract import test_every_app as contract
from tests.support import acme
from tests.support.world import PROJECT, sql, tree, write

FOUR = ["one", "two", "three", "four"]
GUIDE = (PROJECT / "docs/internals/adding-an-app.md").read_text("utf-8")
EXAMPLE = {"__name__": __name__}
exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], EXAMPLE)


class RichSession(EXAMPLE["_Session"]):
    record_parent = "parent"
    table = ChatTable("list.db", "chats", "id", "cwd", "title", version_tables=("version",))

    def title_record(self, title, last):
        return {"type": "name", "id": "name", "parent": last["id"], "session": self.id, "title": title}

    def edited_side_file(self, path, chat):
        return f"{chat.id} {chat.project}".encode() if path.endswith("/facts.txt") else None


READER = LogReader(RichSession)
RICH = replace(
    EXAMPLE["ACME"],
    allow_list=AllowList(
        Files("chats/*/*/**"),
        Database("list.db", known_tables=("chats", "version", "words*")),
        *EXAMPLE["ACME"].allow_list.rules,
    ),
    reader=READER,
    plan_restore=each_snapshot(READER.plan_restore),
    relinker=Relinker(READER.plan_relink),
)


class RichHome(acme.AcmeHome):
    """Acme with a side folder for each chat, and a list in SQLite."""

    def chat(self, name, *texts):
        chat = super().chat(name, *texts)
        write(self.facts(chat), f"{chat} {acme.PROJECT}")
        if not (self.root / "list.db").exists():
            self.sql("CREATE TABLE chats (id TEXT PRIMARY KEY, cwd TEXT, title TEXT)")
            self.sql("CREATE TABLE version (number); INSERT INTO version VALUES (3)")
            self.sql("CREATE VIRTUAL TABLE words USING fts5(text)")
        self.sql("REPLACE INTO chats VALUES (?, ?, ?)", chat, acme.PROJECT, f"About {name}")
        return chat

    def sql(self, *statement):
        return sql(self.root / "list.db", *statement)

    def facts(self, chat):
        return self.file(chat).with_suffix("") / "facts.txt"

    def delete(self, chat):
        self.facts(chat).unlink()
        self.sql("DELETE FROM chats WHERE id = ?", chat)
        super().delete(chat)

    def listed(self):
        assert self.sql("SELECT * FROM version") == [(3,)]
        assert self.sql("SELECT * FROM words('none')") == []
        rows = dict(self.sql("SELECT id, cwd FROM chats"))
        chats = super().listed() & rows.keys()
        return {chat for chat in chats if self.facts(chat).read_text("utf-8") == f"{chat} {rows[chat]}"}


@pytest.fixture(params=["plain", "rich"])
def app(request, world, monkeypatch):
    is_plain = request.param == "plain"
    monkeypatch.setitem(APPS, "acme", EXAMPLE["ACME"] if is_plain else RICH)
    home = acme.AcmeHome(world.home) if is_plain else RichHome(world.home)
    home.tool = "acme"
    return home


only_rich = pytest.mark.parametrize("app", ["rich"], indirect=True)


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def test_a_lost_chat_comes_back(world, app):
    contract.test_a_lost_chat_comes_back_beside_newer_work(world, app)


@only_rich
def test_a_wiped_home_comes_back_with_its_list(world, app):
    contract.test_a_wiped_home_comes_back(world, app)


@only_rich
def test_a_diverged_chat_stays_and_the_saved_one_comes_back_beside_it(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    keep_lines(app.file(chat), 3)
    app.say(chat, "five", "six")
    state = world.state()
    assert world.restore() == {chat: "copy"}
    (copy,) = app.listed() - {chat}
    assert (world.texts(chat), world.texts(copy)) == (["one", "two", "five", "six"], FOUR)
    assert world.chats()[copy]["title"] == "About c (restored copy)"
    assert {record["session"] for record in app.records(copy)} == {copy}
    assert world.lost() == {}
    assert world.json("restore", "latest", "--chat", chat, "--yes")["actions"] == []
    world.undo()
    assert world.state() == state


@only_rich
def test_a_chat_that_was_cut_after_a_relink_stays_with_its_project(world, app):
    chat, new = app.chat("c", *FOUR), world.folder / "new"
    new.mkdir()
    world.snapshot()
    world.run("relink", acme.PROJECT, new, "--yes")
    files = tree(world.home)
    assert app.sql("SELECT cwd FROM chats") == [(str(new),)]
    keep_lines(app.file(chat), 3)
    assert world.restore() == {chat: "restore"}
    assert (tree(world.home), app.listed(), world.chats()[chat]["project"]) == (files, {chat}, str(new))
    assert world.json("restore", "latest", "--chat", chat, "--overwrite", "--yes")["actions"] == []


@only_rich
def test_a_new_branch_is_no_loss(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    app.say(chat, "five", "six", parent="id of two")
    assert (world.changes(), world.texts(chat)) == ({chat: "rewound"}, ["one", "two", "five", "six"])


@only_rich
def test_a_line_that_does_not_parse_is_kept_and_hides_no_other(world, app):
    chat = app.chat("c", *FOUR)
    world.snapshot()
    whole = app.file(chat).read_bytes()
    broken = write(app.file(chat), whole.replace(b'"three"', b'"thr\0')).read_bytes()
    assert world.texts(chat, "--snapshot", "now") == ["one", "two", "four"]
    assert world.restore() == {chat: "restore"}
    assert app.file(chat).read_bytes() == whole
    assert [path.read_bytes() for path in app.root.rglob("*.damaged-*")] == [broken]


@only_rich
def test_doctor_lists_a_chat_with_no_snapshot(world, app):
    chat = app.chat("c", *FOUR)
    app.sql("DELETE FROM chats")
    world.run("doctor", "--fix", "--yes")
    assert app.sql("SELECT * FROM chats") == [(chat, acme.PROJECT, "About c")]
