import pytest

from tests.clients import sandbox


@pytest.fixture
def project(world):
    return world.folder / "Café Müller 日本"


@pytest.fixture
def claude(world, project):
    return sandbox.Sandbox("ClaudeCode", world.home, project)


@pytest.fixture
def codex(world, project):
    return sandbox.Sandbox("Codex", world.home, project)


@pytest.fixture
def gemini(world, project):
    return sandbox.Sandbox("Gemini", world.home, project)


@pytest.fixture
def opencode(world, project):
    return sandbox.Sandbox("OpenCode", world.home, project)


@pytest.fixture
def opencode2(world, project):
    return sandbox.Sandbox("OpenCode2", world.home, project)


@pytest.fixture
def kilo(world, project):
    return sandbox.Sandbox("Kilo", world.home, project)
