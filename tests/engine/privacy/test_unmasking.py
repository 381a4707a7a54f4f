"""A mask is told from other text of its length."""

import json

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.client_project import record_erasure
from tests.support.secrets import GITHUB
from tests.support.world import write

OTHER = GITHUB[:4] + GITHUB[:3:-1]
MASK = "*~" * 20


def texts_in(transcript):
    records = map(json.loads, transcript.read_text().splitlines())
    return [record["message"]["content"] for record in records if record["type"] == "user"]


@pytest.mark.parametrize("options", [("--exact",), pytest.param(("--overwrite",), marks=pytest.mark.soak)])
def test_a_line_that_comes_back_does_not_take_another_lines_secret(world, options):
    record_erasure(world, secrets={"one": GITHUB.encode(), "other": OTHER.encode()})
    claude = ClaudeHome(world.home)
    claude.chat("keys", f"Use {GITHUB} now", "ok", f"Use {OTHER} now", "ok", f"Use {GITHUB} now", "ok")
    world.snapshot()
    transcript = claude.paths["keys"]
    lines = transcript.read_bytes().splitlines(keepends=True)
    transcript.write_bytes(b"".join(lines[:2] + lines[4:]))
    world.restore("latest", *options)
    assert texts_in(transcript) == [f"Use {MASK} now", f"Use {OTHER} now", f"Use {GITHUB} now"]


def test_a_message_that_another_of_its_size_replaced_is_still_a_loss(world, codex):
    chat = codex.chat("keys", f"Use {GITHUB} now", "Keep the file")
    world.snapshot()
    record_erasure(world, secrets={"key": GITHUB.encode()})
    assert world.lost() == {}
    (rollout,) = world.home.rglob("rollout-*")
    records = list(map(json.loads, rollout.read_text().replace("Keep the", "Drop the").splitlines()))
    for record in records:
        if "Drop the" in str(record):  # at its old time, it would count as the same message
            record["timestamp"] = "2026-01-01T00:00:00Z"
    write(rollout, "".join(json.dumps(record) + "\n" for record in records))
    assert world.lost() == {chat: "shrunk"}
