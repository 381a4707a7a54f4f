"""Lists the running programs, as plain values. Their environments are never read."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import psutil

_T = TypeVar("_T")


@dataclass(frozen=True)
class Process:
    """A running program."""

    pid: int
    name: str
    exe: str = ""
    args: tuple[str, ...] = ()
    started: float = 0.0
    """Seconds since 1970."""
    paths_in_use: Callable[[], Sequence[str] | None] = field(default=tuple, compare=False, repr=False)
    """Its working folder and open files, or None if it denies access. Slow, so asked only of matches."""

    @property
    def program(self) -> str:
        """The executable's path with forward slashes, as far as it is known."""
        path = self.exe.removesuffix(" (deleted)") or (self.args[0] if self.args else self.name)
        return path.replace("\\", "/")

    @property
    def names(self) -> set[str]:
        """Every name that it has, in lower case."""
        return {re.split(r"[/\\]", path)[-1].lower() for path in (self.name, self.program, *self.args[:1])}

    def may_use(self, folder: Path) -> bool:
        """Say whether it runs from, names or has open something in this folder, or refuses to tell."""
        paths = self.paths_in_use()
        if paths is None:
            return True
        spellings = "|".join(re.escape(os.path.normcase(p)) for p in (folder, os.path.realpath(folder)))
        inside = re.compile(rf"(?:^|[=\s])(?:{spellings})(?:[/\\\s]|$)")
        return any(inside.search(os.path.normcase(text)) for text in (self.exe, *self.args, *paths))


def running_processes() -> list[Process]:
    import psutil

    found = []
    # Not process_iter, whose cache gives a new process the name of an earlier one with its id.
    for pid in psutil.pids():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            with process.oneshot():
                if pid != os.getpid() and not _is_zombie(process):
                    found.append(_described(process))
    return found


def _is_zombie(process: "psutil.Process") -> bool:
    import psutil

    # Windows has no zombies, and asking costs a list of all processes each time.
    return os.name != "nt" and _answer(process.status, "") == psutil.STATUS_ZOMBIE


def _described(process: "psutil.Process") -> Process:
    import psutil

    def paths() -> Sequence[str] | None:
        return [process.cwd(), *(file.path for file in process.open_files())]

    def paths_in_use() -> Sequence[str] | None:
        with suppress(psutil.NoSuchProcess):
            found = _answer(paths, None)
            if not _is_zombie(process):  # one that has just ended refuses too
                return found
        return []

    name, exe, args = (
        _answer(process.name, ""),
        _answer(process.exe, ""),
        _answer(process.cmdline, list[str]()),
    )
    return Process(process.pid, name, exe, tuple(args), _answer(process.create_time, 0.0), paths_in_use)


def _answer(question: Callable[[], _T], denied: _T) -> _T:
    """Return psutil's answer, or `denied`. On Windows and macOS, protected processes raise other errors."""
    import psutil

    try:
        return question()
    except (psutil.AccessDenied, psutil.ZombieProcess, OSError, RuntimeError, SystemError):
        return denied
