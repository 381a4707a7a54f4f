import pytest


@pytest.fixture
def project(world):
    folder = world.home / "code/Café shop"
    folder.mkdir(parents=True)
    return folder
