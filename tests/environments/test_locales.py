import json
import os

import pytest

from tests.support.world import linux_only, write

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def output(world, variables, *words):
    done = world.run_process(*words, env=os.environ | variables)
    assert done.returncode == 0, done
    return done.stdout


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("locale", [ASCII, {"LC_ALL": "C"}], ids=["UTF-8 mode off", "C"])
def test_an_ascii_locale_restores_what_another_saved(world, claude, locale):
    claude.chat("c", "é日本", folder="é日本")
    before = world.state()
    world.snapshot()
    world.wipe()
    assert "é日本".encode() in output(world, locale, "restore", "--yes", "--verbose")
    assert world.state() == before


@linux_only
@pytest.mark.slow
def test_an_ascii_locale_sees_the_same_files_and_chats(world, claude, cursor):
    claude.chat("c", "é日本", folder="é日本")
    cursor.chat("d", name="é日本")
    world.snapshot()
    output(world, ASCII, "snapshot")
    found = world.json("diff", "--files")
    assert (found["changes"], found["files"]) == ([], [])
    assert len(json.loads(output(world, ASCII, "search", "日本", "--json"))["hits"]) == 2


@pytest.mark.slow
def test_a_cp1252_console(world, cursor):
    cursor.chat("c", name="é日本")
    world.snapshot()
    console = {"PYTHONIOENCODING": "cp1252"}
    assert "é??".encode("cp1252") in output(world, console, "chats")
    assert json.loads(output(world, console, "chats", "--json"))["chats"][0]["title"] == "é日本"
    assert b"#  1 on " in output(world, console, "status")


@linux_only
def test_file_names_that_are_not_utf8(world, claude):
    claude.chat("c", folder="caf\udce9")
    write(claude.root / "plans/\udcff\udcfe.md", "a plan")
    before = world.state()
    world.snapshot()
    world.wipe()
    assert world.restore() == {"c": "restore"}
    world.restore("latest", "--exact")
    assert world.state() == before


@linux_only
@pytest.mark.slow
def test_a_home_whose_name_is_not_utf8_is_backed_up(world, claude, cursor, codex):
    chats = {claude.chat("c"), cursor.chat("d"), codex.chat("e")}
    old_disk = world.home.rename(world.folder / "\udce9")
    world.home.mkdir()
    assert world.snapshot("--home", old_disk)["warnings"] == []
    world.run("archive", "latest", old_disk / "a.tar.zst")
    world.run("push", old_disk / "drive", "--no-encrypt")
    world.restore("latest")
    assert world.chats().keys() == chats


@linux_only
def test_a_repository_whose_name_is_not_utf8_is_refused(world, claude, monkeypatch):
    monkeypatch.delenv("CHATBAK_DEBUG")
    claude.chat("c")
    assert "is not UTF-8" in world.snapshot("--repo", world.folder / "\udce9", code=1)["error"]["message"]
