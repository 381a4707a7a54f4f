"""What every such place can do, and how a failure that may pass is waited out."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from backup_tool.errors import DestinationFailed
from backup_tool.system.durable import NewFile

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
BLOCK = 1 << 20

_Result = TypeVar("_Result")


class Transient(Exception):
    """Worth another try."""


class Storage(ABC):
    """Names have forward slashes. A file appears whole or not at all."""

    def __init__(self, address: str) -> None:
        self.address = address

    def sizes(self) -> dict[str, int]:
        """Of every file, by name."""
        return self._patiently(self._sizes)

    def put(self, name: str, source: Path) -> None:
        self._patiently(lambda: self._put(name, source))

    def get(self, name: str, target: Path) -> bool:
        """False if there is no such file."""

        def attempt() -> bool:
            with NewFile(target) as file:
                return self._get(name, file)

        return self._patiently(attempt)

    def delete(self, name: str) -> None:
        self._patiently(lambda: self._delete(name))

    def abandon(self, name: str) -> None:  # noqa: B027 - a bucket keeps nothing of one
        """Remove what an interrupted `put` left."""

    @abstractmethod
    def _sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def _put(self, name: str, source: Path) -> None: ...

    @abstractmethod
    def _get(self, name: str, target: NewFile) -> bool: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    def _patiently(self, action: Callable[[], _Result]) -> _Result:
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                return action()
            except Transient as error:
                if (delay := next(delays, None)) is None:
                    raise DestinationFailed(
                        f"{self.address} did not answer properly in {len(RETRY_DELAYS) + 1} tries: {error}.",
                        "Check the connection and run this again. It goes on where it stopped.",
                    ) from error
                time.sleep(delay)
