"""Changes one thing in each of several chats, and compares chatbak's verdict on each with the real client's.

A chat is sound if the client lists it, and a resume tells the model of both its prompts.
"""

import codecs
import json
import re
import shutil
import subprocess
import uuid
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

from tests.clients.sandbox import Sandbox
from tests.support.doctor import findings
from tests.support.world import sql, tree, write

pytestmark = [pytest.mark.clients, pytest.mark.soak]
FIRST, SECOND = "Topic of the chat", "A second prompt"


@dataclass
class Case:
    home: Path
    chat: str

    @property
    def log(self):
        name = self.chat[:8] if (self.home / ".gemini").exists() else self.chat
        return min(path for path in self.home.rglob("*.jsonl") if name in str(path))

    def edit(self, change):
        """Replace the log with what `change` makes of its lines and the place of the second prompt's."""
        lines = self.log.read_bytes().splitlines(keepends=True)
        prompts = (n for n, line in enumerate(lines) if SECOND.encode() in line and b'"user' in line)
        self.log.write_bytes(b"".join(change(lines, next(prompts))))

    def update_row(self, assignment):
        sql(self.home / ".codex/state_5.sqlite", f"UPDATE threads SET {assignment} WHERE id = ?", self.chat)


def untouched(case):
    pass


def byte_order_mark(case):
    case.edit(lambda lines, _: [codecs.BOM_UTF8, *lines])


def cr_line_ends(case):
    case.edit(lambda lines, _: [line.replace(b"\n", b"\r") for line in lines])


def nul_bytes_before_a_prompt(case):
    case.edit(lambda lines, at: [*lines[:at], b"\0" * 500, *lines[at:]])


def missing_parent(case, seconds_later=9):
    def change(lines, at):
        stamps = [b"2026-01-05T10:00:%02d.%03dZ" % (seconds_later * (n >= at), n) for n in range(len(lines))]
        lines = [re.sub(rb'(?<="timestamp":")[^"]+', *pair) for pair in zip(stamps, lines, strict=True)]
        lines[at] = re.sub(
            rb'(?<="parent)(Uuid|Id)":"[^"]+', rb'\1":"' + str(uuid.uuid4()).encode(), lines[at]
        )
        return lines

    case.edit(change)


def missing_parent_within_seconds(case):
    missing_parent(case, seconds_later=2)


def blank_second_file(case):
    header = case.log.read_bytes().splitlines(keepends=True)[0]
    write(case.log.with_name(f"session-2099-01-01T00-00-{case.chat[:8]}.jsonl"), header)


def second_header_and_no_messages(case):
    case.edit(lambda lines, _: [*lines, lines[0], b'{"$set":{"messages":[]}}\n'])


def header_without_a_project(case):
    case.edit(lambda lines, _: [line.replace(b'"projectHash"', b'"other"') for line in lines])


def no_workspace_file(case):
    case.log.with_name("workspace.yaml").unlink()


def another_provider(case):
    case.update_row("model_provider = 'another'")


def empty_preview(case):
    case.update_row("preview = ''")


def no_events(case):
    case.edit(lambda lines, _: [line for line in lines if json.loads(line)["type"] != "event_msg"])
    case.update_row("preview = '', first_user_message = ''")


OF_LINES = (untouched, byte_order_mark, cr_line_ends, nul_bytes_before_a_prompt)
CONDITIONS = {
    "ClaudeCode": (*OF_LINES, missing_parent, missing_parent_within_seconds),
    "Codex": (*OF_LINES, another_provider, empty_preview, no_events),
    "CopilotCli": (*OF_LINES, missing_parent, no_workspace_file),
    "Gemini": (*OF_LINES, blank_second_file, second_header_and_no_messages, header_without_a_project),
    "Pi": (*OF_LINES, missing_parent),
    "Qwen": (*OF_LINES, missing_parent),
}


def hold_chats(client, titles):
    """Return the ids of chats with these titles. Where a chat is only its files, one is held and copied."""
    if client.client == "Codex":
        return client.visit(*(("hold", title, SECOND) for title in titles))
    (model,), chats = client.visit(("hold", FIRST, SECOND)), [str(uuid.uuid4()) for _ in titles]
    files = {name: data for name, data in tree(client.home).items() if model[:8] in name}
    for chat, title in zip(chats, titles, strict=True):
        for name, data in files.items():
            path = client.home / name.replace(model, chat).replace(model[:8], chat[:8])
            write(path, data.replace(model.encode(), chat.encode()).replace(FIRST.encode(), title.encode()))
    return chats


def sound_for(client, titles):
    if client.client == "Gemini":
        client.listed()  # each start cleans up
    (listed,) = client.visit(("shows", titles))
    histories = client.attempt(*(("carry_on", chat, f"Go on, {chat}") for chat in listed))
    return {
        chat
        for chat, turns in zip(listed, histories, strict=True)
        if [text.strip() for role, text in turns or () if role == "user"] == [titles[chat], SECOND]
    }


@pytest.mark.parametrize("name", CONDITIONS)
def test_chatbak_reports_just_what_troubles_the_client_and_mends_it(world, name):
    client, changes = Sandbox(name, world.home, world.folder / "shop"), CONDITIONS[name]
    names = [f"Case {change.__name__.replace('_', ' ')}." for change in changes]
    titles = dict(zip(hold_chats(client, names), names, strict=True))
    world.snapshot()
    for chat, change in zip(titles, changes, strict=True):
        change(Case(world.home, chat))
    found = findings(world)
    reported = set().union(*found.values())
    only_foreseen = found.get("at-risk", set()) | found.get("other-provider", set())
    assert world.lost().keys() == reported - only_foreseen
    for chat, title in titles.items():
        assert {title, SECOND} <= set(map(str.strip, world.texts(chat, "--snapshot", "now")))

    changed = shutil.copytree(world.home, world.folder / "changed", symlinks=True)
    troubled = titles.keys() - sound_for(client, titles)
    assert next(iter(titles)) not in troubled  # the untouched one
    assert sorted(map(titles.get, reported)) == sorted(map(titles.get, troubled))

    shutil.rmtree(world.home)
    changed.rename(world.home)
    shutil.rmtree(world.repo)  # so that nothing comes from a snapshot
    world.run("doctor", "--fix", "--yes", code=None)
    mended = {chat: titles[chat] for chat in troubled - found.get("other-provider", set())}
    assert findings(world).keys() <= {"other-provider"}
    assert sorted(map(titles.get, sound_for(client, mended))) == sorted(mended.values())


@pytest.mark.parametrize(
    ("name", "is_made_anew"), [("Kilo", True), *product(("OpenCode", "OpenCode2"), (True, False))]
)
def test_a_chat_that_a_change_of_repository_hides(world, name, is_made_anew):
    def make_repository(message):
        subprocess.run(["git", "init", "--quiet", project], check=True)
        author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(
            ["git", *author, "commit", "--quiet", "--allow-empty", "-m", message], cwd=project, check=True
        )

    def is_listed():
        return client.visit(("shows", {chat: FIRST})) == [[chat]]

    client = Sandbox(name, world.home, project := world.folder / "shop")
    make_repository("first")
    (chat,) = client.visit(("hold", FIRST))
    assert findings(world) == {}
    shutil.rmtree(project / ".git")
    if is_made_anew:
        make_repository("another")
    if name == "Kilo":  # its list goes by the folder
        assert (is_listed(), findings(world)) == (True, {})
        return
    assert (is_listed(), findings(world)) == (False, {"other-workspace": {chat}})
    world.run("doctor", "--fix", "--yes")
    listed, turns = client.visit(("shows", {chat: FIRST}), ("carry_on", chat, SECOND))
    assert (listed, turns[0], findings(world)) == ([chat], ["user", FIRST], {})
