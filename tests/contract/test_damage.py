"""In every app, `doctor` is quiet about a sound chat, and reports a garbled one with no snapshot."""

import pytest

from tests.contract.test_lost_text import ONE_OF_EACH_FORMAT, app, layouts
from tests.support.antigravity import AntigravityHome
from tests.support.doctor import findings
from tests.support.lost_text import Raw, replace_text
from tests.support.world import sql

__all__ = ["app"]
REPLY = "The cache is keyed by path."


def reported(world):
    """The made-up chats are old, and their projects do not exist."""
    found = findings(world).items()
    return {chat for kind, chats in found if kind not in ("project-moved", "expiring") for chat in chats}


# Antigravity's texts are in protobuf, where any bytes are valid.
@pytest.mark.parametrize("app", layouts(slow=ONE_OF_EACH_FORMAT, without=["antigravity"]), indirect=True)
def test_a_garbled_message_is_a_finding(world, app):
    chat = app.chat("c", "First prompt", REPLY, "Why?", "Because.")
    app.chat("sound", "one", "two")
    assert reported(world) == set()
    # One home writes the first two letters apart, and a blob must keep its length.
    assert replace_text(world.home, REPLY[2:], Raw('"}'.ljust(len(REPLY) - 2)))
    assert reported(world) == {chat}


@pytest.mark.slow
def test_a_garbled_step_of_antigravity_is_a_finding(world):
    chat = AntigravityHome(world.home).chat("c", "First prompt", REPLY)
    assert reported(world) == set()
    (database,) = world.home.rglob(f"{chat}.db")
    sql(database, "UPDATE steps SET step_payload = x'ffff' WHERE idx = 1")
    assert reported(world) == {chat}
