"""A large loss or restore fits on one screen."""

import pytest

from backup_tool.wording import folded
from tests.support.doctor import chat_in, folder_id
from tests.support.world import HOLD, linux_only

SCREEN = 24


@pytest.fixture
def wiped(world, claude, cursor):
    for number in range(39):
        claude.chat(f"c{number}", f"Question {number}", project=str(world.home / f"code/p{number}"))
    cursor.chat("u")
    world.snapshot()
    world.wipe()
    (world.home / "code").mkdir()


def test_after_a_wipe(world, wiped):
    for command in (["lost"], ["diff", "latest"], ["restore", "--dry-run"]):
        brief, whole = world.run(*command).out, world.run(*command, "--verbose").out
        assert len(brief.splitlines()) <= SCREEN
        assert all(piece in brief for piece in ("39 chats", "Claude Code", "Cursor", "more projects"))
        assert all(f"c{number}" in whole for number in range(39))
    for command in (["snapshot"], ["restore", "--yes"], ["doctor"]):
        result = world.run(*command, code=None)
        assert len((result.out + result.err).splitlines()) <= SCREEN
    for command in ("doctor", "status"):
        result = world.json(command)
        assert (result["findings"], sum("39 projects" in note for note in result["warnings"])) == ([], 1)
    assert len(world.json("doctor", "--kind", "project-moved", code=4)["findings"]) == 39


def test_like_warnings_are_one_line():
    gone = [f"/Ada/Application Support/{name} is gone." for name in "abc"]
    others = [f"/a/b {verb} and cannot be put in /c" for verb in ("is torn", "is locked", "is too large")]
    counted = f"{gone[0]} (And 2 more like it, which --json lists.)"
    assert list(folded([*gone, *others])) == [counted, *others]


def test_doctor_has_one_guess_for_all_apps(world, claude, cursor):
    (old := world.home / "shop").mkdir()
    chat_in(cursor, "u", old, folder_id(old))
    claude.chat("c", project=str(old))
    new = old.rename(world.home / "bazaar")  # only Cursor's records prove this one
    (world.home / "shop2").mkdir()
    commands = [finding["command"] for finding in world.json("doctor", code=4)["findings"]]
    assert commands == [["relink", str(old), str(new)]] * 2


@linux_only
@pytest.mark.parametrize("holder", ["the editor", "an unknown program"])
def test_an_open_app_does_not_hold_up_the_others(world, claude, cursor, start_cursor, spawn, holder):
    claude.chat("c")
    cursor.chat("u")
    world.snapshot()
    claude.delete("c")
    cursor.delete("u")
    process = (
        start_cursor() if holder == "the editor" else spawn(HOLD, cursor.database, "SELECT 1 FROM ItemTable")
    )
    result = world.json("restore", "--yes", code=3)
    assert {chat["id"]: chat["action"] for chat in result["chats"]} == {"c": "restore", "u": "unavailable"}
    assert any("run this again for the rest" in note for note in result["notes"])
    assert world.lost() == {"u": "vanished"}
    world.run("restore", "--yes", code=12)
    process.kill()
    process.wait()
    assert (world.restore(), world.lost()) == ({"u": "restore"}, {})
