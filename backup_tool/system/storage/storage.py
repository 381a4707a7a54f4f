"""Defines what a folder and a bucket have in common, and retries their temporary failures."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from backup_tool.errors import DestinationFailed
from backup_tool.system.durable import NewFile
from backup_tool.system.retry import retry

S3_SCHEME = "s3://"
RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
BLOCK = 1 << 20

_Result = TypeVar("_Result")


class TemporaryFailure(Exception):
    """An operation failed in a way that is worth retrying."""


class Storage(ABC):
    """A place that holds files. Names have forward slashes, and a file appears whole or not at all."""

    def __init__(self, address: str, *, works_unattended: bool = True) -> None:
        self.address = address
        self.works_unattended = works_unattended
        """False if it needs secrets from this shell's variables, which a scheduled run does not get."""

    def sizes(self) -> dict[str, int]:
        """Return the size of every file, by name."""
        return self._retrying(self._sizes)

    def put(self, name: str, source: Path) -> None:
        self._retrying(lambda: self._put(name, source))

    def get(self, name: str, target: Path) -> bool:
        """Download a file to `target`. Return False if there is no such file."""

        def attempt() -> bool:
            with NewFile(target) as file:
                return self._get(name, file)

        return self._retrying(attempt)

    def delete(self, name: str) -> None:
        self._retrying(lambda: self._delete(name))

    def abandon(self, name: str) -> None:  # noqa: B027 - a bucket keeps nothing of one
        """Remove what an interrupted `put` left."""

    def close(self) -> None:  # noqa: B027 - a folder has none
        """End the connections."""

    @abstractmethod
    def _sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def _put(self, name: str, source: Path) -> None: ...

    @abstractmethod
    def _get(self, name: str, target: NewFile) -> bool: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    def _retrying(self, action: Callable[[], _Result]) -> _Result:
        try:
            return retry(action, TemporaryFailure, RETRY_DELAYS)
        except TemporaryFailure as error:
            raise DestinationFailed(
                f"{self.address} gave no usable answer in {len(RETRY_DELAYS) + 1} tries: {error}.",
                "Check the connection and run this again. It continues where it stopped.",
            ) from error
