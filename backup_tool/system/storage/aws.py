"""Where a bucket is and how to sign in to it, from the usual AWS variables and profile files.

No instance metadata service is ever asked, so without credentials nothing is sent anywhere.
"""

import configparser
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from backup_tool.errors import DestinationFailed
from backup_tool.system import jsontext
from backup_tool.system.own_text import encoding_of
from backup_tool.system.times import parse_instant

_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_FILES = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE")
_PROCESS_SECONDS = 120


@dataclass(frozen=True)
class Credentials:
    key_id: str
    secret: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    expires: datetime | None = None


def settings_in(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are no secret, under one name each, so that they can be remembered."""
    settings = {names[-1]: _first(env, *names) for names in (_ENDPOINTS, _REGIONS, ("AWS_PROFILE",))}
    files = {name: _first(env, name) for name in _FILES}
    settings |= {name: os.path.abspath(os.path.expanduser(path)) for name, path in files.items() if path}
    return {name: value for name, value in settings.items() if value}


class Account:
    def __init__(self, settings: Mapping[str, str], env: Mapping[str, str]) -> None:
        """Of `env`, only the secrets are used."""
        self._env, self._name = env, settings.get("AWS_PROFILE", "default")
        config = _read(Path(settings.get("AWS_CONFIG_FILE", Path.home() / ".aws/config")))
        self._keys = Path(settings.get("AWS_SHARED_CREDENTIALS_FILE", Path.home() / ".aws/credentials"))
        self._profile = config.get(f"profile {self._name}", config.get(self._name, {}))
        self._profile |= _read(self._keys).get(self._name, {})
        service = config.get(f"services {self._profile.get('services')}", {}).get("s3", "")
        pairs = (line.partition("=") for line in service.splitlines())
        nested = {name.strip(): value.strip() for name, _, value in pairs}
        self.endpoint = settings.get(_ENDPOINTS[-1]) or (self._profile | nested).get("endpoint_url")
        self.region = settings.get(_REGIONS[-1]) or self._profile.get("region") or "us-east-1"
        self.ca_bundle = settings.get("AWS_CA_BUNDLE") or self._profile.get("ca_bundle")

    @property
    def works_unattended(self) -> bool:
        """A scheduled run gets no variables from a shell."""
        return "aws_access_key_id" in self._profile or "credential_process" in self._profile

    def credentials(self) -> Credentials:
        for source in ({name.lower(): value for name, value in self._env.items()}, self._profile):
            key_id, secret = _first(source, "aws_access_key_id"), _first(source, "aws_secret_access_key")
            if key_id and secret:
                return Credentials(key_id, secret, _first(source, "aws_session_token"))
        if command := self._profile.get("credential_process"):
            return self._from_process(command)
        raise DestinationFailed(
            f"There are no S3 credentials, in the environment or in the profile `{self._name}`.",
            f"Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in {self._keys}, "
            "where scheduled runs find them too.",
        )

    def _from_process(self, command: str) -> Credentials:
        try:
            words = command if os.name == "nt" else shlex.split(command)
            done = subprocess.run(words, stdout=subprocess.PIPE, timeout=_PROCESS_SECONDS, check=True)
            fields = jsontext.parse_object(done.stdout) or {}
            ends = parse_instant(fields.get("Expiration"))
            expires = datetime.fromtimestamp(ends / 1000, UTC) if ends else None
            return Credentials(
                fields["AccessKeyId"], fields["SecretAccessKey"], fields.get("SessionToken"), expires
            )
        except (OSError, ValueError, KeyError, subprocess.SubprocessError) as error:
            raise DestinationFailed(
                f"The credential_process of the profile `{self._name}` gave no credentials.",
                "Run it by hand to see why. You may need to sign in again.",
            ) from error


def _first(values: Mapping[str, str], *names: str) -> str | None:
    return next(filter(None, (values.get(name, "").strip() for name in names)), None)


def _read(path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        data = path.read_bytes()
        parser.read_file(data.decode(encoding_of(data), "replace").splitlines())
    except FileNotFoundError:
        return {}
    except (OSError, configparser.Error) as error:  # the parser's message would quote a secret
        reason = error.strerror if isinstance(error, OSError) else "it is not [profiles] of `name = value`"
        raise DestinationFailed(f"Cannot read {path}: {reason}.", "Correct the file.") from None
    return {
        " ".join(section.split()): {name: _unquoted(value) for name, value in parser.items(section)}
        for section in parser.sections()
    }


def _unquoted(value: str) -> str:
    match = re.fullmatch(r"""(["'])(\S*)\1""", value)
    return match[2] if match else value
