"""A crash has emptied a database, and left the rows of an ignored chat in its WAL."""

import pytest

from tests.engine.erase.conftest import PRIVATE, holders
from tests.support.world import HOLD

pytestmark = pytest.mark.slow


def test_its_wal_is_not_stored(world, cursor, spawn):
    cursor.chat("ours")
    [state] = world.home.rglob("globalStorage/state.vscdb")
    editor = spawn(HOLD, state, "PRAGMA journal_mode = WAL; SELECT * FROM ItemTable")
    cursor.chat("private", *PRIVATE, project="/p/client", transcript=False)
    world.run("ignore", "/p/client", "--yes")
    editor.kill(), editor.wait()
    assert b"Initech" in state.with_name("state.vscdb-wal").read_bytes()
    state.write_bytes(b"")
    said = world.run("snapshot", code=None).err
    assert holders(world, "Initech") == []
    assert "NOT in this snapshot" in said
