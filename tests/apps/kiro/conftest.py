import pytest

from tests.support.kiro import CurrentHome, OldHome


@pytest.fixture
def current(world):
    return CurrentHome(world.home)


@pytest.fixture
def old(world):
    return OldHome(world.home)
