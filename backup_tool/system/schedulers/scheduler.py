"""Defines what all schedulers have in common."""

import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from backup_tool.errors import ScheduleFailed
from backup_tool.system import durable
from backup_tool.system.machine import Machine

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Job:
    """A command to start at these minutes of every hour."""

    command: tuple[str, ...]
    minutes: range
    description: str
    folder: Path
    """Where a scheduler may keep a file that has no place of its own."""


@dataclass(frozen=True)
class JobFile:
    """The text of a file that defines a job."""

    path: Path | None
    """None for the user's crontab."""
    text: str
    encoding: str = "utf-8"

    def write(self) -> None:
        assert self.path
        durable.make_folders(self.path.parent)
        durable.write_file(self.path, self.text.encode(self.encoding, "surrogateescape"))
        durable.set_metadata(self.path, 0o644, None)


class Scheduler(ABC):
    """One of the OS's schedulers, which is driven through its command-line `program`."""

    name: ClassVar[str]
    program: ClassVar[str]

    @abstractmethod
    def files(self, job: Job) -> list[JobFile]:
        """Return the files that `install` would write. This touches nothing, so it works on any system."""

    @abstractmethod
    def install(self, job: Job) -> None:
        """Add our job or replace it, and leave all others alone."""

    @abstractmethod
    def remove(self, job: Job) -> None: ...

    @abstractmethod
    def has_job(self) -> bool: ...

    def doubts(self, job: Job) -> list[str]:
        """Return a sentence for each reason why the OS might refuse to run a job that starts by hand."""
        return []

    def require_not_denied(self, job: Job, last_start: int) -> None:  # noqa: B027 - only macOS denies any
        """Raise `ScheduleFailed` if the OS has refused the job since it is last known to have started."""

    def is_available(self) -> bool:
        return shutil.which(self.program) is not None

    def is_running(self, machine: Machine) -> bool:
        """Say whether an installed job will be started. Most schedulers take no job unless they run."""
        return True

    def run(self, *args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run the scheduler's program. If it cannot start or hangs, the exit code is 127."""
        command = [self.program, *args]
        try:
            return subprocess.run(
                command,
                executable=shutil.which(self.program),  # Windows would search in another order
                input=stdin,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(command, 127, b"", str(error).encode(errors="replace"))

    def run_checked(self, *args: str, stdin: bytes = b"") -> None:
        """Run the scheduler's program, and raise `ScheduleFailed` if it fails."""
        if (answer := self.run(*args, stdin=stdin)).returncode:
            raise failure(answer)


class NoScheduler(Scheduler):
    """Stands in where there is none, as in a container, so that the apps' hooks can still start runs."""

    name = program = "none"

    def files(self, job: Job) -> list[JobFile]:
        return []

    def install(self, job: Job) -> None:
        """Do nothing."""

    def remove(self, job: Job) -> None:
        """Do nothing."""

    def has_job(self) -> bool:
        return True

    def is_available(self) -> bool:
        return False

    def is_running(self, machine: Machine) -> bool:
        return False


def failure(answer: subprocess.CompletedProcess[bytes]) -> ScheduleFailed:
    encoding = "oem" if sys.platform == "win32" else "utf-8"
    said = " ".join((answer.stderr or answer.stdout).decode(encoding, "replace").split())
    return ScheduleFailed(
        f"`{' '.join(answer.args)}` failed: {said or f'exit code {answer.returncode}'}",
        "Fix that and run this again, or use another: `chatbak schedule install --hooks --scheduler NAME`.",
    )
