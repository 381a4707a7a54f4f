"""The result of `continue`: a chat that is ready, and the way into it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.engine.write.plan import Plan
from backup_tool.library.entry import Entry
from backup_tool.library.transcript import Cuts
from backup_tool.system.jsontext import Json
from backup_tool.system.plaintext import command_line
from backup_tool.system.programs import find_program, run_in_terminal


@dataclass(frozen=True)
class Continuation:
    """What was done so that a chat can go on, and what is left for the user to do."""

    source: Entry
    tool: str
    """The app in which it goes on."""
    plan: Plan
    id: str | None = None
    """The chat to open there. It is None for a hand-over file, and for a plan that was not applied."""
    resume: Sequence[str] = ()
    """The command that opens it, if the app has one."""
    folder: str | None = None
    """Where to run that."""
    file: Path | None = None
    """The hand-over file, for an app that chatbak cannot add a chat to."""
    advice: str = ""
    """What the user has to do by hand. If there is any, `resume` alone is not enough."""
    cuts: Cuts = field(default_factory=Cuts)

    @property
    def can_start(self) -> bool:
        return bool(self.resume) and not self.advice

    @property
    def resume_command(self) -> str | None:
        """Return a line to paste into a shell. On Windows it leaves out the change of folder.

        No way to write that works in both cmd and PowerShell, and a mistake would run a part of its name.
        """
        if not self.resume:
            return None
        commands = [("cd", self.folder)] if self.folder and os.name != "nt" else []
        return " && ".join(map(command_line, [*commands, self.resume]))

    def start(self) -> int:
        """Run the app on this process's terminal, wait for it, and return its exit code."""
        return run_in_terminal(self.resume, self.folder)

    def to_json(self) -> Json:
        return self.plan.to_json() | {
            "source": self.source.to_json(),
            "tool": self.tool,
            "id": self.id,
            "resume": list(self.resume) or None,
            "program": find_program(self.resume[0]) if self.resume else None,
            "folder": self.folder,
            "resume_command": self.resume_command,
            "file": str(self.file) if self.file else None,
            "advice": self.advice or None,
            "cut": self.cuts.to_json(),
        }
