"""What Windows and macOS do differently, as far as it can be brought about here."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from backup_tool.system.paths import why_not_found
from backup_tool.system.plaintext import quote_for_windows
from backup_tool.system.processes import running_processes
from tests.support.world import linux_only, not_under_wine, overwrite


@not_under_wine("tells psutil no name of a process")
@pytest.mark.parametrize(
    "error", [psutil.AccessDenied(), OSError(0, "Undefined error"), SystemError()], ids=repr
)
def test_a_process_that_will_not_answer_is_still_listed(monkeypatch, tmp_path, error):
    def refuse(_process):
        raise error

    for question in ("cmdline", "exe", "cwd"):
        monkeypatch.setattr(psutil.Process, question, refuse)
    monkeypatch.setattr(psutil, "pids", lambda: [os.getppid()])
    (parent,) = running_processes()
    assert (bool(parent.name), parent.args, parent.may_use(tmp_path)) == (True, (), True)


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\Users\ada", r"C:\Users\ada"),
        (r"C:\Ada's chats", '"C:\\Ada\'s chats"'),
        ("$x's", "'$x''s'"),
        ("$x\u2019s", "'$x\u2019\u2019s'"),
    ],
)
def test_words_to_paste_on_windows(word, quoted):
    assert quote_for_windows(word) == quoted


def test_a_long_path_on_windows_is_not_taken_for_a_deleted_file(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert why_not_found("/gone") is None
    assert "too long" in why_not_found("/gone" * 52)


def test_the_stores_python_gets_a_warning(world, monkeypatch):
    assert world.run("sources").err == ""
    store = r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.12_3.12.1_x64__qbz5n2kfra8p0"
    monkeypatch.setattr(sys, "base_prefix", store)
    assert "Microsoft Store" in world.run("sources").err


def open_paths():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


@linux_only
@pytest.mark.slow
def test_no_file_is_moved_or_deleted_while_chatbak_has_it_open(world, cursor, claude, codex, monkeypatch):
    """Windows would refuse."""
    touched, in_use = [], []

    def watched(real):
        def call(*paths, dir_fd=None):
            folder = f"/proc/self/fd/{dir_fd}" if dir_fd else ""
            touched.extend(places := [Path(folder, path).resolve() for path in paths])
            in_use.extend(set(places) & set(open_paths()))
            return real(*paths, **({"dir_fd": dir_fd} if dir_fd else {}))

        return call

    chats = {app: app.chat("c") for app in (cursor, claude, codex)}
    cursor.chat("stays")
    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    first = world.snapshot()["id"]
    for app, chat in chats.items():
        app.delete(chat)
    world.snapshot()
    for words in (["restore"], ["relink", "/p", "/q"], ["undo"], ["restore", first, "--exact"], ["undo"]):
        assert world.json(*words, "--yes")["applied"]
    overwrite(cursor.database, 4096, bytes(4096))
    for words in (["doctor", "--fix"], ["undo"], ["restore"]):
        assert world.json(*words, "--yes", code=None)["applied"]
    archive, drive = world.folder / "a.tar.zst", world.folder / "drive"
    for words in (["archive", first, archive], ["import", archive], ["push", drive, "--no-encrypt"]):
        world.run(*words)
    for words in (["search", "question"], ["prune", "--keep-last", "1"], ["push", "--prune"], ["pull"]):
        world.run(*words)
    assert (cursor.database in touched, in_use) == (True, [])


def test_a_package_with_no_wheel_for_the_system_says_why(world, claude, monkeypatch):
    claude.chat("c")
    world.snapshot()
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "an example passphrase")
    monkeypatch.setitem(sys.modules, "pyrage", None)
    monkeypatch.setattr("platform.system", lambda: "Windows")
    monkeypatch.setattr("platform.machine", lambda: "ARM64")
    error = world.json("push", world.folder / "spare", code=1)["error"]
    assert (error["code"], "no build for Windows on ARM" in error["hint"]) == ("missing-extra", True)
