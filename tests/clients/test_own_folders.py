"""The folders that the real clients write raise no notice of unknown content."""

import pytest


@pytest.mark.soak
def test_codex_and_gemini(world, codex, gemini):
    codex.start("named", "one [shell]", "two")
    gemini.say("hello [agent]")
    result = world.snapshot()
    assert (result["tools"].keys(), result["warnings"]) == ({"codex", "gemini"}, [])
    assert world.json("status")["gaps"] == []
