"""The commands that use a destination."""

import json
import os
import shutil
from pathlib import Path

from backup_tool.engine.offsite.keys import key_file_of
from backup_tool.system import age
from tests.reliability.scenes.scene import Scene, noise
from tests.reliability.scenes.storing import Prune
from tests.support.claude_code import ClaudeHome
from tests.support.cursor import CursorHome
from tests.support.world import size_of, write


class Offsite(Scene):
    """The destination has a key, and is opened by the recovery key, as a passphrase takes seconds."""

    def plug_in(self):
        self.drive, key = self.world.folder / "drive", age.new_secret_key()
        write(self.drive / key_file_of(age.public_key_of(key)), "a locked key")
        os.environ["CHATBAK_PASSPHRASE"] = key

    def pulled(self):
        """The snapshots that another machine would get now. Each of ours must be whole."""
        elsewhere = ("--repo", self.spare / "pulled")
        result = json.loads(self.world.run("pull", self.drive, "--json", *elsewhere, code=None).out)
        assert "error" not in result or "index.json" in result["error"]["message"], result
        snapshots = {each["id"] for each in self.world.json("snapshots", *elsewhere)["snapshots"]}
        for snapshot in snapshots & self.saved.keys():
            self.assert_restores(snapshot, self.saved[snapshot], *elsewhere)
        shutil.rmtree(self.spare / "pulled")
        return snapshots


class Push(Offsite):
    def arrange(self):
        self.plug_in()
        write(self.claude.root / "plans/plan.md", noise("plan", 10 + self.ballast))
        self.claude.chat("c")
        self.save()
        return ["push", self.drive]

    def is_done(self):
        return self.pulled() == {each["id"] for each in self.world.json("snapshots")["snapshots"]}

    def recover(self, notices, choice):
        self.pulled()
        super().recover(notices, choice)
        assert self.is_done()
        self.world.run("verify", "--remote")


class PushAndPrune(Push):
    def arrange(self):
        self.plug_in()
        prune = Prune.arrange(self)
        self.world.run("push", self.drive)
        self.world.run(*prune)
        return ["push", "--prune"]

    def recover(self, notices, choice):
        assert self.pulled() >= self.saved.keys()
        super().recover(notices, choice)
        assert size_of(self.drive) < 1.2 * size_of(self.world.home)


class Pull(Offsite):
    def arrange(self):
        self.world.run(*Push.arrange(self))
        self._pushed, self.saved = self.saved, {}
        shutil.rmtree(self.world.repo)
        shutil.rmtree(Path.home())
        Path.home().mkdir()
        self.claude.chat("since")
        self.save()
        return ["pull", self.drive]

    def is_done(self):
        for each in self._pushed.items():
            self.assert_restores(*each)
        return True

    def recover(self, notices, choice):
        super().recover(notices, choice)
        assert self.is_done()


class Sync(Offsite):
    """Another computer has a new chat in each app, and has gone on with one that both have."""

    def arrange(self):
        self.plug_in()
        home, command = self.spare / "desktop", ["sync", self.drive, "--yes"]
        theirs = (*command, "--home", home, "--repo", self.spare / "desktop repo")
        ClaudeHome(home).chat("shared", "one", "two")
        self.world.run(*theirs)
        self.chat("own")
        self.world.run(*command)
        self.save()
        ClaudeHome(home).chat("shared", "one", "two", "three", "four")
        ClaudeHome(home).chat("theirs", "five", "six")
        CursorHome(home).chat("editor", "seven", "eight")
        self.world.snapshot(*theirs[3:])
        self.world.run(*theirs)
        self.claude.chat("unsent", "nine", "ten")
        return command

    def recover(self, notices, choice):
        assert self.state() in (self.before, self.after) or "did not finish" in notices
        if choice % 2 and "did not finish" in notices:
            self.world.undo()
            assert self.state() == self.before
        self.world.run(*self.command)
        assert (self.state(), self.world.lost(), self.world.run("snapshots").err) == (self.after, {}, "")
        self.world.run("verify", "--remote")
        elsewhere = ("--repo", self.spare / "pulled")
        self.world.run("pull", self.drive, *elsewhere)
        assert self.world.texts("unsent", "--home", self.spare / "desktop", *elsewhere) == ["nine", "ten"]
        shutil.rmtree(self.spare / "pulled")
