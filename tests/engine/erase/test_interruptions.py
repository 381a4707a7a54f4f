"""An error, a full disk, Ctrl-C or sudden death at each system call of `erase`, and of the push after it."""

import pytest

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, holders, ids, secret_id
from tests.reliability.conftest import stage
from tests.reliability.scenes import Scene
from tests.reliability.system_calls import needs_seccomp
from tests.reliability.test_every_write import FAULTS, calls_of, kill_9, strike
from tests.support.effort import chance_for, rounds
from tests.support.secrets import GITHUB

__all__ = ["stage"]
pytestmark = needs_seccomp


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
        elsewhere = ("--repo", self.spare / f"pulled-{choice}")
        self.world.run("pull", self.world.folder / "drive", *elsewhere, code=None)
        self.assert_the_rest_is_whole(*elsewhere)
        self.world.run("push")
        assert self.is_done()
        self.world.run("verify", "--remote")


@pytest.mark.slow
def test_a_kill_between_two_snapshots(stage):
    scene = stage(Erase)
    commits = [
        n for n, c in enumerate(calls_of(scene)) if c.kind == "rename" and "snapshots" in c.paths[1].parts
    ]
    strike(scene, kill_9, commits[1])


@pytest.mark.soak
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", [Erase, PushAfterErase])
def test_a_fault_at_any_call(stage, kind, fault):
    scene = stage(kind)
    moments = range(len(calls_of(scene)))
    for moment in sorted(chance_for(fault.__name__).sample(moments, rounds(4, len(moments)))):
        strike(scene, fault, moment)
    print(f"{rounds(4, len(moments))} of {len(moments)} calls")
