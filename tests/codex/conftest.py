import pytest

from tests.support.codex import CodexHome


@pytest.fixture
def codex(world):
    return CodexHome(world.home)
