import pytest

from tests.engine.sync.computers import Computer


@pytest.fixture
def laptop(tmp_path):
    return Computer(tmp_path.resolve(), "macos")


@pytest.fixture
def desktop(tmp_path):
    return Computer(tmp_path.resolve(), "linux")


@pytest.fixture
def chat(laptop, desktop):
    """A Claude Code chat that began on the laptop, and has just reached the desktop."""
    chat = laptop.claude.start("one", "two", "three", "four")
    laptop.sync()
    assert desktop.merged() == {chat: "restore"}
    return chat
