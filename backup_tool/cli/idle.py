"""Tells that a quick snapshot has nothing to do without opening the API, which takes far longer to load."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import platformdirs

from backup_tool.errors import ChatbakError
from backup_tool.system import durable
from backup_tool.system.machine import own_home, set_variables
from backup_tool.system.watch import Watch, stamp_of


class IdleNote:
    """A command's note of the watch that its last run left. `inputs` are all that decide what it works on."""

    def __init__(self, command: str, *inputs: object) -> None:
        own_home()  # raises if there is none, where platformdirs would crash
        self._path = platformdirs.user_cache_path("chatbak", appauthor=False) / f"idle-{command}.json"
        self._inputs = hashlib.sha256(ascii(inputs).encode()).hexdigest()

    @classmethod
    def of_schedule(cls, settings: Path | None) -> Self | None:
        """Return a scheduled run's note, if its settings read. Their variables say where the cache is."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, ChatbakError):
            if settings:
                set_variables(json.loads(settings.read_bytes())["variables"])
                return cls("schedule", os.path.abspath(settings))
        return None

    def says_nothing_changed(self) -> bool:
        now = int(time.time() * 1000)
        with suppress(OSError, ValueError, TypeError):
            inputs, path, stamp, until = json.loads(self._path.read_bytes())
            # Another command may have taken a snapshot and renewed the watch, but announced no loss.
            if inputs == self._inputs and stamp == stamp_of(path) and (until is None or now < until):
                watch = Watch.load(Path(path))
                return watch.is_valid(now) and all(stamps.still_hold() for stamps in watch.apps.values())
        return False

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def save(self, watch: Path, until: int | None = None) -> None:
        """Note that there is nothing to do while this watch holds, or before the time `until`."""
        with suppress(OSError, ChatbakError):
            note = [self._inputs, str(watch), stamp_of(watch), until]
            durable.make_folders(self._path.parent)
            durable.write_file(self._path, json.dumps(note).encode())
