"""A plan: the changes, the chats that they are for, and what must hold before they are made."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.open_apps import OpenApp, processes_using
from backup_tool.errors import AppOpen, UnsafePath
from backup_tool.model.changes import Change
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Action
from backup_tool.model.names import WINDOWS_FORBIDS
from backup_tool.repo.manifest import Manifest
from backup_tool.system.disks import is_remote
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class ChatOutcome:
    chat: Chat
    action: Action
    snapshot: Manifest | None = None
    detail: str = ""

    @property
    def falls_short(self) -> bool:
        return self.action in ("conflict", "unavailable")

    def to_json(self) -> Json:
        origin = {
            "action": self.action,
            "detail": self.detail,
            "snapshot": self.snapshot and self.snapshot.id,
        }
        return self.chat.to_json() | origin


@dataclass
class Plan:
    command: str
    changes: list[Change] = field(default_factory=list)
    chats: list[ChatOutcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    incomplete: bool = False
    """Something that was asked for is left undone, and `notes` says what."""
    applied: bool = False
    needs_next_step: bool = False
    """Whether a part of it can only be planned once these changes are made."""
    only_once: str | None = None
    """Names a change that would go too far if it were made again. The journal keeps this."""

    @property
    def partial(self) -> bool:
        return self.incomplete or any(outcome.falls_short for outcome in self.chats)

    def add_changes(self, changes: Iterable[Change]) -> list[Path]:
        """Returns the targets that have to wait for the next step, as this one changes them already.

        The extensions of an editor share its database, and a change expects the file as it was planned.
        """
        taken, own = {change.target for change in self.changes}, list(changes)
        self.changes += [change for change in own if change.target not in taken]
        waiting = [change.target for change in own if change.target in taken]
        self.needs_next_step |= bool(waiting)
        return waiting

    def add_or_put_off(self, changes: Iterable[Change], title: str) -> None:
        """For a command that takes the next step by itself. `title` is the tool's."""
        self.notes += [
            f"{target} is also changed for another tool, so {title}'s part of it comes next."
            for target in self.add_changes(changes)
        ]

    def leave_undone(self, note: str) -> None:
        """Record that something which was asked for is not done, and why."""
        self.notes.append(note)
        self.incomplete = True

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
        self.incomplete |= step.incomplete or (self.applied and bool(step.changes) and not step.applied)
        self.applied |= step.applied

    def add_restore_notes(self) -> None:
        tools = dict.fromkeys(change.root.tool for change in self.changes)
        self.notes += (cleanup.restore_note for tool in tools if (cleanup := APPS[tool].cleanup))

    def to_json(self) -> Json:
        return {
            "chats": [outcome.to_json() for outcome in self.chats],
            "actions": [change.to_json() for change in self.changes],
            "notes": self.notes,
            "applied": self.applied,
        }


@dataclass(frozen=True)
class Approval:
    """How a plan gets from being made to being applied."""

    dry_run: bool = False
    wait: bool = False
    """Wait for an open app to close, instead of refusing."""
    confirm: Callable[[Plan], bool] = lambda _plan: True


def safe_path(folder: Path, relative: str) -> Path:
    """`relative` below `folder`. It comes from the repository, so it is not trusted."""
    for name in relative.split("/"):
        if name in ("", ".", "..") or "\0" in name or (os.name == "nt" and WINDOWS_FORBIDS.search(name)):
            raise UnsafePath(
                f"Refused to write {relative!r}, which is not a plain path below {folder}.",
                "The repository may have been tampered with, or the name is illegal on this system.",
            )
    return folder / relative


def require_allowed(context: Context, changes: list[Change]) -> None:
    roots = {tool: context.roots(APPS[tool]) for tool in {change.root.tool for change in changes}}
    for change in changes:
        safe_path(change.root.path, change.path)
        if change.root not in roots[change.root.tool] or not APPS[change.root.tool].allow_list.rule_for(
            change.path
        ):
            raise UnsafePath(
                f"Refused to write {change.target}, which is not one of {change.root.tool}'s chat files.",
                "The repository may have been tampered with. Nothing was changed.",
            )


def apps_in_the_way(context: Context, changes: list[Change]) -> list[OpenApp]:
    running, found = context.machine.processes() if changes else (), []
    for tool in dict.fromkeys(change.root.tool for change in changes):
        app, own = APPS[tool], [change for change in changes if change.root.tool == tool]
        processes = processes_using(app, {change.root for change in own}, running)
        if processes := list(app.program.in_the_way(own, processes, running)):
            found.append(OpenApp(app, processes))
    return found


def require_closed(context: Context, changes: list[Change]) -> None:
    for root in {change.root for change in changes if change.root.other_home or change.root.role == "extra"}:
        if is_remote(root.path):
            raise AppOpen(
                f"{root.path} belongs to another system, so chatbak cannot see whether the app has it open.",
                "Run chatbak on that system, or unpack the files with `restore SNAPSHOT --to DIR`.",
            )
    for found in apps_in_the_way(context, changes):
        raise AppOpen(
            f"{found}, and would overwrite what chatbak writes.",
            f"{found.advice} and run this again, or add --wait.",
        )
