import pytest

from tests.support.cline import ClassicHome, SdkHome


@pytest.fixture
def classic(world):
    return ClassicHome(world.home)


@pytest.fixture
def sdk(world):
    return SdkHome(world.home)
