import errno
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from backup_tool.engine.offsite.link import Link, folder_of_links, remembered_address
from backup_tool.system import durable
from backup_tool.system.age import new_secret_key, public_key_of
from backup_tool.system.disks import sync_service
from backup_tool.system.storage.folder import Folder
from tests.engine.offsite.conftest import FROZEN, PASSPHRASE, flip, ids, lose_the_laptop
from tests.support.claude_code import ClaudeHome
from tests.support.programs import SCHEDULER
from tests.support.world import PROJECT, mostly_slow, size_of, tree, write


@pytest.fixture
def pushed(world, claude, remote):
    for name in ("first", "second"):
        claude.chat(name, f"question {name}", f"answer {name}")
        world.snapshot()
    assert world.json("push", remote)["snapshots"] == 2
    return remote


def test_everything_comes_back_after_the_laptop_is_lost(world, claude, pushed):
    claude.delete("first")
    world.run("dismiss", "first")
    world.run("nickname", "second", "favourite")
    assert world.json("push")["files"] == 2
    state, files = world.state(), {n: data for n, data in tree(world.repo).items() if "/" in n}
    lose_the_laptop(world)
    assert world.json("pull", pushed)["files"] == len(files)
    assert {name: data for name, data in tree(world.repo).items() if "/" in name} == files
    world.restore()
    assert world.state() == state
    assert world.json("pull", pushed)["files"] == 0


def test_later_pushes_need_no_secret_and_the_destination_has_no_public_key(
    world, claude, pushed, monkeypatch
):
    monkeypatch.delenv("CHATBAK_PASSPHRASE")
    assert world.json("push")["files"] == 0
    claude.chat("third", "one", "two")
    world.snapshot()
    assert world.json("status")["off_site"]["snapshots_behind"] == 1
    assert world.json("push")["files"] == 2
    assert "up to date" in world.run("status").out
    assert world.json("verify", "--remote")["snapshots"] == 3
    assert not any(pushed.key.encode() in data for data in tree(world.folder).values())
    assert not any(public_key_of(pushed.key).encode() in data for data in tree(pushed.path).values())


def swap(first, second):
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


HARM = {
    "changed pack": lambda remote: flip(remote.objects("packs")[0]),
    "cut pack": lambda remote: write(remote.objects("packs")[0], b"age"),
    "missing pack": lambda remote: remote.objects("packs")[0].unlink(),
    "swapped packs": lambda remote: swap(*remote.objects("packs")),
    "missing snapshot": lambda remote: remote.objects("snapshots")[0].unlink(),
    "swapped snapshots": lambda remote: swap(*remote.objects("snapshots")),
    "changed index": lambda remote: flip(next(remote.path.glob("parts/*/index*"))),
    "missing index": lambda remote: next(remote.path.glob("parts/*/index*")).unlink(),
}


@pytest.mark.parametrize("harm", mostly_slow(HARM))
def test_harm_at_the_destination_is_named_and_then_mended(world, pushed, monkeypatch, harm):
    HARM[harm](pushed)
    other = ("--repo", world.folder / "other")
    error = world.json("pull", pushed, *other, code=1)["error"]
    assert error["code"] == "destination-damaged"
    assert f"{pushed}/parts/" in error["message"]
    assert world.json("verify", "--deep", *other)["ok"]
    assert world.json("verify", "--remote", pushed, *other, code=4)["problems"]
    with monkeypatch.context() as patch:
        patch.delenv("CHATBAK_PASSPHRASE")
        assert world.json("verify", "--remote", code=4)["problems"]
        world.run("push")
    assert world.json("verify", "--remote")["ok"]
    world.run("pull", pushed, *other)
    assert ids(world, *other) == ids(world)


def test_salvage_takes_a_snapshot_that_has_lost_some_data(world, claude, remote):
    claude.chat("old", "one", "two")
    world.snapshot()
    world.run("push", remote)
    (first_pack,) = remote.objects("packs")
    claude.chat("new", "three", "four")
    world.snapshot()
    world.run("push")
    first_pack.unlink()
    lose_the_laptop(world)
    world.run("pull", remote, code=1)
    assert ids(world) == []
    world.run("pull", remote, "--salvage", code=1)
    assert world.texts("new", "--snapshot", "latest") == ["three", "four"]


def test_pull_heals_local_damage(world, pushed):
    files = {name: data for name, data in tree(world.repo).items() if "/" in name}
    first, second = world.repo.glob("packs/*/*")
    flip(first, 100)
    second.unlink()
    flip(next(world.repo.glob("snapshots/*")))
    flip(world.repo / "chatbak.json")
    world.run("verify", "--deep", code=4)
    assert world.json("pull")["healed"] == 2
    assert {name: data for name, data in tree(world.repo).items() if "/" in name} == files
    assert world.json("status")["ok"]
    assert world.json("verify", "--deep")["ok"]


def test_a_damaged_pack_and_its_snapshot_stay_behind_and_the_next_one_goes(world, claude, pushed):
    before = set(world.repo.glob("packs/*/*"))
    claude.chat("third", "one", "two")
    world.snapshot()
    (pack,) = set(world.repo.glob("packs/*/*")) - before
    flip(pack, 100)
    assert pack.name in world.run("push", code=1).err
    assert (len(pushed.objects("packs")), len(pushed.objects("snapshots"))) == (2, 2)
    world.snapshot()
    world.run("push", code=1)
    lose_the_laptop(world)
    world.run("pull", pushed)
    assert world.texts("third") == ["one", "two"]


@pytest.mark.parametrize("after", mostly_slow([3, 0, 1, 2, 4, 5]))
def test_a_push_that_stops_anywhere_leaves_whole_snapshots_and_resumes(
    world, claude, remote, monkeypatch, after
):
    for name in ("first", "second"):
        claude.chat(name, "one", "two")
        world.snapshot()
    put, allowed, sent = Folder.put, iter(range(after)), []

    def failing(self, name, source):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        put(self, name, source)
        sent.append(name)

    monkeypatch.setattr(Folder, "put", failing)
    world.run("push", remote, code=130)
    assert not remote.objects("snapshots") or len(remote.objects("packs")) == 2
    allowed = iter(range(100))
    world.run("push", remote)
    assert len(sent) == len(set(sent)) == 6
    assert world.json("verify", "--remote")["files"] == 4


def test_a_folder_that_fails_for_a_moment_is_tried_again(world, claude, remote, monkeypatch):
    claude.chat("c", "one", "two")
    world.snapshot()
    rename, failures = durable.rename, iter(range(2))

    def flaky(source, target):
        with durable.writing(target):
            if target.name.endswith(".pack.age") and next(failures, None) is not None:
                raise OSError(errno.ETIMEDOUT, "Timed out")
        rename(source, target)

    monkeypatch.setattr(durable, "rename", flaky)
    assert world.json("push", remote)["files"] == 2
    assert list(failures) == []


def test_no_more_than_one_packs_worth_is_on_its_way_at_once(world, claude, remote, monkeypatch):
    """An upload to a bucket holds its whole object in memory."""
    claude.chat("c", "one", "two")
    for _ in range(3):
        write(world.home / ".claude/plans/draft.md", os.urandom(90_000))
        world.snapshot()
    put, waiting = Folder.put, []

    def measured(self, name, source):
        waiting.append(size_of(source.parent))
        put(self, name, source)

    monkeypatch.setattr(Folder, "put", measured)
    monkeypatch.setattr("backup_tool.engine.offsite.push.PACK_BYTES", 100_000)
    world.run("push", remote)
    assert 90_000 < max(waiting) < 110_000


def test_two_machines_share_a_destination(world, pushed):
    home = world.folder / "desktop"
    ClaudeHome(home).chat("theirs", "one", "two")
    desktop = ("--home", home, "--repo", world.folder / "desktop repo")
    world.run("pull", pushed, *desktop)
    assert world.lost(*desktop) == {}
    assert {chat["lost"] for chat in world.chats(*desktop).values()} == {False}
    world.snapshot(*desktop)
    assert world.json("push", pushed, "--prune", *desktop)["snapshots"] == 1
    assert world.lost(*desktop) == {}

    (theirs,) = world.json("pull")["snapshots"]
    assert theirs["host"]["home"] == str(home)
    assert world.lost() == {}
    assert [(hit["id"], hit["lost"]) for hit in world.json("search", "two")["hits"]] == [("theirs", False)]
    assert world.json("push")["files"] == 0
    assert world.restore(theirs["id"]) == {"theirs": "restore"}
    assert world.json("verify", "--remote")["snapshots"] == 3


def test_an_unplugged_drive_is_not_filled(world, pushed):
    shutil.rmtree(pushed.path)
    assert "Is its drive connected?" in world.run("push", code=1).err
    assert not pushed.path.exists()


def test_a_lost_key_file_is_put_back(world, pushed):
    (key_file,) = pushed.path.glob("keys/*")
    data = key_file.read_bytes()
    key_file.unlink()
    world.run("verify", "--remote", code=4)
    world.run("push")
    assert key_file.read_bytes() == data


def test_encryption_is_never_dropped_without_the_flag(world, claude, remote):
    claude.chat("c", "one", "two")
    world.snapshot()
    plain, other = world.folder / "plain", ("--repo", world.folder / "other")
    assert "is encrypted" in world.run("push", remote, "--no-encrypt", code=2).err
    assert not world.json("push", plain, "--no-encrypt")["encrypted"]
    assert world.json("pull", plain, *other)["files"] == 2
    assert "--no-encrypt" in world.run("push", plain, *other, code=2).err
    world.run("push", remote)
    shutil.rmtree(remote.path)
    shutil.copytree(plain, remote.path)
    assert "is not now" in world.run("pull", remote, code=1).err
    assert "--no-encrypt" in world.run("push", remote, code=2).err


def test_a_second_destination_is_remembered_only_on_request(world, pushed):
    second = world.folder / "second"
    assert "--remember" in world.run("push", second, "--no-encrypt").err
    assert world.json("push")["destination"] == str(pushed)
    world.run("push", second, "--remember")
    assert world.json("push")["destination"] == str(second)


def test_bad_requests_are_refused_and_leave_nothing(world, claude, remote, monkeypatch):
    claude.chat("c", "one", "two")
    world.snapshot()
    full, new = write(world.folder / "photos/cat.jpg", "meow").parent, world.folder / "new"
    assert "No destination is remembered" in world.run("push", code=2).err
    assert "not a destination" in world.run("push", "gs://bucket", code=2).err
    assert "overlaps" in world.run("push", world.repo / "copy", code=2).err
    assert "not empty" in world.run("push", full, code=1).err
    assert "Nothing has been pushed" in world.run("pull", new, code=1).err
    monkeypatch.setenv("CHATBAK_PASSPHRASE", new_secret_key())
    assert world.json("pull", remote, "--repo", new, code=1)["error"]["code"] == "wrong-passphrase"
    monkeypatch.delenv("CHATBAK_PASSPHRASE")
    assert "CHATBAK_PASSPHRASE" in world.run("push", new, code=2).err
    write(remote.path / "chatbak-destination.json", {"format": 2})
    assert world.json("push", remote, code=1)["error"]["code"] == "newer-format"
    monkeypatch.setitem(sys.modules, "pyrage", None)
    assert "[remote]" in world.run("push", new, code=1).err
    assert not new.exists()


@pytest.mark.slow
def test_scheduled_runs_push_and_report_a_failure_once(world, claude, pushed, programs, clock, monkeypatch):
    monkeypatch.delenv("CHATBAK_PASSPHRASE")
    world.run("schedule", "install", "--scheduler", SCHEDULER)

    def night(days=1):
        clock.wait(days)
        with mock.patch.dict(os.environ):  # a run sets the variables that its schedule remembers
            return world.json("schedule", "run")["alert"]

    assert night() is None
    assert len(pushed.objects("snapshots")) == 3
    away = pushed.path.rename(world.folder / "away")
    assert "The push failed" in night()
    assert night(8) is None
    status = world.json("status", code=4)
    assert status["off_site"]["snapshots_behind"] == 2
    assert {problem["kind"] for problem in status["problems"]} == {"failing", "stale"}
    away.rename(pushed.path)
    night()
    assert world.json("status")["off_site"]["snapshots_behind"] == 0


@pytest.mark.parametrize(
    ("folder", "service"),
    [
        ("Dropbox (Acme)", "Dropbox"),
        ("Library/CloudStorage/OneDrive-Personal", "OneDrive"),
        ("OneDrive - Acme", "OneDrive"),
        ("Library/Mobile Documents/com~apple~CloudDocs", "iCloud"),
        ("iCloudDrive", "iCloud"),
        ("code/mydropboxclient", None),
    ],
)
def test_synced_folders_are_known_by_name(folder, service):
    assert sync_service(Path("/users/ada", folder, "chatbak")) == service


def test_a_repository_in_a_synced_folder_is_warned_of(world, claude):
    claude.chat("c", "one", "two")
    assert "Dropbox uploads" in world.run("snapshot", "--repo", world.folder / "Dropbox/chatbak").err


@pytest.mark.parametrize(
    "secret",
    [
        pytest.param(
            lambda: (PROJECT / "fixtures/destination-1-recovery-key.txt").read_text().lower(), id="key"
        ),
        pytest.param(lambda: PASSPHRASE, id="passphrase", marks=pytest.mark.slow),
    ],
)
def test_the_first_format_still_opens(world, monkeypatch, secret):
    monkeypatch.setenv("CHATBAK_PASSPHRASE", secret())
    world.run("pull", FROZEN)
    assert world.json("verify", "--deep")["ok"]
    assert world.texts("kept") == ["a question", "an answer"]


def test_the_first_format_of_the_machines_notes_still_opens(world):
    context = world.api()._context
    shutil.copytree(PROJECT / "fixtures/destination-notes-1", folder_of_links(context))
    link = Link.load(context, remembered_address(context))
    stored = {name: len(data) for name, data in tree(FROZEN / "parts" / link.part).items()}
    assert stored.pop("index.json.age") == link.index.size
    assert stored == {f"{name}.age": receipt.size for name, receipt in link.objects.items()}
