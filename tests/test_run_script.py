import runpy

import pytest

from tests.support.world import PROJECT


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("chatbak setup", set()),
        ("chatbak setup --push=spare", {"remote"}),
        ("chatbak browse", {"tui"}),
        ("pytest -k push", {"dev"}),
        ("chatbak search --semantic logins", {"semantic"}),
    ],
)
def test_a_command_installs_only_what_it_needs(line, parts):
    assert runpy.run_path(PROJECT / "scripts/run.py")["parts_for"](line.split()) == parts


@pytest.mark.parametrize(
    ("marker", "parts"),
    [("", []), ("d1 ", []), ("d1 remote tui", ["remote", "tui"]), ("d1", ["mcp", "remote", "tui"])],
    ids=["none", "no parts", "some parts", "release 0.1.0"],
)
def test_an_upgrade_keeps_the_parts_that_a_schedule_may_rely_on(marker, parts):
    assert runpy.run_path(PROJECT / "scripts/run.py")["read_marker"](marker) == (marker[:2], parts)
