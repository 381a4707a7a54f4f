"""Remembers the stamps of the files and folders that the last snapshot saw, to tell that none has changed.

Every five minutes a run asks this before it loads the rest of chatbak, so it must import very little.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from backup_tool.errors import ChatbakError
from backup_tool.system import durable
from backup_tool.system.stamps import current_stamp, file_stamp

LASTS_MS = 3_600_000
"""After this the folders are scanned anyway, as a new app has none watched."""
UNSURE = ""
"""The stamp of a path that has to be looked at again."""


@dataclass
class Stamps:
    """The stamps of some paths, with None for one that is absent. A folder's shows when a file comes."""

    files: dict[str, str | None] = field(default_factory=dict)
    databases: dict[str, str | None] = field(default_factory=dict)

    def still_hold(self) -> bool:
        try:
            return all(
                current_stamp(Path(path), database=True) == stamp for path, stamp in self.databases.items()
            ) and all(stamp_of(path) == stamp for path, stamp in self.files.items())
        except OSError:
            return False


@dataclass
class Watch:
    """The stamps of each app, and of chatbak's `own` settings and documents. Losing them only costs time."""

    scanned: int = 0
    """When every app was last scanned."""
    settings: str = ""
    """A digest of all that decides where the apps are looked for, and what is collected."""
    own: Stamps = field(default_factory=Stamps)
    apps: dict[str, Stamps] = field(default_factory=dict)

    def is_valid(self, now: int) -> bool:
        return 0 <= now - self.scanned < LASTS_MS and self.own.still_hold()

    @classmethod
    def load(cls, path: Path) -> Self:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            fields = json.loads(path.read_bytes())
            apps = {name: Stamps(**stamps) for name, stamps in fields["apps"].items()}
            return cls(int(fields["scanned"]), fields["settings"], Stamps(**fields["own"]), apps)
        return cls()

    def save(self, path: Path) -> None:
        with suppress(ChatbakError):
            durable.make_folders(path.parent)
            durable.write_file(path, json.dumps(self, default=vars).encode())


def stamp_of(path: str | Path) -> str | None:
    try:
        return file_stamp(os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
