"""Each real client lists and continues what chatbak puts back, and chatbak shows all that was said in it.

A start of a client takes seconds, so its scenes are one test, and each goes on from the last.
`--scene NAME` plays only some.
"""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.clients.table import ROWS
from tests.support.doctor import findings

pytestmark = pytest.mark.clients
ALPHA, BETA, GAMMA = "Alpha has a bug", "Beta needs docs", "Gamma is newer"


def with_replies(prompts):
    """Return the (role, text) of these prompts, each with what the mock model answers."""
    return [
        turn
        for prompt in prompts
        for turn in (
            ("user", prompt),
            ("assistant", f"Mock reply {'after tool' if '[' in prompt else 'to'}: {prompt}"),
        )
    ]


class Story:
    """A client in a home, and what has been typed into each of its chats."""

    def __init__(self, world, row, monkeypatch):
        self.world, self.row, self.monkeypatch, self.steps_taken = world, row, monkeypatch, 0
        self.project = world.home / "code/Café 日本"
        self.client = row.sandbox(row.driver, world.home, self.project)
        subprocess.run(["git", "init", "--quiet", self.project], check=True)
        prompts = [ALPHA, row.tool_prompt]
        self.chat, other = self.client.visit(("hold", *prompts), ("hold", BETA))
        self.prompts = {self.chat: prompts, other: [BETA]}
        self.titles = {self.chat: ALPHA, other: BETA}

    def next_prompt(self, chat):
        self.steps_taken += 1
        self.prompts[chat].append(prompt := f"Now take step{self.steps_taken}")
        return prompt

    def carry_on(self):
        self.client.visit(("carry_on", self.chat, self.next_prompt(self.chat)))

    def save(self):
        assert self.world.snapshot()["warnings"] == []

    @contextmanager
    def project_aside(self):
        """Keep the project's own folder while the home is replaced, since editors know it by its inode."""
        aside = self.project.rename(self.world.folder / "project")
        yield
        self.project.parent.mkdir(exist_ok=True)
        aside.rename(self.project)

    def assert_the_client_agrees(self, *continued):
        """It lists every chat at two starts, and then tells the model all that was said in these."""
        histories = [with_replies(self.prompts[chat]) for chat in continued]
        listing = ("shows", self.titles)
        (first,) = self.client.visit(listing)
        assert set(first) == set(self.titles)
        steps = [("carry_on", chat, self.next_prompt(chat)) for chat in continued]
        second, *sent = self.client.visit(listing, *steps)
        assert set(second) == set(self.titles)
        # Some clients add lines of their own to a prompt.
        said = [[(role, text.partition("\n")[0]) for role, text in turns if role != "tool"] for turns in sent]
        assert said == histories
        assert all(any("hello from the tool" in text for _, text in turns) for turns in sent)

        assert (self.world.lost(), findings(self.world)) == ({}, {})
        found = {chat: (each["listed"], each["project"]) for chat, each in self.world.chats().items()}
        assert found == dict.fromkeys(self.titles, (True, str(self.project)))

    def assert_every_word_is_shown(self):
        world = self.world
        for chat, prompts in self.prompts.items():
            turns = with_replies(prompts)
            messages = world.json("show", chat)["messages"]
            spoken = [(m["role"], m["text"]) for m in messages if m["role"] in ("user", "assistant")]
            assert [(role, text.strip()) for role, text in spoken if text] == turns

            page = world.folder / "export.txt"
            world.run("export", chat, "--to", page, "--overwrite")
            texts = [text for _, text in turns]
            line = re.compile(rf"^(?:You: |Assistant: )?({'|'.join(map(re.escape, texts))})$", re.MULTILINE)
            for shown in (world.run("show", chat).out, page.read_text(encoding="utf-8")):
                assert line.findall(shown.partition("\n")[2]) == texts  # the first line is the title
                assert (self.row.tool_input in shown) == (self.row.tool_prompt in prompts)

        for role, text in with_replies(self.prompts[self.chat]):
            hits = world.json("search", json.dumps(text), "--role", role)["hits"]
            assert self.chat in [hit["id"] for hit in hits]


def deleted(story):
    story.save()
    _, newer = story.client.visit(("delete", story.chat), ("hold", GAMMA))
    story.prompts[newer], story.titles[newer] = [GAMMA], GAMMA
    assert story.world.lost() == {story.chat: "vanished"}
    assert story.world.restore() == {story.chat: "restore"}
    story.assert_the_client_agrees(story.chat)


def lost_list(story):
    story.row.lose_list(story.world.home)
    assert findings(story.world) == {"unlisted": set(story.titles)}
    story.world.run("doctor", "--fix", "--yes")
    story.assert_the_client_agrees(story.chat)


def diverged(story):
    """The home is rolled back, as by a sync program, and the chat goes on from there."""
    world, chat = story.world, story.chat
    with story.project_aside():
        earlier = shutil.copytree(world.home, world.folder / "earlier", symlinks=True, ignore=sockets)
    story.carry_on()
    story.save()
    saved_prompts = list(story.prompts[chat])
    story.prompts[chat].pop()
    with story.project_aside():
        shutil.rmtree(world.home)
        earlier.rename(world.home)
    story.carry_on()
    assert world.restore() == {chat: "copy"}
    (copy,) = world.chats().keys() - story.titles.keys()
    story.prompts[copy], story.titles[copy] = saved_prompts, f"{ALPHA} (restored copy)"
    story.assert_the_client_agrees(copy, chat)


def wiped(story):
    story.save()
    with story.project_aside():
        story.world.wipe()
    assert story.world.restore() == dict.fromkeys(story.titles, "restore")
    story.assert_the_client_agrees(story.chat)


def moved(story):
    story.save()
    old = story.project
    story.project = old.rename(old.with_name("a longer name 🍣 than before"))
    assert findings(story.world) == {"project-moved": set(story.titles)}
    story.world.run("relink", old, story.project, "--yes")
    story.client = story.row.sandbox(story.row.driver, story.world.home, story.project)
    story.assert_the_client_agrees(story.chat)


def another_home(story):
    world, old = story.world, story.project
    story.save()
    home = world.folder / "bo"
    story.project = home / old.relative_to(world.home)
    story.project.parent.mkdir(parents=True)
    old.rename(story.project)
    shutil.rmtree(world.home)
    world.home = home
    story.monkeypatch.setenv("CHATBAK_HOME", str(home))
    story.client = story.row.sandbox(story.row.driver, home, story.project)
    world.restore("--from", world.json("snapshots")["snapshots"][0]["host"]["name"])
    story.assert_the_client_agrees(story.chat)


def sockets(folder, names):
    return [name for name in names if Path(folder, name).is_socket()]


SCENES = (deleted, lost_list, diverged, wiped, moved, another_home)


def as_case(row):
    mark = pytest.mark.always if row.light else pytest.mark.full if row.heavy else pytest.mark.soak
    return pytest.param(row, id=row.driver, marks=mark)


@pytest.mark.parametrize("row", [as_case(row) for row in ROWS])
def test_the_client_agrees_with_chatbak(world, row, monkeypatch, pytestconfig):
    story, chosen = Story(world, row, monkeypatch), pytestconfig.getoption("--scene")
    print(row.driver, story.client.version)  # for the report of a failure
    for scene in SCENES:
        if scene.__name__ not in row.lacks and (not chosen or scene.__name__ in chosen):
            scene(story)
            print(scene.__name__, "passed")
    story.assert_every_word_is_shown()
    assert world.json("status", code=None)["gaps"] == []
