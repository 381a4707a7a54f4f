"""With several erased secrets of one length, each mask gets its own back."""

import json

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.client_project import record_erasure
from tests.support.secrets import GITHUB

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
