"""The contract's homes, for a test that is too slow to run in all of them each time."""

import pytest

from tests.contract.test_every_app import HOMES


def _marked():
    """The first layout of each app is `slow`, and the others are `soak`."""
    tools = set()
    for home in HOMES:
        tool = home.values[0][0]
        yield pytest.param(
            *home.values, id=home.id, marks=pytest.mark.soak if tool in tools else pytest.mark.slow
        )
        tools.add(tool)


LAYOUTS = list(_marked())
