"""Losing chats and getting them back on Windows: each command a process, and every folder the default."""

import json
import os
import subprocess

import pytest

from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.world import COMMAND, tree, windows_only

pytestmark = windows_only

LOST, KEPT = "aaaaaaaa-0000-4000-8000-000000000001", "bbbbbbbb-0000-4000-8000-000000000002"


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "Zoë 山田"
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("APPDATA", str(home / "AppData/Roaming"))
    for name in ("LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(home / "AppData/Local"))
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "pässwörd of the test")
    return home


def chatbak(*args, code=0):
    done = subprocess.run([*COMMAND, *map(str, args)], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == code, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def chats_in(*args):
    return {chat["id"]: chat for chat in json.loads(chatbak(*args, "--json"))["chats"]}


def test_lost_chats_come_back_and_follow_their_project(home):
    old, new, drive = home / "code/données app", home / "code/新しい", home.parent / "clé USB"
    old.mkdir(parents=True)
    drive.mkdir()
    cursor, claude, codex = CursorHome(home, layout="windows"), ClaudeHome(home), CodexHome(home)
    cursor.chat("café", "où est la clé", "ici", project=str(old), name='Café: "a/b" <c>? 日本語 🎉')
    cursor.chat("device", project=str(old), name="CON")
    claude.chat(LOST, "zebra привет\r\nline two", "ответ", project=str(old))
    claude.rename(LOST, "Привет * мир.")
    claude.chat(KEPT, project=str(old))
    thread = codex.chat("ünï", "hello 你好", "hi", cwd=str(old))
    transcript, everything = claude.paths[LOST].read_bytes(), {"café", "device", LOST, KEPT, thread}

    chatbak("snapshot")
    assert (home / "AppData/Local/chatbak").is_dir()
    assert "日本語 🎉" in chatbak("chats")

    cursor.delete("café")
    claude.delete(LOST)
    codex.delete(thread)
    assert chats_in("lost").keys() == {"café", LOST, thread}
    chatbak("restore", "--yes")
    chatbak("undo", "--yes")
    assert not claude.paths[LOST].exists()
    chatbak("restore", "--yes")
    assert claude.paths[LOST].read_bytes() == transcript
    assert (set(cursor.sidebar(str(old))), codex.listed()) == ({"café", "device"}, {thread})

    assert "Привет * мир." in chatbak("search", "ПРИВЕТ")
    chatbak("export", "--since", "2020-01-01", "--to", drive / "export")
    exported = b"".join(tree(drive / "export").values()).decode()
    assert all(text in exported for text in ("où est la clé", "CON", "ответ", "你好"))

    old.rename(new)
    assert "relink" in chatbak("doctor", code=4)
    chatbak("relink", old, new, "--yes")
    assert {os.path.normcase(chat["project"]) for chat in chats_in("chats").values()} == {
        os.path.normcase(new)
    }

    chatbak("snapshot")
    chatbak("prune", "--keep-last", "1")
    chatbak("archive", "latest", drive / "chats.tar.zst")
    chatbak("import", drive / "chats.tar.zst", "--repo", drive / "imported")
    assert chats_in("chats", "--snapshot", "latest", "--repo", drive / "imported").keys() == everything
    chatbak("push", drive / "copy")
    chatbak("pull", drive / "copy", "--repo", drive / "pulled")
    chatbak("verify", "--deep", "--repo", drive / "pulled")
    chatbak("restore", "latest", "--to", drive / "unpacked", "--repo", drive / "pulled")
    assert tree(home / ".claude").items() == tree(drive / "unpacked/.claude").items()
