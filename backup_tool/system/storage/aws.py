"""Finds a bucket's endpoint and keys in the usual AWS variables and profile files.

botocore finds the keys, through providers that are listed here. Its default chain is never built, because
that ends by asking the metadata services of EC2 and of containers. So without keys nothing is sent anywhere.
"""

import configparser
import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from botocore.credentials import ConfigProvider, CredentialProvider, Credentials, EnvProvider, ProcessProvider
from botocore.exceptions import PartialCredentialsError

from backup_tool.errors import DestinationFailed
from backup_tool.system.own_text import encoding_of
from backup_tool.system.sharing import explain_refusal

# The last name of each setting is the one under which it is stored.
_SETTINGS = (
    ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
    ("AWS_PROFILE",),
)
_FILES = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE")
_PROCESS_SECONDS = 120


@dataclass(frozen=True)
class AccessKey:
    """The values that sign a request."""

    key_id: str
    secret: str = field(repr=False)
    token: str | None = field(default=None, repr=False)


def settings_in(env: Mapping[str, str]) -> dict[str, str]:
    """Return the AWS variables that are not secret, under one name each, so that they can be stored."""
    env = _without_blanks(env)
    settings = {name: os.path.abspath(os.path.expanduser(env[name])) for name in _FILES if name in env}
    for names in _SETTINGS:
        if values := [env[name] for name in names if name in env]:
            settings[names[-1]] = values[0]
    return settings


class Account:
    """An AWS profile, overridden by `settings` and by the keys in `env`."""

    def __init__(self, settings: Mapping[str, str], env: Mapping[str, str]) -> None:
        self._name = name = settings.get("AWS_PROFILE", "default")
        config = _read(Path(settings.get("AWS_CONFIG_FILE", Path.home() / ".aws/config")))
        self._key_file = Path(settings.get("AWS_SHARED_CREDENTIALS_FILE", Path.home() / ".aws/credentials"))
        profile = config.get(f"profile {name}", config.get(name, {})) | _read(self._key_file).get(name, {})
        service = config.get(f"services {profile.get('services')}", {}).get("s3", "")
        s3_settings = dict(re.findall(r"(\w+)\s*=\s*(\S+)", service))
        self.endpoint = settings.get("AWS_ENDPOINT") or (profile | s3_settings).get("endpoint_url")
        self.region = settings.get("AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
        self.ca_bundle = settings.get("AWS_CA_BUNDLE") or profile.get("ca_bundle")
        self.works_unattended = "aws_access_key_id" in profile or "credential_process" in profile
        """Whether the profile has keys. A scheduled run gets no variables from a shell."""
        profiles: Any = {"profiles": {name: profile}}
        self.providers: list[CredentialProvider] = [
            EnvProvider(_without_blanks(env)),
            ConfigProvider(str(self._key_file), name, lambda _: profiles),
            ProcessProvider(name, lambda: profiles, _CredentialProcess),
        ]

    def credentials(self) -> AccessKey:
        """Return the current keys. botocore renews temporary ones at least ten minutes before they expire."""
        try:
            keys = self._found.get_frozen_credentials()
        except DestinationFailed:
            raise
        except Exception:  # botocore passes on any error of a credential_process, which can quote a secret
            raise DestinationFailed(
                f"The credential_process of the profile `{self._name}` failed, or the keys have expired.",
                'Run it by hand to see why. You may need to sign in again. Its JSON needs `"Version": 1`.',
            ) from None
        if not re.fullmatch("[ -~]*", f"{keys.access_key}{keys.token}"):  # the HTTP client would quote it
            raise DestinationFailed(
                "The S3 key id or session token has a line break or another character that cannot be sent.",
                f"Copy it again. In {self._key_file}, a line that is indented continues the one before.",
            )
        return AccessKey(keys.access_key or "", keys.secret_key or "", keys.token)

    @cached_property
    def _found(self) -> Credentials:
        for provider in self.providers:
            with suppress(PartialCredentialsError):  # a stray variable must not hide the profile
                if isinstance(found := provider.load(), Credentials):
                    return found
        raise DestinationFailed(
            f"There are no S3 credentials, in the environment or in the profile `{self._name}`.",
            f"Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in {self._key_file}, "
            "where scheduled runs find them too.",
        )


class _CredentialProcess(subprocess.Popen[bytes]):
    """Runs a `credential_process` with its prompts visible and a time limit. botocore gives it neither."""

    def __init__(self, command: list[str], **_pipes: int) -> None:
        super().__init__(command, stdout=subprocess.PIPE)

    def communicate(self, *_: Any, **__: Any) -> tuple[bytes, bytes]:
        with self:
            try:
                answer = super().communicate(timeout=_PROCESS_SECONDS)[0]
                return answer.decode(encoding_of(answer)).encode(), b""
            finally:
                self.kill()


def _without_blanks(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in values.items() if value.strip()}


def _read(path: Path) -> dict[str, dict[str, str]]:
    """Return a profile file's sections. botocore's parser refuses a BOM, and keeps quotes and comments."""
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        data = path.read_bytes()
        parser.read_file(data.decode(encoding_of(data), "replace").splitlines())
    except FileNotFoundError:
        return {}
    except OSError as error:
        message, hint = explain_refusal(f"Cannot read {path}", error, "Check its permissions.")
        raise DestinationFailed(message, hint) from error
    except configparser.Error:  # its message would quote a secret
        reason = "it is not [profiles] of `name = value`"
        raise DestinationFailed(f"Cannot read {path}: {reason}.", "Correct the file.") from None
    return {
        " ".join(section.split()): _without_blanks(
            {name: re.sub(r"""^(["'])(\S*)\1$""", r"\2", value) for name, value in parser.items(section)}
        )
        for section in parser.sections()
    }
