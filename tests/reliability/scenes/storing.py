"""The commands that add snapshots to the repository, or remove some."""

import shutil

from tests.engine.retention.test_markers import saved
from tests.reliability.scenes.scene import Scene, noise
from tests.support.quick import make_large
from tests.support.world import numbers, size_of, write


class FirstSnapshot(Scene):
    def arrange(self):
        self.chat("new")
        self.claude.chat("new-claude")
        return ["snapshot"]

    def is_done(self):
        self.assert_restores("latest", self.before)
        return True

    def recover(self, notices, choice):
        super().recover(notices, choice)
        self.assert_restores("latest", self.before)


class LaterSnapshot(FirstSnapshot):
    def arrange(self):
        self.chat("old")
        self.save()
        return super().arrange()


class QuickSnapshot(Scene):
    def arrange(self):
        self.chat("old")
        self.chat("other")
        make_large(self.cursor)
        self.claude.chat("c")
        self.save()
        self.cursor.chat("new", "one", "two")
        self.world.snapshot("--quick")
        self.cursor.say("new", "three", "four")
        self.claude.say("c", "three", "four")
        return ["snapshot", "--quick"]

    def is_done(self):
        newest = self.world.json("snapshots", "--quick")["snapshots"][-1]["id"]
        return all(self.world.texts(chat, "--snapshot", newest)[-1] == "four" for chat in ("new", "c"))

    def recover(self, notices, choice):
        super().recover(notices, choice)
        assert self.is_done()


class Prune(Scene):
    """The first snapshot shares a frame between a file that lasts and one that was rewritten."""

    needs_room = False

    def arrange(self):
        self.claude.chat("c")
        write(self.claude.root / "plans/lasting.md", noise("lasting", 30_000 + self.ballast))
        for version in range(3):
            write(self.claude.root / "plans/rewritten.md", numbers(30_000 + self.ballast, version))
            write(self.claude.root / "plans/note.md", f"note {min(version + 1, 2)} of 2")
            self.saved.clear()
            self.save()
        return ["prune", "--keep-last", 1]

    def recover(self, notices, choice):
        write(self.claude.root / "plans/again.md", numbers(30_000, 0))  # bytes that may have just been zeroed
        snapshot = self.save()
        self.world.run(*self.command)
        self.assert_restores(snapshot, self.saved.pop(snapshot))
        assert size_of(self.world.repo / "packs") < 1.1 * size_of(self.world.home)
        text = saved(self.world)
        assert [text.count(b"note %d of 2" % version) for version in (1, 2)] == [1, 1]


class PruneADatabase(Scene):
    """Rows that no chat names are left only in a full snapshot and a quick one, which both go."""

    def arrange(self):
        self.chat("c")
        make_large(self.cursor)
        self.cursor.put("checkpointId:c:draft", {"text": "only in the full one"})
        self.world.snapshot()
        self.cursor.put("checkpointId:c:draft", {"text": "only in the quick one"})
        self.cursor.say("c", "three", "four")
        self.world.snapshot("--quick")
        self.cursor.remove("checkpointId:c:draft")
        self.save()
        return ["prune", "--keep-last", 1]

    def is_done(self):
        return [each["reason"] for each in self._snapshots()] == ["reduced", "manual"]

    def recover(self, notices, choice):
        self._assert_nothing_is_lost()
        super().recover(notices, choice)
        self._assert_nothing_is_lost()
        assert {each["reason"] for each in self._snapshots()} == {"reduced", "manual"}

    def _snapshots(self):
        return self.world.json("snapshots", "--quick")["snapshots"]

    def _assert_nothing_is_lost(self):
        text = saved(self.world, *(each["id"] for each in self._snapshots()))
        assert (b"only in the full one" in text, b"only in the quick one" in text) == (True, True)


class Import(Scene):
    def arrange(self):
        self.chat("archived")
        self.cursor.sql("DELETE FROM ItemTable WHERE key GLOB 'cursorAuth/*'")  # an archive leaves it out
        self._held, source = self.state(), self.source()
        self.world.wipe()
        self.claude.chat("own")
        self.save()
        return ["import", source]

    def source(self):
        elsewhere = ("--repo", self.spare / "other")
        self.world.snapshot(*elsewhere)
        self.world.run("archive", "latest", self.spare / "chats.tar.zst", *elsewhere)
        return self.spare / "chats.tar.zst"

    def recover(self, notices, choice):
        super().recover(notices, choice)
        imports = {each["id"] for each in self.world.json("snapshots")["snapshots"]} - self.saved.keys()
        assert imports
        for snapshot in imports:
            self.assert_restores(snapshot, self._held)


class ImportAFolder(Import):
    def source(self):
        return shutil.copytree(self.world.home, self.spare / "old home")
