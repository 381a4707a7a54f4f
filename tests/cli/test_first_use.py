"""What a newcomer reads in the first few commands names the chats and the next step."""

import pytest


@pytest.fixture
def hidden(world, claude, cursor):
    """A snapshot of two apps, with two chats that Cursor's list has never had."""
    claude.chat("c")
    cursor.install().chat("one", listed=False)
    cursor.chat("two", listed=False)
    return world.snapshot()["id"]


def test_without_a_repository_the_next_step_is_setup(world):
    assert "`chatbak setup`" in world.run("restore", code=10).err


def test_status_names_the_chats_of_a_finding_and_gives_one_line_to_a_snapshot(world, hidden):
    lines = world.run("status").out.splitlines()
    (found,) = (number for number, line in enumerate(lines) if "missing from Cursor's list" in line)
    assert lines[found + 1] in ("  About one and 1 more", "  About two and 1 more")
    (last,) = (line for line in lines if line.startswith("Last snapshot"))
    assert last.endswith("cursor, claude-code")


def test_latest_is_not_the_snapshot_that_doctor_took_of_one_app(world, hidden):
    world.run("doctor", "--fix", "--yes")
    assert [each["reason"] for each in world.json("snapshots")["snapshots"]] == ["manual", "before-doctor"]
    assert world.chats("--snapshot", "latest").keys() == {"c", "one", "two"}
