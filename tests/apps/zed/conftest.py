import pytest

from tests.support.zed import ZedHome


@pytest.fixture
def zed(world):
    return ZedHome(world.home)
