"""Stores files in an S3-compatible bucket. Import it only when needed, as botocore is an extra."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from botocore import exceptions
from botocore.config import Config
from botocore.session import Session
from urllib3.exceptions import HTTPError

from backup_tool.errors import BadUsage, DestinationFailed
from backup_tool.system.durable import NewFile
from backup_tool.system.paths import is_clutter
from backup_tool.system.storage.aws import Account
from backup_tool.system.storage.storage import BLOCK, S3_SCHEME, Storage, TemporaryFailure

STALL_SECONDS = 30
"""A transfer may take any time, but it is given up when nothing moves for this long."""
_MOST_STALLS = 3
_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?(?:/[\w./-]*)?", re.ASCII)
_SIGN_IN_HINT = "Check the bucket's name, the endpoint, the region, the credentials and what they may do."


class _NoSuchObject(DestinationFailed):
    """The server answered 404."""


class Bucket(Storage):
    """The files under one prefix of a bucket."""

    def __init__(self, address: str, account: Account) -> None:
        super().__init__(address, works_unattended=account.works_unattended)
        self._account, self._stalls = account, 0
        self._name, _, prefix = address.removeprefix(S3_SCHEME).partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._keys = account.credentials()
        self._s3 = self._connect()

    def close(self) -> None:
        self._s3.close()

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        with self._client() as client:
            for page in client.get_paginator("list_objects_v2").paginate(**self._at(Prefix="")):
                # botocore would take either for the whole list.
                is_cut_short = page.get("IsTruncated") and not page.get("NextContinuationToken")
                if is_cut_short or page.keys() <= {"ResponseMetadata"}:
                    raise TemporaryFailure("its list of files is not whole")
                for entry in page.get("Contents", ()):
                    name = entry["Key"].removeprefix(self._prefix)
                    # A provider's console makes a folder as an empty object whose key ends with a slash.
                    if not (entry["Key"].endswith("/") or any(map(is_clutter, name.split("/")))):
                        sizes[name] = entry["Size"]
        return sizes

    def _put(self, name: str, source: Path) -> None:
        # In one request, as a killed upload in parts stays hidden and is billed.
        with source.open("rb") as stream, self._client() as client:
            # Object Lock requires a checksum, and this is the one that every provider knows.
            md5 = hashlib.file_digest(stream, partial(hashlib.md5, usedforsecurity=False)).digest()
            stream.seek(0)
            client.put_object(**self._at(Key=name), Body=stream, ContentMD5=base64.b64encode(md5).decode())

    def _get(self, name: str, target: NewFile) -> bool:
        with (
            suppress(_NoSuchObject),
            self._client() as client,
            closing(client.get_object(**self._at(Key=name))["Body"]) as body,
        ):
            for block in body.iter_chunks(BLOCK):
                target.write(block)
            return True
        return False

    def _delete(self, name: str) -> None:
        with suppress(_NoSuchObject), self._client() as client:
            client.delete_object(**self._at(Key=name))

    def _at(self, **names: str) -> dict[str, str]:
        """Return the arguments of a request for names below the prefix."""
        return {"Bucket": self._name} | {argument: self._prefix + name for argument, name in names.items()}

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """Yield a client, and sort its errors into those that are worth another try and the rest."""
        if (keys := self._account.credentials()) != self._keys:  # temporary ones have been renewed
            self.close()
            self._keys = keys
            self._s3 = self._connect()
        try:
            yield self._s3
        except exceptions.ClientError as error:
            raise self._refusal(error) from error
        except (exceptions.ParamValidationError, exceptions.EndpointProviderError) as error:
            raise self._unusable(error) from error
        except (exceptions.BotoCoreError, HTTPError) as error:  # botocore lets a body's TLS error through
            raise self._broken_connection(error) from error
        self._stalls = 0

    def _refusal(self, error: exceptions.ClientError) -> Exception:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        code = re.sub(r"\W", "", error.response.get("Error", {}).get("Code") or "")
        reason = f"{status} {code}" if code not in ("", str(status)) else str(status)
        if status >= 500 or status in (408, 429) or code in ("RequestTimeout", "BadDigest"):
            return TemporaryFailure(reason)
        kind = _NoSuchObject if status == 404 else DestinationFailed
        return kind(f"{self.address} refused a request: {reason}.", _SIGN_IN_HINT)

    def _broken_connection(self, error: Exception) -> Exception:
        if fault := re.search(r"certificate verify failed: ([^(]*?)\.? \(", str(error)):
            return DestinationFailed(
                f"The certificate of {self.address}'s server cannot be trusted: {fault[1]}.",
                "Check the endpoint and this computer's clock. If the server has an authority of its own, "
                "put that one's certificate in a file, and name the file in AWS_CA_BUNDLE.",
            )
        if "timeout" in str(error).lower() or "TimeoutError" in repr(error.__context__):
            self._stalls += 1
            if self._stalls == _MOST_STALLS:
                return DestinationFailed(
                    f"{self.address} was silent for {STALL_SECONDS} seconds, {_MOST_STALLS} times in a row.",
                    "Check the server and the connection, and run this again. It continues where it stopped.",
                )
        return TemporaryFailure(str(error).splitlines()[0].rstrip("."))

    def _unusable(self, error: Exception) -> DestinationFailed:
        return DestinationFailed(f"Cannot use {self.address}: {' '.join(str(error).split())}", _SIGN_IN_HINT)

    def _connect(self) -> Any:
        """Make a client from the account alone. Given its keys, botocore asks no metadata service."""
        account, keys = self._account, self._keys
        if account.endpoint and not _ENDPOINT.fullmatch(account.endpoint):
            shown = account.endpoint.rpartition("@")[2]
            hint = "Start it with https://, and keep the keys out of it."
            raise BadUsage(f"The S3 endpoint {shown} is not a URL.", hint)
        # The shell's profile must not reach the client, which the remembered one has already described.
        session = Session(
            session_vars={
                "profile": (None, None, None, None),
                "config_file": (None, None, os.devnull, None),
                "credentials_file": (None, None, os.devnull, None),
                "data_path": (None, None, None, None),  # it can hold other endpoints
                "csm_enabled": (None, None, False, None),  # it reports each request, with the token
            }
        )
        config = Config(  # type: ignore[call-arg]  # the stubs lag behind
            connect_timeout=STALL_SECONDS,  # this one also limits each write
            read_timeout=STALL_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 1},  # `Storage` retries
            defaults_mode="legacy",  # type: ignore[arg-type]
            ignore_configured_endpoint_urls=True,
            use_dualstack_endpoint=False,
            use_fips_endpoint=False,
            request_checksum_calculation="when_required",  # many providers refuse the newer kinds
            response_checksum_validation="when_required",
        )
        try:
            bundle = account.ca_bundle and Path(account.ca_bundle).expanduser().resolve(strict=True)
            return session.create_client(
                "s3",
                region_name=account.region,
                endpoint_url=account.endpoint and account.endpoint.rstrip("/"),
                verify=str(bundle) if bundle else True,
                aws_access_key_id=keys.key_id,
                aws_secret_access_key=keys.secret,
                aws_session_token=keys.token,
                config=config,
            )
        except (exceptions.BotoCoreError, ValueError, OSError) as error:
            raise self._unusable(error) from error
