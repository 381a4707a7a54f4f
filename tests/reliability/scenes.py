"""Each command that writes, set up with work to do, and what must hold however it is cut short."""

import json
import os
import random
import shutil
from contextlib import closing
from pathlib import Path

import apsw

from backup_tool.engine.offsite.keys import key_file_of
from backup_tool.engine.restore.saved_images import SMALLEST_IMAGE
from backup_tool.system import age
from tests.engine.retention.test_markers import saved
from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.quick import make_large
from tests.support.world import in_place, numbers, overwrite, size_of, tree, write


class Scene:
    """`arrange` returns the command. `recover` does what a user would do next, and checks each step."""

    def __init__(self, world, spare, ballast=0):
        """`spare` is a folder outside the world. `ballast` is a number of bytes that make the work last."""
        self.world, self.spare, self.ballast = world, spare, ballast
        self.cursor, self.claude = CursorHome(world.home), ClaudeHome(world.home)
        self.saved = {}
        """The home's state, by the snapshot that must give it back."""
        self.command = [str(word) for word in self.arrange()]
        self.before, self._files = self.state(), tree(world.home)
        shutil.copytree(world.folder, spare / "pristine")
        world.run(*self.command)
        self.after = self.state()
        self.reset()

    def reset(self):
        shutil.rmtree(self.world.folder)
        shutil.copytree(self.spare / "pristine", self.world.folder)

    def check(self, result, choice):
        """`result` is None after a kill. `choice` is a number that picks one of the ways to recover."""
        if result:
            assert result.code in (0, 1, 3, 130), result
            assert not any(word in result.err + result.out for word in ("Traceback", "Unexpected")), result
            assert result.code or self.is_done(), result
        notices = "".join(self.assert_restores(*each) for each in self.saved.items())
        self.recover(notices, choice)
        self.world.run("verify", "--deep")
        assert self.leftovers() == []

    def is_done(self):
        return self.state() == self.after

    def recover(self, notices, choice):
        assert tree(self.world.home) == self._files
        self.world.run(*self.command)

    def assert_restores(self, snapshot, state, *options):
        """Returns what chatbak said on the side."""
        self.world.run("verify", "--deep", *options)
        notices = self.world.run("restore", snapshot, "--to", self.spare / "out", *options).err
        assert self.world.state(self.spare / "out") == state
        shutil.rmtree(self.spare / "out")
        return notices

    def leftovers(self):
        paths = (path.relative_to(self.world.folder) for path in self.world.folder.rglob("*"))
        return [
            path
            for path in paths
            if path.name.startswith(".chatbak-new-")
            or ("tmp" in path.parts[:-1] and ".gemini" not in path.parts)  # which keeps its chats there
        ]

    def state(self):
        """Read from a copy, since opening a database recovers it, and that is for chatbak to cope with."""
        copy = shutil.copytree(self.world.home, self.spare / "copy")
        try:
            return in_place(self.world.state(copy))
        finally:
            shutil.rmtree(copy)

    def save(self):
        snapshot = self.world.snapshot()["id"]
        self.saved[snapshot] = self.state()
        return snapshot

    def chat(self, name):
        self.cursor.chat(name, f"about {name}")
        for number in range(self.ballast // 100_000):
            self.cursor.put(f"checkpointId:{name}:{number}", noise(f"{name}{number}", 100_000))

    def leave_a_wal(self):
        """As when Cursor crashes: its last commit is in the WAL alone."""
        with closing(apsw.Connection(str(self.cursor.database))) as database:
            database.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            database.execute("INSERT INTO ItemTable VALUES ('only.in.the.wal', '1')")


def noise(seed, size=300_000):
    return random.Random(seed).randbytes(size)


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


class Prune(Scene):
    """The first snapshot shares a frame between a file that lasts and one that was rewritten."""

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


SCENES = [
    *(FirstSnapshot, LaterSnapshot, QuickSnapshot),
    *(Merge, MergeInRollbackMode, MergeAfterAWipe, MergeIntoTheImage, MergeWithARebuild, Exact),
    *(Relink, Doctor, UndoMerge, UndoDoctor, UndoRelink, UndoExactOnceUsed),
    *(Prune, Import, ImportAFolder, Push, PushAndPrune, Pull),
]
