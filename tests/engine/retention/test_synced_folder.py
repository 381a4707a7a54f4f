"""A repository is in a folder that a service syncs, so another computer's lock cannot be seen."""

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.world import write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("folder", "other", "holds_back"),
    [("Dropbox", "writes", True), ("Dropbox", "is pulled", False), ("shared", "writes", False)],
)
def test_a_scheduled_prune_holds_back(world, claude, programs, clock, monkeypatch, folder, other, holds_back):
    world.repo = world.folder / folder / "repo"
    monkeypatch.setenv("CHATBAK_REPO", str(world.repo))
    write(
        world.config,
        "[alert]\ndesktop = false\n[keep]\nlast = 1\nhourly = 0\ndaily = 0\nweekly = 0\nmonthly = 0\n",
    )
    claude.chat("ours")
    first = world.repo / f"snapshots/{world.snapshot()['id']}.json"
    ClaudeHome(home := world.home / "desktop").chat("theirs")
    if other == "writes":
        world.snapshot("--home", home)
    else:
        desktop, drive = ("--home", home, "--repo", world.folder / "desktop repo"), world.folder / "drive"
        world.snapshot(*desktop)
        world.run("push", drive, "--no-encrypt", *desktop)
        world.run("pull", drive)
    clock.wait(8)
    world.api().run_unattended()
    assert first.exists() == holds_back
    assert ("Dropbox shares" in world.run("status", code=None).out) == holds_back
    world.run("prune")
    assert not first.exists()
