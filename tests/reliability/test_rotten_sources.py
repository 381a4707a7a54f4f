"""Damage to the header or the schema of an app's database."""

import random

import pytest

from tests.support.effort import rounds
from tests.support.opencode import OpenCodeHome
from tests.support.world import overwrite, tree, write


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["opencode", "cursor", "codex"])
def test_it_never_stops_the_snapshot_of_another_app(world, cursor, claude, codex, tool):
    app = {"opencode": OpenCodeHome(world.home), "cursor": cursor, "codex": codex}[tool]
    app.chat("c"), claude.chat("safe")
    path = codex.state if tool == "codex" else app.database
    healthy, rng = path.read_bytes(), random.Random(tool)
    in_a_name = healthy.index(b" (", healthy.index(b"CREATE TABLE")) + 3
    offsets = [*range(16, 100), *range(healthy.index(b"CREATE"), 4096)]
    others = [*rng.sample(offsets[:84], rounds(1, 30)), *rng.sample(offsets[84:], rounds(1, 30))]
    for offset in (in_a_name, *others):
        write(path, healthy[:offset] + bytes([healthy[offset] ^ 0x80]) + healthy[offset + 1 :])
        for command in ("snapshot", "lost", "doctor"):
            result = world.run(command, code=None)
            assert result.code in (0, 3, 4), (offset, result)
            assert "Unexpected" not in result.out + result.err, (offset, result)
        assert "safe" in world.chats("--snapshot", "latest")


@pytest.mark.slow
def test_a_database_without_its_first_page_is_stored_by_the_last_schema_and_without_tokens(world):
    opencode, secret = OpenCodeHome(world.home), "a-planted-credential"
    old = opencode.chat("old")
    world.snapshot()
    newer = opencode.chat("newer", "only in", "the wreck")
    opencode.plant_credentials(secret)
    overwrite(opencode.database, 0, bytes(4096))
    world.snapshot(code=3)
    world.run("restore", "latest", "--to", world.folder / "out")
    assert secret.encode() not in b"".join(tree(world.folder / "out").values())
    assert set(world.chats("--snapshot", "latest")) == {old, newer}
    assert world.texts(newer, "--snapshot", "latest") == ["only in", "the wreck"]
