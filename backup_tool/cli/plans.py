"""Showing a plan, asking about it, and reporting how it went."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART
from backup_tool.errors import BadUsage, TargetChanged
from backup_tool.system.plaintext import count
from backup_tool.wording import MANY, Line, folded, outcome_lines, plan_lines

if TYPE_CHECKING:
    from backup_tool.engine.write.plan import Plan

_VERBOSE_HINT = "--verbose lists every chat and file."
_LEFT_ALONE = ("unchanged", "conflict", "unavailable")


class PlanDialogue:
    """The conversation around a command that writes to an app. It says nothing twice."""

    def __init__(self, console: Console, options: dict[str, Any]) -> None:
        """Take the values of `write_options` out of a command's options."""
        self._console, self._yes, self._verbose = console, options.pop("yes"), options.pop("verbose")
        self.limit = None if self._verbose else MANY
        self.dry_run: bool = options.pop("dry_run")
        self.approval = {"dry_run": self.dry_run, "wait": options.pop("wait"), "confirm": self._confirm}
        """The arguments that each of the API's methods for writing takes."""
        self._agreed = _reach_in(file) if (file := options.pop("within", None)) else None
        self._shown: set[object] = set()
        self.undo_hint = f"`{console.command('undo')}` takes this back."

    def _confirm(self, plan: "Plan") -> bool:
        console = self._console
        if self._agreed is not None and (more := _reach(plan.to_json()) - self._agreed):
            raise TargetChanged(
                f"The plan has grown since it was agreed, and now includes {min(more)}. Nothing was changed.",
                "Make a new plan.",
            )
        self._agreed = None  # later steps finish the first one, and no dry run can list them
        if self._yes and (console.quiet or console.as_json):
            return True
        if not console.as_json or console.can_ask:
            self._show(plan)
        return self._yes or console.confirm("Go ahead?")

    def report(self, plan: "Plan", nothing_to_do: str, done: str) -> int:
        """Print how the command ended, and return its exit code."""
        console = self._console
        if console.as_json:
            console.json(plan.to_json() | self.json_fields(plan))
        elif self.dry_run and plan.changes:
            self._show(plan)
            hint = f" {_VERBOSE_HINT}" if not self._verbose else ""
            console.summary("This was a dry run. Nothing was changed.", hint)
        else:
            self._show_shortfalls(plan)
            if plan.applied and plan.partial:
                left = sum(outcome.falls_short for outcome in plan.chats)
                console.summary(
                    ("Done in part. ", "yellow"), f"{count(left, 'chat')} left out. " if left else "", done
                )
            elif plan.applied:
                console.summary(("Done. ", "green"), done)
            elif self._is_declined(plan) or plan.partial:
                console.summary("Nothing was changed.")
            elif nothing_to_do:
                console.summary(nothing_to_do)
        return self.exit_code(plan)

    def json_fields(self, plan: "Plan") -> dict[str, Any]:
        """Return what the command line adds to a plan's JSON, such as its text for a program to show."""
        lines = plan_lines(plan, MANY, files=False)
        return {"dry_run": self.dry_run, "summary": [text for text, _ in lines]}

    def exit_code(self, plan: "Plan") -> int:
        if self._is_declined(plan):
            return 1
        return DONE_IN_PART if plan.partial else 0

    def _is_declined(self, plan: "Plan") -> bool:
        return bool(plan.changes) and not plan.applied and not self.dry_run

    def _show(self, plan: "Plan") -> None:
        self._print(plan_lines(plan, self.limit, files=self._verbose))
        if self.limit and len(plan.chats) > self.limit and not (self.dry_run or self._shown):
            self._print([(_VERBOSE_HINT, "dim")])
        self._shown.update((outcome.chat.key, outcome.action) for outcome in plan.chats)
        self._show_notes(plan)

    def _show_shortfalls(self, plan: "Plan") -> None:
        shortfalls = [outcome for outcome in plan.chats if outcome.falls_short]
        unseen = [outcome for outcome in shortfalls if (outcome.chat.key, outcome.action) not in self._shown]
        self._print(outcome_lines(plan.command, unseen, self.limit))
        if plan.partial or not self._console.quiet:
            self._show_notes(plan)

    def _show_notes(self, plan: "Plan") -> None:
        notes = [note for note in plan.notes if note not in self._shown]
        self._print((note, "") for note in (notes if self._verbose else folded(notes)))
        self._shown.update(plan.notes)

    def _print(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._console.tell(line)


def _reach(plan: dict[str, Any]) -> set[str]:
    """Return the chats that a plan changes, or if there are none, its files."""
    chats = {f"{chat['tool']}:{chat['id']}" for chat in plan["chats"] if chat["action"] not in _LEFT_ALONE}
    return chats or {action["path"] for action in plan["actions"]}


def _reach_in(file: BinaryIO) -> set[str]:
    try:
        return _reach(json.load(file))
    except (ValueError, LookupError, TypeError) as error:
        raise BadUsage(f"{file.name} is not a plan.", "Save the output of --dry-run --json.") from error
