"""The commands that change the apps' data, and `undo`."""

import shutil

from backup_tool.engine.restore.saved_images import SMALLEST_IMAGE
from backup_tool.engine.write.set_aside import set_aside_from
from tests.reliability.scenes.scene import Scene
from tests.support.codex import CodexHome
from tests.support.quick import make_large
from tests.support.world import overwrite


class Change(Scene):
    """A command that changes the apps' data."""

    def recover(self, notices, choice):
        world, state = self.world, self.state()
        assert state in (self.before, self.after) or "did not finish" in notices
        if choice % 2 or "`chatbak undo` first" in world.run(*self.command, code=None).err:
            self.assert_undoes()
            world.run(*self.command)
        assert self.state() == self.after
        assert (world.run("snapshots").err, self.leftovers()) == ("", [])
        self.assert_undoes()

    def assert_undoes(self):
        self.world.undo()
        assert self.state() == self.before
        assert self.world.run("snapshots").err == ""


class Merge(Change):
    def arrange(self):
        self.chat("lost")
        self.claude.chat("lost-claude")
        snapshot = self.save()
        self.harm()
        return ["restore", snapshot, "--yes"]

    def harm(self):
        self.cursor.delete("lost")
        self.claude.delete("lost-claude")
        self.cursor.chat("newer")


class MergeInRollbackMode(Merge):
    def harm(self):
        super().harm()
        self.cursor.sql("PRAGMA journal_mode = DELETE")


class MergeAfterAWipe(Merge):
    def harm(self):
        shutil.rmtree(self.cursor.database.parent)


class MergeIntoTheImage(Merge):
    def arrange(self):
        make_large(self.cursor.install(), SMALLEST_IMAGE + 300)
        return super().arrange()

    def harm(self):
        self.cursor.reinstall("D").chat("newer")


class MergeWithARebuild(Merge):
    def harm(self):
        self.cursor.chat("newer")
        overwrite(self.cursor.database, 0, b"garbage")


class Exact(Merge):
    def arrange(self):
        return [*super().arrange(), "--exact"]

    def harm(self):
        super().harm()
        self.leave_a_wal()


class AnyApp(Change):
    """Set `make_home` in a subclass. Some apps' files are dated as they are restored, so bytes differ."""

    def arrange(self):
        self._chat = self.make_home(self.world.home).chat("c", "one", "two")
        snapshot = self.world.snapshot()["id"]
        self._texts = self.world.texts(self._chat)
        self.world.wipe()
        return ["restore", snapshot, "--yes"]

    def recover(self, notices, choice):
        self.world.run(*self.command)
        assert (self.world.lost(), self.world.texts(self._chat, "--snapshot", "now")) == ({}, self._texts)
        assert (self.state().keys(), self.leftovers()) == (self.after.keys(), [])
        self.assert_undoes()


class Relink(Change):
    def arrange(self):
        self.chat("editor")
        self.cursor.cli_chat("cli", "one", "two")
        self.claude.chat("claude")
        # No paginated history: a second run rightly drops its stale rows, for Codex to make anew.
        CodexHome(self.world.home, mode="legacy").chat("codex", cwd="/p/api")
        self.save()
        # A workspace's id comes from its folder's inode, which must outlast `reset`.
        (project := self.spare / "project").mkdir()
        return ["relink", "/p/api", project, "--yes"]


class Doctor(Change):
    """It takes two steps: the database is rebuilt, and then its chat is listed."""

    def arrange(self):
        self.chat("hidden")
        self.cursor.unlist("hidden")
        self.save()
        overwrite(self.cursor.database, 0, b"garbage")
        return ["doctor", "--fix", "--yes", "--kind", "corrupt", "--kind", "unlisted"]

    def recover(self, notices, choice):
        """After a kill just behind the second step's commit, nothing proves that the app has not written.

        `undo` then refuses to put a corrupt database over logins that may be newer, and names where it is.
        """
        try:
            super().recover(notices, choice)
        except AssertionError as refusal:
            if "may have newer logins" not in str(refusal) or "did not finish" not in notices:
                raise
            (earlier,) = set_aside_from(self.cursor.database)
            assert earlier.read_bytes().startswith(b"garbage")
            self.world.run(*self.command)
            assert set(self.cursor.sidebar()) == {"hidden"}


class ContinueInCodex(Scene):
    """The new chat has a file and a row, and another id at each run."""

    def arrange(self):
        CodexHome(self.world.home).chat("earlier")
        (project := self.spare / "project").mkdir()
        self.cursor.chat("source", "one", "two", "three", "four", project=str(project))
        self.save()
        self._chats = self.world.chats().keys()
        return ["continue", "source", "--in", "codex", "--yes"]

    def is_done(self):
        new = [chat for name, chat in self.world.chats().items() if name not in self._chats]
        ends = [(chat["listed"], chat["damage"], self.world.texts(chat["id"])[1:]) for chat in new]
        return ends == [(True, None, ["two", "three", "four"])]

    def recover(self, notices, choice):
        assert self.state() == self.before or self.is_done() or "did not finish" in notices
        self.world.undo()
        assert (self.state(), self.world.run("snapshots").err) == (self.before, "")
        self.world.run(*self.command)
        assert self.is_done()


class Undo(Scene):
    """Goes before the scene that it takes back."""

    def arrange(self):
        self.world.run(*super().arrange())
        return ["undo", "--yes"]

    def recover(self, notices, choice):
        assert self.state() in (self.before, self.after) or "did not finish" in notices
        self.world.undo()
        assert (self.state(), self.world.run("snapshots").err) == (self.after, "")


class UndoMerge(Undo, Merge):
    pass


class UndoDoctor(Undo, Doctor):
    pass


class UndoRelink(Undo, Relink):
    pass


class UndoExactOnceUsed(Undo, Exact):
    """The restored database has been written to, so it must be set aside whole."""

    def arrange(self):
        command = super().arrange()
        self.leave_a_wal()
        self._used = self.state()[self.cursor.database.relative_to(self.world.home).as_posix()]
        return command

    def recover(self, notices, choice):
        super().recover(notices, choice)
        assert list(self.world.state(self.cursor.database.with_name(".chatbak-set-aside")).values()) == [
            self._used
        ]
