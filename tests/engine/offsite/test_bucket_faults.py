"""What `push` and `pull` do when a bucket's server, or the shell, is not as it should be."""

import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from tests.support import stub_bucket
from tests.support.installed import installed
from tests.support.programs import SCHEDULER
from tests.support.world import COMMAND, posix_only, write

BUCKET = "s3://chats/x"


@pytest.fixture
def stub(monkeypatch):
    with stub_bucket.serving(monkeypatch) as server:
        yield server


@pytest.fixture
def saved(world, claude):
    claude.chat("c", "one", "two")
    world.snapshot()


def test_no_credentials_is_an_error_before_any_request(world, stub, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("backup_tool.system.storage.bucket.Session", None)  # no client can even be made
    assert "no S3 credentials" in world.run("pull", BUCKET, code=1).err
    assert stub.requests == []


@pytest.mark.parametrize(
    ("refusals", "requests", "message"),
    [
        ([503, 429, 500], 4, "Nothing has been pushed"),
        ([503] * 9, 4, "in 4 tries: 503 Stubbed"),
        ([403], 1, "refused a request: 403 Stubbed"),
        ([404], 1, "refused a request: 404 Stubbed"),
    ],
)
def test_only_failures_that_may_pass_are_retried(world, stub, refusals, requests, message):
    stub.refusals += refusals
    assert message in world.run("pull", BUCKET, code=1).err
    assert len(stub.requests) == requests


@pytest.mark.parametrize(
    "listing",
    [
        b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        b"<ListBucketResult><Contents><Key>x/pa",
        b"<html><body>Sign in to this network</body></html>",
        b"",
    ],
)
def test_a_listing_that_is_not_whole_is_not_taken_for_an_empty_bucket(world, stub, listing):
    stub.listings += [listing] * 9
    assert "gave no usable answer" in world.run("pull", BUCKET, code=1).err


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AWS_SESSION_TOKEN", "s3cret\nwrapped"),
        ("AWS_ACCESS_KEY_ID", "id\ns3cret"),
        ("AWS_ENDPOINT_URL", "http://id:s3cret@127.0.0.1:{}"),
    ],
)
def test_a_key_in_the_wrong_place_is_not_quoted(world, stub, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(stub.server_port))
    error = world.json("pull", BUCKET, code=None)["error"]
    assert ("s3cret" in str(error), stub.requests) == (False, [])


def test_the_shell_cannot_have_requests_reported_elsewhere(world, stub, monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as monitor:
        monitor.bind(("127.0.0.1", 0))
        monitor.setblocking(False)
        host, port = monitor.getsockname()
        for name, value in {"ENABLED": "true", "HOST": host, "PORT": str(port)}.items():
            monkeypatch.setenv(f"AWS_CSM_{name}", value)
        assert "Nothing has been pushed" in world.run("pull", BUCKET, code=1).err
        with pytest.raises(BlockingIOError):
            monitor.recv(1)


def test_a_folder_marker_and_clutter_do_not_make_it_full_and_uploads_have_a_checksum(world, saved, stub):
    stub.objects |= {"x/": b"", "x/.DS_Store": b"1", "x/parts/": b""}
    assert world.json("push", BUCKET, "--no-encrypt")["snapshots"] == 1
    assert world.json("verify", "--remote")["ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_line", "half_an_answer"),
    [("list-type", False), (".pack", False), ("GET /chats/x/chatbak-destination", True)],
)
def test_a_silent_server_is_given_up_and_the_next_push_goes_on(
    world, claude, saved, stub, monkeypatch, request_line, half_an_answer
):
    world.run("push", BUCKET, "--no-encrypt")
    claude.chat("large", os.urandom(8_000_000).hex(), "more than the sockets' buffers hold")
    world.snapshot()
    with monkeypatch.context() as patch:
        patch.setattr("backup_tool.system.storage.bucket.STALL_SECONDS", 1)
        stub.stalls_on, stub.half_an_answer = request_line, half_an_answer
        assert "was silent for 1 seconds, 3 times in a row" in world.run("push", code=1).err
    stub.stalls_on = None
    assert world.json("push")["snapshots"] == 1
    assert world.json("verify", "--remote")["ok"]


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("request_line", ["list-type", ".pack"])
def test_ctrl_c_ends_a_push_that_is_stuck(world, saved, stub, request_line):
    stub.stalls_on = request_line
    with subprocess.Popen([*COMMAND, "push", BUCKET, "--no-encrypt"], stderr=subprocess.PIPE) as push:
        assert stub.has_stalled.wait(120)
        tries = len(stub.requests)
        push.send_signal(signal.SIGINT)
        assert b"Traceback" not in push.communicate()[1]
    assert (push.returncode, len(stub.requests)) == (130, tries)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_CONFIG_FILE"])
def test_the_shell_does_not_redirect_a_plain_push(world, claude, saved, stub, monkeypatch, variable):
    with stub_bucket.serving(monkeypatch) as other:
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        profiles = f"[default]\nendpoint_url = {stub.endpoint}\n[work]\nendpoint_url = {other.endpoint}\n"
        write(Path.home() / ".aws/config", profiles)
        world.run("push", BUCKET, "--no-encrypt")
        config = write(world.folder / "work", f"[default]\nendpoint_url = {other.endpoint}\n")
        values = {
            "AWS_ENDPOINT_URL_S3": other.endpoint,
            "AWS_PROFILE": "work",
            "AWS_CONFIG_FILE": str(config),
        }
        monkeypatch.setenv(variable, values[variable])
        claude.say("c", "three", "four")
        world.snapshot()
        assert world.json("push")["snapshots"] == 1
        assert other.requests == []


@pytest.fixture
def certificate(world, stub, monkeypatch):
    """Has the server speak TLS, with a certificate that nobody trusts yet."""
    certificate, both = world.folder / "ca.pem", world.folder / "both.pem"
    command = [installed("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=nas"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", both, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    stub.use_certificate(write(both, both.read_bytes() + certificate.read_bytes()))
    monkeypatch.setenv("AWS_ENDPOINT_URL", stub.endpoint)
    return certificate


@pytest.mark.slow
def test_a_tls_error_in_the_middle_of_a_download_is_retried(world, saved, stub, certificate, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    world.run("push", BUCKET, "--no-encrypt")
    stub.garbled_answers = 2
    assert len(world.json("pull", BUCKET, "--repo", world.folder / "pulled")["snapshots"]) == 1
    assert stub.garbled_answers == 0


@pytest.mark.slow
def test_a_bad_certificate_is_named_at_once_and_a_bundle_mends_it(
    world, saved, stub, certificate, monkeypatch
):
    said = " ".join(world.run("push", BUCKET, "--no-encrypt", code=1).err.split())
    assert "cannot be trusted: self-signed certificate" in said
    assert stub.connections == 1
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    assert world.json("push", BUCKET, "--no-encrypt")["snapshots"] == 1


@posix_only
@pytest.mark.parametrize("name", ["Icon\r", "desktop.ini", ".DS_Store"])
def test_a_file_managers_own_files_are_passed_over(world, claude, name):
    destination = world.folder / "spare drive"
    claude.chat("c", "one", "two")
    write(world.repo / name, "")
    write(destination / name, "")
    world.snapshot()
    claude.say("c", "three", "four")
    world.snapshot()
    for folder in [path for path in world.repo.rglob("*") if path.is_dir()]:
        write(folder / name, "")
    world.run("push", destination, "--no-encrypt")
    assert len(world.json("prune", "--keep-last", 1)["removed"]) == 1
    assert world.json("verify", "--remote")["ok"]


@pytest.mark.slow
def test_a_stuck_scheduled_push_holds_up_neither_a_snapshot_nor_an_alert(
    world, claude, saved, stub, programs, monkeypatch
):
    write(Path.home() / ".aws/credentials", "[default]\naws_access_key_id = a\naws_secret_access_key = b\n")
    world.run("push", BUCKET, "--no-encrypt")
    world.run("schedule", "install", "--scheduler", SCHEDULER)
    claude.chat("second", "one", "two")
    claude.delete("c")
    monkeypatch.setattr("backup_tool.engine.schedule.schedule.Timing.seconds_between_runs", 0.1)
    monkeypatch.setattr("backup_tool.system.storage.bucket.STALL_SECONDS", 600)
    stub.stalls_on = "PUT"

    def meanwhile():
        try:
            assert stub.has_stalled.wait(120)
            alerts, before = programs.notifications(), set(world.repo.glob("snapshots/*"))
            claude.chat("third", "typed during", "the push")
            deadline = time.monotonic() + 120
            while set(world.repo.glob("snapshots/*")) <= before and time.monotonic() < deadline:
                time.sleep(0.1)
            return alerts, len(set(world.repo.glob("snapshots/*")) - before)
        finally:
            stub.stalls_on, stub.refusals = None, [403]
            stub.may_go_on.set()

    with ThreadPoolExecutor(1) as pool, mock.patch.dict(os.environ):
        watching = pool.submit(meanwhile)
        alert = world.json("schedule", "run")["alert"]
    (early,), new_snapshots = watching.result()
    assert (early.startswith("Claude Code lost 1 chat."), new_snapshots) == (True, 1)
    assert "The push failed" in alert
    claude.delete("third")
    assert world.texts("third") == ["typed during", "the push"]
