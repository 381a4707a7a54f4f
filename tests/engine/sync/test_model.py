"""Three computers chat, delete, prune and sync in a random order, and must end up agreeing."""

import shutil
from collections import defaultdict
from itertools import count

import pytest

from backup_tool.engine.history.matches import Matches
from backup_tool.engine.sync.past import Past
from tests.engine.sync.computers import HOMES, Computer
from tests.support.effort import chance_for
from tests.support.world import tree

TOOLS = ("claude", "codex", "cursor", "gemini", "opencode", "pi")
# A snapshot distrusts the times of a file that is under three seconds old, and a later one records them.
pytestmark = pytest.mark.usefixtures("files_have_settled")

WEIGHTS = {"start": 1, "go_on": 8, "delete": 1.2, "sync": 8, "prune": 0.7}


class Model:
    """Every text is unique, so a chat's first text names its family, and its list of texts is its branch."""

    def __init__(self, folder, seed, apps):
        self.computers = [Computer(folder, system) for system in HOMES]
        self.chance, self.apps, self._numbers = chance_for(f"sync {seed}"), apps, count()
        self.deleted = defaultdict(set)
        """By computer, the ids of the chats that it deleted, and the texts that went with them."""
        self.thinned = set()
        """Each computer and family in which it deleted a chat."""

    def run(self, steps):
        first = self.computers[0]
        for app in self.apps:
            first.apps[app].start(*self._turn())
        for computer in self.computers:
            self.sync(computer)
        for _ in range(steps):
            (step,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
            getattr(self, step)(self.chance.choice(self.computers))
        self.converge()

    def start(self, computer):
        computer.apps[self.chance.choice(self.apps)].start(*self._turn())

    def go_on(self, computer):
        if chats := sorted(self._chats(computer).items(), key=lambda item: item[1]):
            (app, chat), _ = self.chance.choice(chats)
            computer.apps[app].say(chat, *self._turn())

    def delete(self, computer):
        if chats := sorted(self._chats(computer).items(), key=lambda item: item[1]):
            (app, chat), texts = self.chance.choice(chats)
            computer.apps[app].delete(chat)
            self.deleted[computer].add(chat)
            if not any(texts[-1] in other for other in self._chats(computer).values()):
                self.deleted[computer].add(texts[-1])
            self.thinned.add((computer, texts[0]))

    def prune(self, computer):
        computer.api().snapshot()
        computer.api().prune(keep={"last": 1})
        shutil.rmtree(computer.folder / "cache")

    def sync(self, computer):
        before, result = self._chats(computer), computer.sync()
        after = self._chats(computer)
        for key, texts in before.items():
            assert after[key][: len(texts)] == texts, "a message was lost"
        for (app, chat), texts in after.items():
            assert self.deleted[computer].isdisjoint([chat, *texts]), "a deletion was undone"
            assert computer.apps[app].project_of(chat) == str(computer.project)
        assert not list(computer.home.rglob("*.damaged-*"))
        assert {outcome.action for outcome in result.plan.chats} <= {"restore", "copy"}
        return result

    def converge(self):
        """Two rounds bring everything everywhere, and the third only tells the others so."""
        for computer in self.computers * 2:
            self.sync(computer)
        self._check_branches()
        for computer in self.computers * 2:
            assert not self.sync(computer).plan.changes
        for computer in self.computers:
            places = (computer.home, computer.repo, computer.destination)
            files = list(map(tree, places))
            computer.sync()
            assert list(map(tree, places)) == files, "a further sync wrote something"

    def _check_branches(self):
        found = {computer: self._chats(computer) for computer in self.computers}
        branches = {(app, texts) for chats in found.values() for (app, _), texts in chats.items()}
        longest = {(app, texts) for app, texts in branches if not _is_behind(texts, [t for _, t in branches])}
        for computer, chats in found.items():
            here = list(chats.values())
            assert len(set(here)) == len(here), "a chat was multiplied"
            assert not any(_is_behind(texts, here) for texts in here), "a chat was multiplied"
            for _, texts in longest:
                assert texts in here or (computer, texts[0]) in self.thinned, "a message did not arrive"

    def _chats(self, computer):
        return {
            (a, chat): tuple(texts) for a in self.apps for chat, texts in computer.apps[a].chats().items()
        }

    def _turn(self):
        number = next(self._numbers)
        return f"question {number}", f"answer {number}"


def _is_behind(texts, others):
    return any(other[: len(texts)] == texts != other for other in others)


def test_three_computers_converge(tmp_path):
    Model(tmp_path, "quick", ["claude", "cursor"]).run(12)


@pytest.mark.slow
@pytest.mark.parametrize("app", TOOLS)
def test_each_app_converges(tmp_path, app):
    Model(tmp_path, app, [app]).run(50)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(20))
def test_all_apps_converge_together(tmp_path, seed):
    Model(tmp_path, seed, list(TOOLS)).run(100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method", "fault", "deletes", "complaint"),
    [
        (Matches, "family_of", lambda _self, key: key, 0, "multiplied"),
        (Past, "_versions", lambda _self, _chat: set(), WEIGHTS["delete"], "deletion was undone"),
    ],
    ids=["copies unknown", "no memory"],
)
def test_the_model_notices_a_faulty_sync(tmp_path, monkeypatch, kind, method, fault, deletes, complaint):
    monkeypatch.setitem(WEIGHTS, "delete", deletes)
    monkeypatch.delenv("SAMPLE_SEED")
    monkeypatch.setattr(kind, method, fault)
    with pytest.raises(AssertionError, match=complaint):
        Model(tmp_path, "faulty", ["claude"]).run(40)
