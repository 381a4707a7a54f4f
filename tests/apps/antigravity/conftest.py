import pytest

from tests.support.antigravity import AntigravityHome


@pytest.fixture
def desktop(world):
    return AntigravityHome(world.home, "desktop")


@pytest.fixture
def ide(world):
    return AntigravityHome(world.home, "ide")


@pytest.fixture
def first_ide(world):
    return AntigravityHome(world.home, "first-ide")
