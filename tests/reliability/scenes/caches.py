"""The commands that write only a cache. One that is half written must never give a wrong answer."""

import json
from pathlib import Path

from tests.reliability.scenes.scene import Scene
from tests.support.secrets import ANTHROPIC, GITHUB
from tests.support.world import tree


class Query(Scene):
    """A command that prints JSON. `answer` takes from that what must be `expected`."""

    needs_room = False

    def check(self, result, choice):
        if result and not result.code:
            assert self.answer(json.loads(result.out)) == self.expected, result
        super().check(result, choice)

    def recover(self, notices, choice):
        super().recover(notices, choice)
        assert self.answer(json.loads(self.world.run(*self.command).out)) == self.expected


class FirstSearch(Query):
    expected = ("lost", "on-disk")

    def arrange(self):
        self.chat("other")
        self.cursor.chat("lost", "the walrus", "two")
        self.save()
        self.cursor.delete("lost")
        self.claude.chat("on-disk", "another walrus", "two")
        return ["search", "walrus", "--json"]

    def answer(self, document):
        return tuple(sorted(hit["id"] for hit in document["hits"]))


class LaterSearch(FirstSearch):
    expected = ("lost", "other")

    def arrange(self):
        self.world.run(*(command := super().arrange()))
        self.claude.delete("on-disk")
        self.cursor.say("other", "a third walrus", "four")
        return command


class Secrets(Query):
    expected = (("in-cursor",), ("in-claude",))

    def arrange(self):
        self.chat("other")
        self.claude.chat("in-claude", f"Use {GITHUB}", "ok")
        self.cursor.chat("in-cursor", f"Use {ANTHROPIC}", "ok")
        self.save()
        return ["secrets", "--json"]

    def answer(self, document):
        secrets = sorted(document["secrets"], key=lambda secret: secret["kind"])
        return tuple(tuple(chat["id"] for chat in secret["chats"]) for secret in secrets)

    def recover(self, notices, choice):
        assert not any(GITHUB.encode() in data for data in tree(Path.home()).values())
        super().recover(notices, choice)
