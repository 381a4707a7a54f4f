import json
import sys
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from backup_tool import __version__
from backup_tool.cli.console import Console
from backup_tool.engine.extension.editors import find_editors
from backup_tool.system.machine import Machine
from tests.support.world import PROJECT, linux_only, write

pytestmark = linux_only  # elsewhere, editors are found off the PATH too


@pytest.fixture
def editor(programs, monkeypatch):
    """Makes a command line that keeps the file which it is given. No real editor is on the PATH."""
    monkeypatch.setenv("PATH", str(programs.folder))

    def make(name, script='[ "$1 $3" = "--install-extension --force" ] && /bin/cp "$2" "$0.vsix"'):
        write(programs.folder / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        return programs.folder / f"{name}.vsix"

    return make


def content(vsix, name):
    with zipfile.ZipFile(vsix) as archive:
        return archive.read(name)


def states(document):
    return {each["editor"]: each["state"] for each in document["editors"]}


def test_the_file_has_the_sources_and_says_how_to_start_this_chatbak(world, editor, monkeypatch):
    unasked, vsix = editor("code"), world.folder / "new földer/chatbak.vsix"
    monkeypatch.setenv("XDG_DATA_HOME", str(world.folder / "data"))
    assert world.json("extension", "install", "--to", vsix, "--dry-run")["path"] == str(vsix)
    assert not vsix.parent.exists()
    assert world.json("extension", "install", "--to", vsix)["editors"] == []
    assert not unasked.exists()
    manifest = json.loads(content(vsix, "extension/package.json"))
    assert ElementTree.fromstring(content(vsix, "extension.vsixmanifest"))[0][0].get("Version") == __version__
    assert manifest["version"] == __version__
    for name in (manifest["main"], "media/icon.svg", "media/reader.css"):
        assert content(vsix, f"extension/{name}") == (PROJECT / "extension" / name).read_bytes()
    launch = json.loads(content(vsix, "extension/launch.json"))
    assert launch["command"] == [sys.executable, "-P", "-m", "backup_tool"]
    assert launch["variables"].items() >= {
        ("CHATBAK_REPO", str(world.repo)),
        ("CHATBAK_HOME", str(world.home)),
        ("XDG_DATA_HOME", str(world.folder / "data")),
        ("CODEX_HOME", None),
    }


def test_a_configured_repository_is_left_to_the_configuration(world, editor, monkeypatch):
    vsix = editor("code")
    monkeypatch.delenv("CHATBAK_REPO")
    world.run("config", "set", "repo", world.repo)
    world.run("extension", "install")
    variables = json.loads(content(vsix, "extension/launch.json"))["variables"]
    assert (variables["CHATBAK_REPO"], variables["CHATBAK_CONFIG"]) == (None, str(world.config))


def test_one_editor_that_fails_does_not_stop_the_others(world, editor):
    editor("cursor", "echo 'No display' >&2; exit 7")
    vsix = editor("code")
    assert states(world.json("extension", "install", "--dry-run")) == {"cursor": "planned", "code": "planned"}
    assert not vsix.exists()
    result = world.json("extension", "install", code=3)
    assert states(result) == {"cursor": "failed", "code": "done"}
    assert result["editors"][0]["detail"].endswith("exited with 7. No display")
    assert zipfile.is_zipfile(vsix)
    assert "Not installed into Cursor" in world.run("extension", "install", "--editor", "Cursor", code=1).out


def test_an_editor_is_named_by_its_command_title_or_path(world, editor):
    editor("code")
    fork = editor("some fork")
    result = world.json("extension", "install", "--editor", "vscode", "--editor", fork.with_suffix(""))
    assert (list(states(result).values()), fork.exists()) == (["done", "done"], True)


def test_bad_requests_say_what_to_do(world, editor):
    for arguments in ([], ["--editor", "cursor"]):
        assert "--to chatbak.vsix" in world.json("extension", "install", *arguments, code=1)["error"]["hint"]
    notes = write(world.folder / "notes.txt", "mine")
    assert ".vsix" in world.json("extension", "install", "--to", notes, code=2)["error"]["hint"]
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("system", "name", "path"),
    [
        ("macos", "code", "Applications/Visual Studio Code.app/Contents/Resources/app/bin/code"),
        ("macos", "cursor", "Applications/Cursor.app/Contents/Resources/app/bin/cursor"),
        ("windows", "code", "AppData/Local/Programs/Microsoft VS Code/bin/code.cmd"),
        ("windows", "cursor", "AppData/Local/Programs/cursor/resources/app/bin/cursor.cmd"),
    ],
)
def test_an_editor_is_found_in_its_own_folder_first(world, editor, system, name, path):
    editor(name)
    program = write(world.home / path, "")
    found = find_editors(replace(Machine.detect(world.home), os=system))
    assert {key: each.name for key, each in found.items()} == {str(program): name}


@pytest.mark.slow
def test_setup_offers_it_and_installs_only_on_an_answer(world, editor, claude, monkeypatch):
    vsix, answers = editor("cursor"), [True, False, True, True]
    claude.chat("a")
    assert "`chatbak extension install` shows your chats inside Cursor" in world.run("setup", "--yes").out
    monkeypatch.setattr(Console, "confirm", lambda _self, _question: answers.pop(0))
    world.run("setup")
    assert not vsix.exists()
    assert "Installed into Cursor" in world.run("setup").out
    assert (vsix.exists(), answers) == (True, [])
