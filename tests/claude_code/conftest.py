import pytest

from tests.support.claude_code import ClaudeHome


@pytest.fixture
def claude(world):
    return ClaudeHome(world.home)
