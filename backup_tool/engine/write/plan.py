"""A plan holds the changes that a command will make, and what they mean for each chat."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.versions import ChatVersion
from backup_tool.engine.open_apps import OpenApp
from backup_tool.errors import UnsafePath
from backup_tool.model.changes import Change
from backup_tool.model.draft import Action
from backup_tool.model.names import WINDOWS_FORBIDS
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class ChatOutcome(ChatVersion):
    """What a plan does to one chat, or why it does nothing."""

    action: Action
    detail: str = ""
    awaits_rebuild: bool = False
    """This step only rebuilds a database that the chat needs."""

    @property
    def falls_short(self) -> bool:
        """Whether the chat does not get what was asked for."""
        return self.action in ("conflict", "unavailable")

    def to_json(self) -> Json:
        return super().to_json() | {"action": self.action, "detail": self.detail}


@dataclass
class Plan:
    """The changes of one command, in writing order. `--dry-run` prints those of its first step."""

    command: str
    changes: list[Change] = field(default_factory=list)
    chats: list[ChatOutcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    incomplete: bool = False
    """Something that was asked for is left undone, and `notes` says what."""
    applied: bool = False
    needs_next_step: bool = False
    """A part of the work can only be planned once these changes are made."""
    only_once: str | None = None
    """The name of a change that would go too far if it were made again. The journal keeps it."""
    open_apps: list[OpenApp] = field(default_factory=list)
    """In a dry run, the apps that must be closed first."""

    @property
    def partial(self) -> bool:
        return self.incomplete or any(outcome.falls_short for outcome in self.chats)

    def add_changes(self, changes: Iterable[Change]) -> list[Path]:
        """Add changes, and return the targets that must wait because the plan changes them already.

        The extensions of an editor share its database, and a change expects the file as it was planned.
        """
        taken, own = {change.target for change in self.changes}, list(changes)
        self.changes += [change for change in own if change.target not in taken]
        waiting = [change.target for change in own if change.target in taken]
        self.needs_next_step |= bool(waiting)
        return waiting

    def add_or_put_off(self, changes: Iterable[Change], app_title: str) -> None:
        """Add an app's changes, for a command that takes the next step by itself if some must wait."""
        self.notes += [
            f"{target} is also changed for another tool, so {app_title}'s part of it comes next."
            for target in self.add_changes(changes)
        ]

    def add_restore_notes(self) -> None:
        """Add what each app that is written to has to say about restored chats."""
        for tool in dict.fromkeys(change.root.tool for change in self.changes):
            if (cleanup := APPS[tool].cleanup) and cleanup.restore_note:
                self.notes.append(cleanup.restore_note)

    def revise_changes(self, revise: Callable[[Change], Change | None]) -> None:
        """Replace each change by what `revise` returns for it, or drop it if that is None."""
        self.changes = [revised for change in self.changes if (revised := revise(change))]

    def drop_outcomes(self, is_dropped: Callable[[ChatOutcome], bool]) -> None:
        self.chats = [outcome for outcome in self.chats if not is_dropped(outcome)]

    def leave_undone(self, note: str | None = None) -> None:
        """Record that something which was asked for is not done, and why."""
        self.incomplete = True
        if note:
            self.notes.append(note)

    def mark_applied(self) -> None:
        self.applied = True

    def merge(self, step: "Plan") -> None:
        """Add a later step. Its outcome replaces a chat's earlier one, unless unchanged, relist or relink."""
        outcomes = {outcome.chat.key: outcome for outcome in self.chats}
        for outcome in step.chats:
            earlier = outcomes.get(outcome.chat.key)
            if earlier and outcome.action == "relink":
                outcomes[outcome.chat.key] = replace(earlier, chat=outcome.chat)
            elif not earlier or outcome.action not in ("unchanged", "relist"):
                outcomes[outcome.chat.key] = outcome
        self.chats = list(outcomes.values())
        self.changes += step.changes
        self.notes += [note for note in step.notes if note not in self.notes]
        self.open_apps = step.open_apps or self.open_apps
        stopped_half_way = self.applied and bool(step.changes) and not step.applied
        self.incomplete |= step.incomplete or stopped_half_way
        self.applied |= step.applied

    def to_json(self) -> Json:
        return {
            "chats": [outcome.to_json() for outcome in self.chats],
            "actions": [change.to_json() for change in self.changes],
            "notes": self.notes,
            "applied": self.applied,
            "partial": self.partial,
            "open_apps": [
                {"tool": found.app.name, "pids": [process.pid for process in found.processes]}
                for found in self.open_apps
            ],
        }


@dataclass(frozen=True)
class Approval:
    """The user's say in whether a plan is applied."""

    dry_run: bool = False
    wait: bool = False
    """Wait for an open app to close, instead of refusing."""
    confirm: Callable[[Plan], bool] = lambda _plan: True
    """Shows a plan to the user, and returns whether to apply it."""
    may_start_over: bool = False
    """Nothing is written yet, so the wait is left to `run_when_free`."""
    _targets: dict[str, str] = field(default_factory=dict)

    def as_at_first(self, name: str, meaning: str) -> str:
        """Return what a name such as `latest` meant before any wait, during which other commands run."""
        return self._targets.setdefault(name, meaning)


def safe_path(folder: Path, relative: str) -> Path:
    """Join a path from the repository, which is not trusted, to a folder that it must not lead out of."""
    for name in relative.split("/"):
        if name in ("", ".", "..") or "\0" in name or (os.name == "nt" and WINDOWS_FORBIDS.search(name)):
            raise UnsafePath(
                f"Refused to write {relative!r}, which is not a plain path below {folder}.",
                "The repository may have been tampered with, or the name is illegal on this system.",
            )
    return folder / relative
