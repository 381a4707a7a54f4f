"""From end to end, against a real S3 server, with real passphrases."""

import io
import os
import subprocess
import time
from pathlib import Path

import pytest
import zstandard

from backup_tool.repo.documents import write_document
from backup_tool.repo.repository import new_id
from tests.engine.offsite.conftest import PASSPHRASE, ids, lose_the_laptop, noise
from tests.support import s3
from tests.support.cursor import TOKEN
from tests.support.installed import installed
from tests.support.world import COMMAND, size_of, tree, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        with s3.serving(installed("weed", "moto_server"), tmp_path_factory.mktemp("s3")) as server:
            yield server


@pytest.fixture
def prefix(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.SECRET)
    monkeypatch.setenv("CHATBAK_PASSPHRASE", PASSPHRASE)
    return f"my laptop/{new_id()}"


@pytest.fixture
def bucket(prefix):
    return f"s3://{s3.BUCKET}/{prefix}"


def test_the_chats_survive_the_laptop(world, cursor, claude, codex, server, prefix, bucket, monkeypatch):
    cursor.chat("in-cursor", "a planted question", "a planted answer")
    claude.chat("in-claude", "a planted question", noise(300_000))
    codex.chat("in-codex", "a planted question", "a planted answer")
    texts = {chat: world.texts(chat) for chat in world.chats()}
    assert len(texts) == 3
    world.snapshot()
    recovery_key = world.json("push", bucket)["recovery_key"]
    assert world.json("push")["recovery_key"] is None

    objects = server.objects(prefix)
    assert len(objects) == 5
    for name, data in objects.items():
        assert data.startswith(b"age-encryption.org/v1\n") or name == "chatbak-destination.json"
        for secret in (TOKEN, "planted", "in-cursor", "Ada", ".claude", recovery_key, PASSPHRASE):
            assert secret.encode() not in name.encode() + data

    # The stock program gives back the repository's files, and those do hold what was looked for.
    identity, files = write(world.folder / "key.txt", recovery_key), tree(world.repo)
    for name in (name for name in files if "/" in name):
        (data,) = (data for stored, data in objects.items() if stored.endswith(f"/{name}.age"))
        done = subprocess.run(
            [installed("age"), "-d", "-i", identity], input=data, capture_output=True, check=True
        )
        assert done.stdout == files[name]
        if name.startswith("packs/"):
            raw = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(done.stdout), read_across_frames=True)
            unpacked = raw.readall()
    assert (b"a planted answer" in unpacked, TOKEN.encode() in unpacked) == (True, False)

    lose_the_laptop(world)
    with monkeypatch.context() as patch:
        patch.setenv("CHATBAK_PASSPHRASE", "a wrong one")
        assert world.json("pull", bucket, code=1)["error"]["code"] == "wrong-passphrase"
        assert not world.repo.exists()
    world.run("pull", bucket)
    world.restore()
    assert {chat: world.texts(chat, "--snapshot", "now") for chat in world.chats()} == texts


def test_a_second_push_sends_only_the_new_bytes_and_prune_deletes(world, claude, server, prefix, bucket):
    claude.chat("c", noise(4_000_000), "an answer")
    world.snapshot()
    assert world.json("push", bucket)["bytes"] > 2_000_000
    before = server.objects(prefix)
    claude.say("c", "one more question", "one more answer")
    world.snapshot()
    second = world.json("push")
    after = server.objects(prefix)
    assert second["bytes"] == sum(len(after[name]) for name in after.keys() - before.keys()) < 200_000
    assert [Path(name).name for name in before if before[name] != after[name]] == ["index.json.age"]
    world.run("prune", "--keep-last", 1)
    assert world.json("push", "--prune")["deleted_files"]
    assert sum("/snapshots/" in name for name in server.sizes(prefix)) == 1
    assert world.json("verify", "--remote")["ok"]


def test_more_than_a_thousand_objects_and_a_push_that_is_killed(world, claude, server, prefix, bucket):
    claude.chat("c", "one", "two")
    manifest = world.api().snapshot().manifest
    for sequence in range(2, 1201):
        name = new_id()
        write_document(
            world.repo / f"snapshots/{name}.json", manifest.to_json() | {"id": name, "sequence": sequence}
        )
    with subprocess.Popen(
        [*COMMAND, "push", bucket], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as push:
        while len(server.sizes(prefix)) < 500:
            assert push.poll() is None
            time.sleep(0.02)
        push.kill()
        assert b"AGE-SECRET-KEY" in push.stdout.read()
    time.sleep(1)  # for the requests that the server had already received
    before = {name: data for name, data in server.objects(prefix).items() if name.startswith("parts/")}
    assert len(before) < 1201
    assert world.json("push")["files"] == 1201 - len(before)
    assert server.objects(prefix).items() > before.items()
    assert world.json("push")["files"] == 0
    expected, size = ids(world), size_of(world.repo / "snapshots")
    lose_the_laptop(world)
    assert world.json("pull", bucket)["files"] == 1201
    assert (ids(world), size_of(world.repo / "snapshots")) == (expected, size)


def test_a_run_with_no_shell_uses_the_remembered_profile(world, claude, server, bucket, monkeypatch):
    keys = f"[nas]\naws_access_key_id = {s3.KEY_ID}\naws_secret_access_key = {s3.SECRET}\n"
    write(Path.home() / ".aws/credentials", keys)
    write(Path.home() / ".aws/config", f"[profile nas]\nendpoint_url = {server.endpoint}\n")
    monkeypatch.setenv("AWS_PROFILE", "nas")
    claude.chat("c", "one", "two")
    world.snapshot()
    assert world.json("push", bucket)["warnings"] == []
    for name in (
        "AWS_PROFILE",
        "AWS_ENDPOINT_URL",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "CHATBAK_PASSPHRASE",
    ):
        monkeypatch.delenv(name)
    world.snapshot()
    assert world.json("push")["snapshots"] == 1
    assert [name for name, data in tree(Path.home()).items() if s3.SECRET.encode() in data] == [
        ".aws/credentials"
    ]


def test_changed_and_missing_objects_are_found(world, claude, server, prefix, bucket):
    claude.chat("c", "one", "two")
    world.snapshot()
    world.run("push", bucket)
    pack, snapshot = (name for name in sorted(server.sizes(prefix)) if name.count("/") > 2)
    server.put(prefix, pack, server.objects(prefix)[snapshot])
    server.delete(prefix, snapshot)
    problems = [problem["message"] for problem in world.json("verify", "--remote", code=4)["problems"]]
    assert problems == [
        f"{bucket}/{pack} is not what was pushed: it was changed or swapped.",
        f"{bucket}/{snapshot} is missing.",
    ]
    assert world.json("push")["files"] == 2
    assert world.json("verify", "--remote")["ok"]
