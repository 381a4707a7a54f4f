import pytest

from tests.support.cursor import CursorHome
from tests.support.editor import OWN_LAYOUT


@pytest.fixture
def cursor(world):
    return CursorHome(world.home, layout=OWN_LAYOUT)


@pytest.fixture
def project(world):
    folder = world.home / "code/Café shop"
    folder.mkdir(parents=True)
    return folder
