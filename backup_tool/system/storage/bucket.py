"""Stores files in an S3-compatible bucket. Import it only when needed, as obstore and botocore are extras."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from obstore import store
from obstore.exceptions import BaseError, GenericError

from backup_tool.errors import BadUsage, DestinationFailed
from backup_tool.system.durable import NewFile
from backup_tool.system.storage.aws import Account
from backup_tool.system.storage.storage import BLOCK, S3_SCHEME, Storage, TemporaryFailure

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?(?:/[\w./-]*)?", re.ASCII)
_SIGN_IN_HINT = "Check the bucket's name, the endpoint, the region, the credentials and what they may do."


class Bucket(Storage):
    """The files under one prefix of a bucket."""

    def __init__(self, address: str, account: Account) -> None:
        super().__init__(address, works_unattended=account.works_unattended)
        self._store = _connect(address, account)

    def _sizes(self) -> dict[str, int]:
        with self._translating_errors():
            return {entry["path"]: entry["size"] for page in self._store.list() for entry in page}

    def _put(self, name: str, source: Path) -> None:
        # In one request, as a killed upload in parts stays hidden and is billed.
        with self._translating_errors():
            data = source.read_bytes()  # given a path, obstore holds about two copies
            self._store.put(name, data, use_multipart=False)

    def _get(self, name: str, target: NewFile) -> bool:
        with self._translating_errors(), suppress(FileNotFoundError):
            for block in self._store.get(name).stream(min_chunk_size=BLOCK):
                target.write(memoryview(block))
            return True
        return False

    def _delete(self, name: str) -> None:
        with self._translating_errors(), suppress(FileNotFoundError):
            self._store.delete(name)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            status, code = _STATUS.search(text), _CODE.search(text)
            if status:
                reason = f"{status[1]} {code[1] if code else ''}".strip()
                is_temporary = status[1].startswith(("5", "408", "429")) or "RequestTimeout" in reason
            else:
                reason = text.splitlines()[0]
                is_temporary = isinstance(error, GenericError) and "redirect" not in reason.lower()
            if is_temporary:
                raise TemporaryFailure(reason) from error
            raise DestinationFailed(f"{self.address} refused a request: {reason}.", _SIGN_IN_HINT) from error


def _connect(address: str, account: Account) -> store.S3Store:
    account.credentials()  # now, so that having none is an error before any request

    def sign_in() -> "store.S3Credential":
        keys = account.credentials()
        return {
            "access_key_id": keys.key_id,
            "secret_access_key": keys.secret,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=5),  # so that botocore gets to renew them
        }

    config: store.S3Config = {"region": account.region, "disable_bulk_delete": True}
    options: store.ClientConfig = {"timeout": "1h", "connect_timeout": "15s"}  # a pack, on a slow line
    if account.endpoint:
        if not _ENDPOINT.fullmatch(account.endpoint):
            raise BadUsage(f"The S3 endpoint {account.endpoint} is not a URL.", "Start it with https://.")
        config["endpoint"] = account.endpoint.rstrip("/")
        options["allow_http"] = account.endpoint.startswith("http://")
    bucket, _, prefix = address.removeprefix(S3_SCHEME).partition("/")
    try:
        if account.ca_bundle:
            options["root_certificate"] = Path(account.ca_bundle).expanduser().read_bytes()
        return store.S3Store(
            bucket,
            prefix=prefix or None,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0},  # `Storage` retries
            credential_provider=sign_in,
        )
    except (BaseError, ValueError, OSError) as error:
        raise DestinationFailed(
            f"Cannot use {address}: {str(error).splitlines()[0]}.", _SIGN_IN_HINT
        ) from error
