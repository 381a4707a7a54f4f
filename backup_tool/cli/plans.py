"""Showing a plan, asking about it, and reporting how it went."""

from collections import Counter
from typing import TYPE_CHECKING

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN
from backup_tool.cli.options import DONE_IN_PART
from backup_tool.system.disks import human_size
from backup_tool.wording import CHANGE_VERBS, facts, one_line, row_changes, title

if TYPE_CHECKING:
    from backup_tool.engine.write.plan import ChatOutcome, Plan


class PlanDialogue:
    def __init__(self, console: Console, *, yes: bool, dry_run: bool) -> None:
        self._console, self._yes, self._dry_run = console, yes, dry_run
        self._shown: set[object] = set()
        self.way_back = f"`{console.command('undo')}` takes this back."

    def confirm(self, plan: "Plan") -> bool:
        console = self._console
        if self._yes and (console.quiet or console.as_json):
            return True
        if not console.as_json or console.can_ask:
            self._show(plan, error=console.as_json)
        return self._yes or console.confirm("Go ahead?")

    def report(self, plan: "Plan", nothing_to_do: str, done: str) -> int:
        console = self._console
        declined = self._is_declined(plan)
        if console.as_json:
            console.json(plan.to_json() | {"dry_run": self._dry_run})
        elif self._dry_run and plan.changes:
            self._show(plan)
            console.summary("This was a dry run. Nothing was changed.")
        else:
            self._show_shortfalls(plan)
            if plan.applied:
                console.summary(("Done in part. ", "yellow") if plan.partial else ("Done. ", "green"), done)
            elif declined or plan.partial or nothing_to_do:
                console.summary("Nothing was changed." if declined or plan.partial else nothing_to_do)
        return self.exit_code(plan)

    def exit_code(self, plan: "Plan") -> int:
        return 1 if self._is_declined(plan) else DONE_IN_PART if plan.partial else 0

    def _is_declined(self, plan: "Plan") -> bool:
        return bool(plan.changes) and not plan.applied and not self._dry_run

    def _show(self, plan: "Plan", error: bool = False) -> None:
        line, limit = self._console.line, None if self._dry_run else SHOWN
        totals = Counter(outcome.action for outcome in plan.chats)
        actions = ", ".join(f"{action} {number:,}" for action, number in totals.items())
        line(
            (f"Plan: {plan.command}", "bold"),
            f" (chats: {actions})" if actions else "",
            error=error,
        )
        outcomes = sorted(plan.chats, key=lambda outcome: not outcome.falls_short)
        for outcome in outcomes[:limit]:
            self._show_chat(outcome, error)
        if limit and len(outcomes) > limit:
            line(f"  ... and {len(outcomes) - limit:,} more. --dry-run lists them all.", error=error)
        line(("Changes", "bold"), error=error)
        changes = sorted(
            (change.to_json() for change in plan.changes), key=lambda c: c["action"].endswith("-file")
        )
        for change in changes[:limit]:
            size = f" ({human_size(change['bytes'])})" if "bytes" in change else ""
            line(f"  {CHANGE_VERBS[change['action']]} {one_line(change['path'])}{size}", error=error)
            for rows in row_changes(change):
                line((f"    {rows}", "dim"), error=error)
        if limit and len(changes) > limit:
            line(f"  ... and {len(changes) - limit:,} more.", error=error)
        self._show_notes(plan, error)

    def _show_shortfalls(self, plan: "Plan") -> None:
        for outcome in plan.chats:
            if outcome.falls_short and (outcome.chat.key, outcome.action) not in self._shown:
                self._show_chat(outcome, error=False)
        if plan.partial or not self._console.quiet:
            self._show_notes(plan, error=False)

    def _show_chat(self, outcome: "ChatOutcome", error: bool) -> None:
        self._shown.add((outcome.chat.key, outcome.action))
        line = self._console.line
        source = f", from {outcome.snapshot.short_id}" if outcome.snapshot else ""
        style = "yellow" if outcome.falls_short or outcome.action == "remove" else "green"
        line("  ", (outcome.action.ljust(12), style), title(outcome.chat), error=error)
        for text in filter(None, (facts(outcome.chat) + source, outcome.detail)):
            line(" " * 14, (text, "dim"), error=error)

    def _show_notes(self, plan: "Plan", error: bool) -> None:
        for note in plan.notes:
            if note not in self._shown:
                self._shown.add(note)
                self._console.line(note, error=error)
