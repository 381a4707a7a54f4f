import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from backup_tool.errors import DestinationFailed
from backup_tool.system.storage.aws import AccessKey, Account, settings_in
from tests.support.world import PROJECT, posix_only, write

KEYS = "[default]\naws_access_key_id = id\naws_secret_access_key = se%cret\n"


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
    assert Account({}, {}).credentials() == AccessKey("id", "se%cret")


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
    answer = json.dumps(
        {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "secret", "SessionToken": "token"}
    )
    command = shlex.join([Path(sys.executable).as_posix(), "-c", f"print({answer!r})"])
    write(Path.home() / ".aws/config", f"[default]\ncredential_process = {command}\n")
    assert Account({}, {}).credentials() == AccessKey("id", "secret", "token")


def test_a_broken_profile_is_not_quoted():
    write(Path.home() / ".aws/credentials", "aws_secret_access_key = hidden\n")
    with pytest.raises(DestinationFailed, match="credentials") as failure:
        Account({}, {})
    assert "hidden" not in failure.value.message


@pytest.mark.parametrize("source", ["Ec2InstanceMetadata", "EcsContainer"])
def test_no_provider_can_ask_a_metadata_service(source):
    """This only inspects the chain. It loads nothing, so it would send nothing even if it failed."""
    write(Path.home() / ".aws/config", f"[default]\nrole_arn = made-up\ncredential_source = {source}\n")
    providers = Account({}, {}).providers
    assert [provider.METHOD for provider in providers] == ["env", "config-file", "custom-process"]


def test_half_a_key_in_the_variables_does_not_hide_the_profile():
    write(Path.home() / ".aws/credentials", KEYS)
    assert Account({}, {"AWS_ACCESS_KEY_ID": "stray"}).credentials().key_id == "id"


ANSWER = {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "secret"}


def name_a_program(code):
    command = shlex.join([Path(sys.executable).as_posix(), "-c", code])
    write(Path.home() / ".aws/config", f"[default]\ncredential_process = {command}\n")


@posix_only
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_program_may_answer_as_powershell_does(encoding):
    name_a_program(f"import sys; sys.stdout.buffer.write({json.dumps(ANSWER)!r}.encode({encoding!r}))")
    assert Account({}, {}).credentials() == AccessKey("id", "secret")


@posix_only
@pytest.mark.parametrize(
    "code",
    [
        *("exit(1)", "print('hidden')", "print([])", "print({})"),
        *(f"print({json.dumps(ANSWER | {'Expiration': end})!r})" for end in (5, "2099-01-01T00:00:00")),
    ],
)
def test_a_program_that_gives_no_keys_is_a_clear_error(code):
    name_a_program(code)
    with pytest.raises(DestinationFailed, match="credential_process"):
        Account({}, {}).credentials()


@posix_only
def test_a_program_that_hangs_is_ended(monkeypatch):
    real = subprocess.Popen.communicate
    monkeypatch.setattr(subprocess.Popen, "communicate", lambda self, timeout: real(self, timeout=0))
    name_a_program("__import__('signal').pause()")
    with pytest.raises(DestinationFailed, match="credential_process"):
        Account({}, {}).credentials()


def test_botocore_is_imported_only_for_a_bucket():
    code = "import sys, backup_tool.engine.offsite.push; print('botocore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PROJECT, text=True).strip() == "False"
