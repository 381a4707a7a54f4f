"""Loading modules is most of an everyday command's time, so each must do without those it does not need."""

import subprocess
import sys
from fnmatch import fnmatch

import pytest

from tests.support.quick import modules_loaded_by

OF_OTHER_COMMANDS = (
    *("rich", "tomlkit", "plistlib", "yaml", "numpy", "kingfisher_sdk", "importlib.metadata"),
    *("*.commands.restore", "*.engine.restore", "*.engine.write", "*.engine.verify", "*.engine.doctor"),
    *("*.engine.offsite", "*.engine.erase", "*.library.export", "*.library.statistics"),
)
OF_CHAT_FORMATS = (
    *("*.apps.*.read", "*.apps.*.restore", "*.apps.*.relink", "*.toolkit.copies", "*.toolkit.record_file"),
    *("*.model.changes", "*.model.draft", "*.model.mover", "*.model.findings", "*.sqlite.restoring"),
)


def loaded_among(patterns, *command):
    modules = [name.decode() for name in modules_loaded_by(*command)]
    assert "backup_tool.cli.program" in modules
    return {name for name in modules for pattern in patterns if fnmatch(name, pattern)}


@pytest.fixture
def saved(world, claude, cursor, files_have_settled):
    cursor.chat("b")
    chat = claude.chat("a")
    world.snapshot()
    return chat


def test_help_loads_nothing_heavy():
    assert not loaded_among(("apsw", "psutil", "rich", "orjson", "importlib.metadata"), "--help")


def test_the_list_of_apps_loads_none_of_their_formats():
    code = "import sys, backup_tool.apps.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "backup_tool.apps.zed.app" in modules
    assert [name for name in modules for pattern in OF_CHAT_FORMATS if fnmatch(name, pattern)] == []


@pytest.mark.slow
def test_a_snapshot_with_nothing_changed_loads_no_reader(saved):
    others = ("*.library.library", "*.backup.capture", "*.sqlite.salvage")
    assert not loaded_among((*OF_OTHER_COMMANDS, *OF_CHAT_FORMATS, *others), "snapshot")


@pytest.mark.slow
def test_a_quick_snapshot_loads_only_the_reader_of_the_app_that_changed(claude, saved):
    claude.say(saved, "one more", "turn")
    loaded = loaded_among((*OF_OTHER_COMMANDS, "*.apps.*.read", "psutil"), "snapshot", "--quick")
    assert loaded == {"backup_tool.apps.claude_code.read"}


@pytest.mark.slow
def test_a_second_search_loads_no_reader_and_no_writer(world, saved):
    world.run("search", "anything")
    writing = ("*.repo.writer", "*.engine.backup", "psutil")
    scanning = ("*.views.live", "*.repo.reader", "*.history.catalogues", "*.system.secret_scanner")
    assert not loaded_among((*OF_OTHER_COMMANDS, *OF_CHAT_FORMATS, *writing, *scanning), "search", "anything")
