"""Any order of edits, losses, snapshots, restores, undos and prunes, beside a model of what must hold."""

import itertools
import shutil
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.effort import rounds
from tests.support.world import World, write

TOOLS = ("cursor", "claude-code", "codex")
NUMBERS = st.integers(0, 11)


def drop_lines(path, count):
    write(path, b"".join(path.read_bytes().splitlines(keepends=True)[:-count]))


def pick(choices, number):
    return list(choices)[number % len(choices)]


class Life(RuleBasedStateMachine):
    """The model knows a chat only as its list of messages."""

    def __init__(self, folder, steps):
        super().__init__()
        self.world, self.steps = World(folder), steps
        self.chatbak, home = self.world.api(), self.world.home
        self.apps = dict(zip(TOOLS, (CursorHome(home), ClaudeHome(home), CodexHome(home)), strict=True))
        self.words = (f"word {number}" for number in itertools.count())
        self.tools, self.disk, self.hidden = {}, {}, set()
        self.saved = {}
        """The fullest version of each chat that any snapshot has held."""
        self.snapshots = {}
        """The files and rows of each that is left."""
        self.restores = []
        """For each that is not undone, how the chats that it changed were before and after."""

    def lost(self):
        shorter = {chat for chat, texts in self.saved.items() if len(self.disk.get(chat, ())) < len(texts)}
        return shorter | self.hidden

    def healthy(self):
        return [chat for chat in self.disk if chat not in self.lost()]

    def state_of(self, chat):
        return self.disk.get(chat), chat in self.hidden

    def set_state(self, chat, texts, is_hidden):
        self.disk.update({chat: texts}) if texts else self.disk.pop(chat, None)
        self.hidden.add(chat) if is_hidden else self.hidden.discard(chat)

    def read(self, chat):
        with self.chatbak.show(f"{self.tools[chat]}:{chat}", "now") as messages:
            return [message.text for message in messages]

    @initialize()
    def begin(self):
        for tool in TOOLS:
            self.start(tool)
        self.snapshot()

    @precondition(lambda self: len(self.tools) < 6)
    @rule(tool=st.sampled_from(TOOLS))
    def start(self, tool):
        texts = list(itertools.islice(self.words, 4))
        chat = self.apps[tool].chat(f"chat-{len(self.tools)}", *texts)
        self.tools[chat], self.disk[chat] = tool, texts

    @precondition(healthy)
    @rule(number=NUMBERS)
    def go_on(self, number):
        chat, texts = pick(self.healthy(), number), list(itertools.islice(self.words, 2))
        where = {} if self.tools[chat] == "codex" else {"after": len(self.disk[chat])}
        self.apps[self.tools[chat]].say(chat, *texts, **where)
        self.disk[chat] = self.disk[chat] + texts
        self.steps["edits"] += 1

    @precondition(lambda self: self.disk)
    @rule(number=NUMBERS, way=st.sampled_from(["deleted", "cut short", "hidden"]))
    def lose(self, number, way):
        chat = pick(self.disk, number)
        tool, texts = self.tools[chat], self.disk[chat]
        app = self.apps[tool]
        if way == "hidden" and tool == "cursor" and chat in self.saved:
            app.unlist(chat)
            self.hidden.add(chat)
        elif way == "cut short" and tool != "cursor" and len(texts) > 2:
            drop_lines(app.paths[chat], 4 if tool == "codex" else 2)
            self.disk[chat] = texts[:-2]
        else:
            app.delete(chat)
            self.set_state(chat, None, False)
        self.steps["losses"] += 1

    @rule()
    def snapshot(self):
        self.snapshots[self.chatbak.snapshot().manifest.id] = self.world.state()
        for chat, texts in self.disk.items():
            self.saved[chat] = max(self.saved.get(chat, []), texts, key=len)
        self.steps["snapshots"] += 1

    @precondition(lost)
    @rule(number=st.none() | NUMBERS)
    def restore(self, number):
        named = [] if number is None else [pick(sorted(self.lost()), number)]
        plan = self.chatbak.restore(chats=[f"{self.tools[chat]}:{chat}" for chat in named])
        assert (plan.applied, plan.partial) == (True, False)
        changes = {}
        for chat in named or self.lost():
            before = self.state_of(chat)
            self.set_state(chat, max(self.disk.get(chat, []), self.saved[chat], key=len), False)
            changes[chat] = before, self.state_of(chat)
        self.restores.append(changes)
        self.steps["restores"] += 1

    @precondition(lambda self: self.restores)
    @rule()
    def undo(self):
        """A chat that has changed since stays as it is."""
        self.chatbak.undo()
        for chat, (before, after) in self.restores.pop().items():
            if self.state_of(chat) == after:
                self.set_state(chat, *before)
        self.steps["undos"] += 1

    @precondition(lambda self: len(self.snapshots) > 1)
    @rule(keep=st.integers(1, 2))
    def prune(self, keep):
        newest = list(self.snapshots)[-keep:]
        for manifest in self.chatbak.prune(keep={"last": keep}).removed:
            assert manifest.id not in newest
            del self.snapshots[manifest.id]
            self.steps["snapshots pruned"] += 1
        self.steps["prunes"] += 1

    @invariant()
    def the_disk_is_as_in_the_model(self):
        entries = [entry.chat for entry in self.chatbak.chats("now")]
        found = {chat.id: self.read(chat.id) for chat in entries if not chat.remnant}
        assert found == self.disk
        listed = {
            *self.apps["cursor"].sidebar(),
            *self.apps["claude-code"].listed(),
            *self.apps["codex"].listed(),
        }
        assert listed == self.disk.keys() - self.hidden

    @invariant()
    def the_losses_are_as_in_the_model(self):
        assert {change.chat.id for change in self.chatbak.lost()} == self.lost()
        self.steps["steps"] += 1

    def teardown(self):
        if self.snapshots:
            assert self.chatbak.verify(deep=True).ok
            for name, state in self.snapshots.items():
                self.chatbak.unpack(name, self.world.folder / name)
                assert self.world.state(self.world.folder / name) == state
            self.snapshot()
            self.prune(1)
            self.world.wipe()
            self.chatbak.restore()
            assert {chat: self.read(chat) for chat in self.saved} == self.saved
        shutil.rmtree(self.world.folder)
        self.steps["lives"] += 1


@pytest.mark.slow
def test_nothing_that_a_snapshot_saw_is_ever_lost(tmp_path):
    folders, steps = (tmp_path.resolve() / str(number) for number in itertools.count()), Counter()
    effort = settings(
        max_examples=rounds(4, 40),
        stateful_step_count=rounds(20, 30),
        phases=[Phase.generate],  # shrinking would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Life(next(folders), steps), settings=effort)
    print(dict(steps))
    assert all(steps[kind] for kind in ("edits", "losses", "snapshots", "restores", "undos", "prunes"))
