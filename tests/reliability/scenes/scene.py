"""What must hold of any command, however it is cut short."""

import random
import shutil
from contextlib import closing

import apsw

from tests.support.claude_code import ClaudeHome
from tests.support.cursor import CursorHome
from tests.support.programs import Programs
from tests.support.world import in_place, tree


class Scene:
    """`arrange` returns the command. `recover` does what a user would do next, and checks each step."""

    needs_room = True
    """Whether the command must fail on a disk without one free byte."""

    def __init__(self, world, spare, ballast=0):
        """`spare` is a folder outside the world. `ballast` is a number of bytes that make the work last."""
        self.world, self.spare, self.ballast = world, spare, ballast
        self.cursor, self.claude = CursorHome(world.home), ClaudeHome(world.home)
        self.programs = Programs(spare / "programs").folder
        """The stand-ins for other programs. No fault strikes there."""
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
        for installed in (*self.programs.glob("*.job"), *self.programs.glob("*.vsix")):
            installed.unlink()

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
