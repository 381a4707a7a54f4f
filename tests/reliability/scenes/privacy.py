"""The commands that keep text out of the repository, or take it out."""

import shutil

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, holders, ids, secret_id
from tests.reliability.scenes.scene import Scene
from tests.support.secrets import GITHUB
from tests.support.world import write


class Erase(Scene):
    def arrange(self):
        self.cursor.chat("private", *PRIVATE)
        self.claude.chat("leaky", WITH_KEY, "ok")
        self.cursor.chat("other", "one", "two")
        self._snapshots = [self.world.snapshot()["id"]]
        self.world.run("nickname", "private", "Initech-deal")
        self.cursor.delete("private")
        self._snapshots.append(self.world.snapshot()["id"])
        self.world.restore()
        return ["erase", "Initech-deal", "--secret", secret_id(self.world), "--yes"]

    def is_done(self):
        return holders(self.world, "Initech", GITHUB) == []

    def recover(self, notices, choice):
        self.assert_the_rest_is_whole()
        if "There is no chat" in (result := self.world.run(*self.command, code=None)).err:
            result = self.world.run("erase", "--yes")  # it had got as far as its last write
        assert (result.code, self.is_done()) == (0, True), result
        self.assert_the_rest_is_whole()

    def assert_the_rest_is_whole(self, *options):
        self.world.run("verify", "--deep", *options)
        assert len(ids(self.world, *options)) == len(self._snapshots)
        for snapshot in self._snapshots:
            assert self.world.texts("other", "--snapshot", snapshot, *options) == ["one", "two"]


class PushAfterErase(Erase):
    def arrange(self):
        erase = super().arrange()
        self.world.run("push", self.world.folder / "drive", "--no-encrypt")
        self.world.run(*erase)
        return ["push"]

    def recover(self, notices, choice):
        elsewhere = ("--repo", self.spare / "pulled")
        self.world.run("pull", self.world.folder / "drive", *elsewhere, code=None)
        self.assert_the_rest_is_whole(*elsewhere)
        shutil.rmtree(self.spare / "pulled")
        self.world.run("push")
        assert self.is_done()
        self.world.run("verify", "--remote")


class Ignore(Scene):
    """The configuration is the user's own file, so it must never be torn."""

    def arrange(self):
        self.cursor.chat("private", *PRIVATE, project="/p/merger")
        self.chat("other")
        self.claude.chat("saved")
        self.world.snapshot("--tool", "claude-code")
        write(self.world.config, "reserve_mb = 0  # mine\n")
        self._config = self.world.config.read_text()
        return ["ignore", "/p/merger"]

    def is_done(self):
        return set(self.world.chats()) == {"other", "saved"} and "# mine" in self.world.config.read_text()

    def recover(self, notices, choice):
        assert self.world.config.read_text() == self._config or self.is_done()
        super().recover(notices, choice)
        assert self.is_done()


class SnapshotWhileIgnoring(Scene):
    """Not even what a killed snapshot leaves behind may hold the project's text."""

    def arrange(self):
        self.world.run(*Ignore.arrange(self))
        self.world.snapshot()
        self.cursor.say("private", "Initech again", "yes")
        self.cursor.say("other", "three", "four")
        self.claude.chat("private-claude", *PRIVATE, project="/p/merger")
        return ["snapshot"]

    def is_done(self):
        return self.world.texts("other", "--snapshot", "latest")[-1] == "four"

    def recover(self, notices, choice):
        assert holders(self.world, "Initech") == []
        super().recover(notices, choice)
        assert (self.is_done(), holders(self.world, "Initech")) == (True, [])
