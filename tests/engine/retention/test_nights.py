"""Many nights of work, loss and upkeep. Every message that any snapshot saw must still come back."""

import itertools
import random
import shutil

import pytest

from tests.engine.retention.test_markers import saved
from tests.support.effort import rounds
from tests.support.world import size_of, write

WORDS = "the a test fails build cache login retry branch merge slow query index token fix rename".split()  # noqa: SIM905


class Life:
    def __init__(self, world, apps, seed):
        self.world, self.apps, self.rng = world, apps, random.Random(seed)
        self.texts = (f"text {number}" for number in itertools.count())
        self.chats = {}
        """By id: the app, the texts on disk, and what the transcript was after each turn."""
        self.note = [self.sentence() for _ in range(12)]

    def sentence(self):
        return f"{next(self.texts)}: {' '.join(self.rng.choices(WORDS, k=12))}."

    def rewrite(self, claude, cursor):
        """Change a line of a note and a row that no chat names. Returns the new texts."""
        self.note[self.rng.randrange(len(self.note))] = line = self.sentence()
        write(claude.root / "projects/-p-api/memory/MEMORY.md", "\n".join(self.note))
        if not cursor.database.exists():
            cursor.install()
        cursor.put("composer.draft", {"text": (draft := self.sentence())})
        return {line, draft}

    def day(self):
        for act in self.rng.choices([self.create, self.grow, self.shrink, self.delete], [5, 7, 1, 4], k=2):
            act(self.rng.choice(sorted(self.chats))) if self.chats else self.create(None)

    def create(self, _):
        app, turn = self.rng.choice(self.apps), self.turn()
        chat = app.chat(next(self.texts).replace(" ", "-") + "-chat", *turn)
        self.chats[chat] = app, turn, [self.file(app, chat)]

    def grow(self, chat):
        app, texts, files = self.chats[chat]
        texts += self.turn()
        app.say(chat, *texts[-2:])
        files.append(self.file(app, chat))

    def shrink(self, chat):
        app, texts, files = self.chats[chat]
        if len(files) > 1:
            del texts[-2:], files[-1]
            write(app.paths[chat], files[-1]) if files[-1] else app.say(chat, after=len(texts))

    def delete(self, chat):
        self.chats.pop(chat)[0].delete(chat)

    def turn(self):
        return [next(self.texts), next(self.texts)]

    def file(self, app, chat):
        return app.paths[chat].read_bytes() if hasattr(app, "paths") else None


def report_the_cost_of_partial_snapshots(world):
    """Print the size of the repository, and of a copy with its whole snapshots alone."""
    copy = shutil.copytree(world.repo, world.folder / "whole snapshots alone")
    for manifest in world.api().snapshots():
        if manifest.is_partial:
            (copy / f"snapshots/{manifest.id}.json").unlink()
    world.run("prune", "--repo", copy, "--accept-missing")
    print(f"{size_of(world.repo):,} bytes, and {size_of(copy):,} without the partial snapshots")


@pytest.mark.slow
@pytest.mark.parametrize(("nights", "seed"), rounds([(40, 0)], [(40, 0), (400, 1)]))
def test_every_message_survives(
    world, claude, codex, cursor, clock, programs, files_have_settled, nights, seed
):
    life, seen, taken = Life(world, [claude, codex, cursor], seed), {}, 0
    write(world.config, "[alert]\ndesktop = false\n" + "[keep]\ndaily = 3\nweekly = 2\n" * (nights < 100))
    life.create(None)
    world.snapshot()
    rewritten = set()
    jumps = {nights // 5: 900, nights // 5 + 2: -900, nights * 3 // 4: -45}
    for night in range(nights):
        clock.wait(1 + jumps.get(night, 0))
        if night == nights // 2:
            world.wipe()
            life.chats.clear()
        else:
            life.day()
            rewritten |= life.rewrite(claude, cursor)
        run = world.api().run_unattended()
        assert (run.failure, bool(run.snapshot)) == (None, True)
        taken += 1
        for chat, (_, texts, _) in life.chats.items():
            seen.setdefault(chat, set()).update(texts)

    world.run("prune")
    everything = saved(world)
    assert {text for text in rewritten if text.encode() not in everything} == set()
    report_the_cost_of_partial_snapshots(world)
    snapshots = [manifest.id for manifest in world.api().snapshots() if not manifest.is_partial]
    assert len(snapshots) < taken * 0.7
    assert world.json("verify", "--deep")["ok"]
    for snapshot in snapshots:  # into an empty home, and read from there
        world.wipe()
        world.restore(snapshot)
        for chat, listed in world.chats("--snapshot", "now").items():
            assert listed["listed"]
            if seen.get(chat):
                seen[chat] -= set(world.texts(f"{listed['tool']}:{chat}", "--snapshot", "now"))
    assert {chat: texts for chat, texts in seen.items() if texts} == {}
