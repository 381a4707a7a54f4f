import http.server
import json
import shlex
import sys
import threading
from pathlib import Path

import pytest

from backup_tool.errors import DestinationFailed
from backup_tool.system.storage.aws import Account, Credentials, settings_in
from tests.support.world import posix_only, write

KEYS = "[default]\naws_access_key_id = id\naws_secret_access_key = se%cret\n"


@pytest.fixture
def stub(monkeypatch):
    """An endpoint on loopback that gives its `answers` in turn, and then an empty listing."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            status = server.answers.pop(0) if server.answers else 200
            body = b"<ListBucketResult/>" if status == 200 else b"<Error><Code>Stubbed</Code></Error>"
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        yield server
        server.shutdown()


def test_no_credentials_is_an_error_before_any_request(world, stub, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("obstore.store.S3Store", None)  # no client can even be made
    assert "no S3 credentials" in world.run("pull", "s3://chats/x", code=1).err
    assert stub.requests == []


@pytest.mark.parametrize(
    ("answers", "requests", "message"),
    [
        ([503, 429, 500], 4, "Nothing has been pushed"),
        ([503] * 9, 4, "in 4 tries: 503 Stubbed"),
        ([403], 1, "refused a request: 403 Stubbed"),
        ([404], 1, "refused a request: 404 Stubbed"),
    ],
)
def test_only_failures_that_may_pass_are_retried(world, stub, answers, requests, message):
    stub.answers += answers
    assert message in world.run("pull", "s3://chats/x", code=1).err
    assert len(stub.requests) == requests


@pytest.mark.parametrize(
    "text",
    [
        KEYS,
        "\ufeff" + KEYS.replace("\n", "\r\n\r\n"),
        KEYS.replace("aws_", "AWS_"),
        KEYS.encode("utf-16"),
        KEYS.replace("= id", '= "id"  # mine'),
    ],
)
def test_a_profile_reads_however_it_was_saved(text):
    write(Path.home() / ".aws/credentials", text)
    assert Account({}, {}).credentials() == Credentials("id", "se%cret")


def test_variables_come_before_a_named_profile(tmp_path):
    config = (
        "[profile nas]\nregion = home\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://nas\n"
    )
    env = {"AWS_PROFILE": "nas", "AWS_CONFIG_FILE": str(write(tmp_path / "config", config))}
    write(Path.home() / ".aws/credentials", KEYS.replace("default", "nas"))
    account = Account(settings_in(env), env)
    assert (account.endpoint, account.region, account.credentials().key_id) == ("http://nas", "home", "id")
    env |= {"AWS_DEFAULT_REGION": "away", "AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "hidden"}
    account = Account(settings_in(env), env)
    assert (account.region, account.credentials().key_id) == ("away", "other")
    assert "hidden" not in settings_in(env).values()


@posix_only
def test_a_profile_can_name_a_program():
    answer = json.dumps({"AccessKeyId": "id", "SecretAccessKey": "secret", "SessionToken": "token"})
    command = shlex.join([Path(sys.executable).as_posix(), "-c", f"print({answer!r})"])
    write(Path.home() / ".aws/config", f"[default]\ncredential_process = {command}\n")
    assert Account({}, {}).credentials() == Credentials("id", "secret", "token")


def test_a_broken_profile_is_not_quoted():
    write(Path.home() / ".aws/credentials", "aws_secret_access_key = hidden\n")
    with pytest.raises(DestinationFailed, match="credentials") as failure:
        Account({}, {})
    assert "hidden" not in failure.value.message
