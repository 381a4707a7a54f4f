"""`sync` on the command line and on the schedule, with an encrypted destination."""

import shutil
from typing import ClassVar

import pytest
from keyring.backend import KeyringBackend

from tests.engine.offsite.conftest import flip, remote  # noqa: F401
from tests.support.claude_code import ClaudeHome
from tests.support.world import overwrite, tree

pytestmark = pytest.mark.slow


class Keychain(KeyringBackend):
    priority, viable = 5, False  # only a test that names it gets it
    entries: ClassVar = {}

    def get_password(self, service, username):
        return self.entries.get((service, username))

    def set_password(self, service, username, password):
        self.entries[service, username] = password

    def delete_password(self, service, username):
        del self.entries[service, username]


class PlainFile(Keychain):
    priority = 0.5  # as keyrings.alt ranks its own


@pytest.fixture
def keychain(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", f"{__name__}.Keychain")
    monkeypatch.setattr(Keychain, "entries", {})
    return Keychain.entries


@pytest.fixture
def other(world, remote):  # noqa: F811
    """Starts a chat on a second computer, and syncs that."""
    claude = ClaudeHome(world.folder / "desktop")

    def chat(name):
        claude.chat(name)
        options = ("--home", claude.home, "--repo", world.folder / "desktop repo", "--yes")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHATBAK_PASSPHRASE", remote.key)
            world.run("sync", remote, *options)

    chat.destination = remote
    return chat


def actions(document):
    return {(chat["tool"], chat["id"]): chat["action"] for chat in document["chats"]}


def test_a_new_computer_sees_a_plan_and_needs_the_destination_only_once(world, claude, other, monkeypatch):
    other("theirs")
    there = tree(other.destination.path)
    planned = world.json("sync", other.destination, "--dry-run")
    assert (actions(planned), planned["applied"]) == ({("claude-code", "theirs"): "restore"}, False)
    assert tree(other.destination.path) == there
    assert "Add --yes" in world.run("sync", other.destination, code=2).err
    assert tree(world.home) == {}
    assert "has 1 chat with messages that are not here" in world.run("status", code=None).out

    assert "1 chat brought in" in world.run("sync", "--yes").out
    assert claude.listed() == {"theirs"}
    monkeypatch.delenv("CHATBAK_PASSPHRASE")
    assert "nothing new" in world.run("sync").out
    assert world.json("status")["sync"]["lacking"] == 0
    assert world.json("status")["off_site"]["snapshots_behind"] == 0
    other("later")
    assert "passphrase is needed" in world.run("sync", code=2).err


def test_the_first_sync_asks_for_a_passphrase_once_and_gives_the_recovery_key(world, claude):
    claude.chat("ours")
    assert world.json("sync", world.folder / "drive", "--dry-run")["chats"] == []
    assert not (world.folder / "drive").exists()
    asked = []
    result = world.api().sync(
        world.folder / "drive", passphrase=lambda is_new: asked.append(is_new) or "words"
    )
    assert (asked, result.recovery_key[:14]) == ([True], "AGE-SECRET-KEY")


def test_sync_leaves_the_off_site_copy_where_it_is_and_fills_no_empty_mount_point(world, claude, other):
    claude.chat("ours")
    world.snapshot()
    world.run("push", world.folder / "off site", "--no-encrypt")
    world.run("sync", other.destination)
    assert world.json("sync")["destination"] == str(other.destination)
    assert world.json("push")["destination"] == str(world.folder / "off site")
    shutil.rmtree(other.destination.path)
    other.destination.path.mkdir()
    assert "Is its drive connected?" in world.run("sync", code=1).err
    assert tree(other.destination.path) == {}


def test_a_damaged_object_holds_back_only_its_snapshot(world, other):
    other("first")
    packs = set(other.destination.objects("packs"))
    other("second")
    for pack in set(other.destination.objects("packs")) - packs:
        flip(pack)
    result = world.json("sync", other.destination, "--yes", code=3)
    assert actions(result) == {("claude-code", "first"): "restore"}
    assert "is not what was pushed" in result["notes"][0]


def test_a_snapshot_that_is_partial_makes_the_sync_so(world, claude, cursor, other):
    other("theirs")
    claude.chat("mine")
    cursor.chat("c")
    world.snapshot()
    overwrite(cursor.database, 0, b"no longer a database")
    result = world.json("sync", other.destination, "--yes", code=3)
    assert (actions(result), result["partial"]) == ({("claude-code", "theirs"): "restore"}, True)
    assert str(cursor.database) in " ".join(result["warnings"])


def test_scheduled_runs_sync_only_while_the_user_wants_it(
    world, claude, other, keychain, clock, programs, monkeypatch
):
    def an_hour_later():
        clock.wait(hours=1)
        world.api().run_unattended()
        return claude.listed()

    claude.chat("ours")
    world.run("sync", other.destination)
    other("first")
    assert (an_hour_later(), keychain) == ({"ours"}, {})

    assert "can read every computer's chats" in world.run("sync", "--schedule", "--yes").out
    key = other.destination.key
    assert list(keychain.values()) == [key]
    assert not any(key.encode() in data for data in tree(world.folder).values())
    monkeypatch.delenv("CHATBAK_PASSPHRASE")
    other("second")
    assert an_hour_later() == {"ours", "first", "second"}

    entries = dict(keychain)
    keychain.clear()
    other("third")
    assert "third" not in an_hour_later()
    (problem,) = world.json("status", code=4)["problems"]
    assert "chatbak sync --schedule" in problem["message"]
    keychain.update(entries)
    world.run("sync", "--yes")
    assert world.json("status")["sync"]["scheduled"]

    world.run("sync", "--no-schedule")
    other("fourth")
    assert ("fourth" in an_hour_later(), keychain) == (False, {})


@pytest.mark.parametrize(
    "backend", ["keyring.backends.fail.Keyring", "keyring.backends.null.Keyring", "PlainFile"]
)
def test_no_key_is_kept_without_a_real_keychain(world, claude, other, keychain, monkeypatch, backend):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", backend if "." in backend else f"{__name__}.{backend}")
    claude.chat("ours")
    assert world.json("sync", other.destination, "--schedule", code=1)["error"]["code"] == "keychain-failed"
    assert (world.json("status")["sync"]["scheduled"], keychain) == (False, {})
