"""The running programs, as plain values. Their environments are never read."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Process:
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
        """Everything that it goes by, in lower case."""
        return {re.split(r"[/\\]", path)[-1].lower() for path in (self.name, self.program, *self.args[:1])}

    def may_use(self, folder: Path) -> bool:
        paths = self.paths_in_use()
        if paths is None:
            return True
        spellings = "|".join(re.escape(os.path.normcase(p)) for p in (folder, os.path.realpath(folder)))
        inside = re.compile(rf"(?:^|[=\s])(?:{spellings})(?:[/\\\s]|$)")
        return any(inside.search(os.path.normcase(text)) for text in (self.exe, *self.args, *paths))


def running_processes() -> list[Process]:
    import psutil

    def describe(process: psutil.Process) -> Process | None:
        def paths_in_use() -> Sequence[str] | None:
            try:
                return [process.cwd(), *(file.path for file in process.open_files())]
            except psutil.NoSuchProcess:
                return []
            except (psutil.Error, OSError):
                return None

        with suppress(psutil.NoSuchProcess):
            facts = process.as_dict(["name", "exe", "cmdline", "create_time", "status"], ad_value=None)
            if facts["status"] != psutil.STATUS_ZOMBIE:
                name, exe, args = facts["name"] or "", facts["exe"] or "", tuple(facts["cmdline"] or ())
                return Process(process.pid, name, exe, args, facts["create_time"] or 0.0, paths_in_use)
        return None

    others = (process for process in psutil.process_iter() if process.pid != os.getpid())
    return [described for process in others if (described := describe(process))]
