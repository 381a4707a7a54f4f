"""A prefix in an S3-compatible bucket, through obstore."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.errors import BadUsage, DestinationFailed, MissingExtra
from backup_tool.system.durable import NewFile
from backup_tool.system.storage.aws import Account
from backup_tool.system.storage.storage import BLOCK, Storage, Transient

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config, S3Credential, S3Store

SCHEME = "s3://"
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?(?:/[\w./-]*)?", re.ASCII)
_SIGN_IN_HINT = "Check the bucket's name, the endpoint, the region, the credentials and what they may do."


class Bucket(Storage):
    def __init__(self, address: str, account: Account) -> None:
        super().__init__(address)
        self._store = _connect(address, account)

    def _sizes(self) -> dict[str, int]:
        with self._explained():
            return {entry["path"]: entry["size"] for page in self._store.list() for entry in page}

    def _put(self, name: str, source: Path) -> None:
        with self._explained():  # in one request, as a killed upload in parts stays hidden and is billed
            data = source.read_bytes()  # given a path, obstore holds about two copies
            self._store.put(name, data, use_multipart=False)

    def _get(self, name: str, target: NewFile) -> bool:
        with self._explained(), suppress(FileNotFoundError):
            for block in self._store.get(name).stream(min_chunk_size=BLOCK):
                target.write(memoryview(block))
            return True
        return False

    def _delete(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._store.delete(name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from obstore.exceptions import BaseError, GenericError

        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            status, code = _STATUS.search(text), _CODE.search(text)
            reason = f"{status[1]} {code[1] if code else ''}".strip() if status else text.splitlines()[0]
            if status:
                may_pass = status[1][0] == "5" or status[1] in ("408", "429") or "RequestTimeout" in reason
            else:
                may_pass = isinstance(error, GenericError) and "redirect" not in reason.lower()
            if may_pass:
                raise Transient(reason) from error
            raise DestinationFailed(f"{self.address} refused a request: {reason}.", _SIGN_IN_HINT) from error


def _connect(address: str, account: Account) -> "S3Store":
    try:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store
    except ImportError as error:
        raise MissingExtra("An s3:// destination", "obstore", "remote") from error

    first = [account.credentials()]  # now, so that having none is an error before any request

    def sign_in() -> "S3Credential":
        found = first.pop() if first else account.credentials()
        return {
            "access_key_id": found.key_id,
            "secret_access_key": found.secret,
            "token": found.token,
            "expires_at": found.expires,
        }

    config: S3Config = {"region": account.region, "disable_bulk_delete": True}
    options: ClientConfig = {"timeout": "1h", "connect_timeout": "15s"}  # a pack, on a slow line
    if account.endpoint:
        if not _ENDPOINT.fullmatch(account.endpoint):
            raise BadUsage(f"The S3 endpoint {account.endpoint} is not a URL.", "Start it with https://.")
        config["endpoint"] = account.endpoint.rstrip("/")
        options["allow_http"] = account.endpoint.startswith("http://")
    bucket, _, prefix = address.removeprefix(SCHEME).partition("/")
    try:
        if account.ca_bundle:
            options["root_certificate"] = Path(account.ca_bundle).expanduser().read_bytes()
        return S3Store(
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
