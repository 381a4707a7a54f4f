import pytest

from tests.clients import sandbox


@pytest.fixture(scope="session")
def installed():
    """There is no skip here: clients that cannot be installed or started fail the suite."""
    sandbox.install()


@pytest.fixture
def project(world):
    return world.folder / "Café Müller 日本"


@pytest.fixture
def claude(installed, world, project):
    return sandbox.Sandbox("ClaudeCode", world.home, project)


@pytest.fixture
def codex(installed, world, project):
    return sandbox.Sandbox("Codex", world.home, project)
