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
