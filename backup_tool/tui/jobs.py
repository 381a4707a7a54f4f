"""What the user can have done. Each is one call to the API, and the words for its plan and its result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from textual.content import Content

from backup_tool.errors import AppOpen
from backup_tool.tui.dialog import ESCAPE, JobDialog
from backup_tool.tui.text import BAD, GOOD, NEWLINE, QUIET, WARNING, line, moment, plain
from backup_tool.wording import CHANGE_VERBS, count, facts, row_changes, title

if TYPE_CHECKING:
    from backup_tool import Chatbak
    from backup_tool.api import Confirm
    from backup_tool.engine.open_apps import OpenApp
    from backup_tool.engine.write.plan import ChatOutcome, Plan

_LISTED = 200
_UNDO = "Undo (u) takes this back."


def restore(chats: Sequence[str], snapshot: str | None, chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(
        dialog, lambda confirm: chatbak.restore(snapshot, chats=chats, wait=True, confirm=confirm)
    )
    back = sum(not outcome.falls_short and outcome.action != "unchanged" for outcome in plan.chats)
    return _outcome(plan, f"{count(back, 'chat')} put back. {_UNDO}", "There is nothing to restore.")


def undo(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(dialog, lambda confirm: chatbak.undo(wait=True, confirm=confirm))
    return _outcome(plan, "The change is taken back.", "There is nothing to undo.")


def fix(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(dialog, lambda confirm: chatbak.fix(wait=True, confirm=confirm).plan)
    return _outcome(plan, _UNDO, "No app's data had to change.")


def snapshot(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    def ask(found: "OpenApp") -> Literal["live", "wait", "skip"]:
        question = plain(f"{found}. Its last half minute of work may not be on disk yet.")
        answer = dialog.ask(question, {"w": "Wait for it", ESCAPE: "Leave it out", "y": "Copy it now"})
        return "live" if answer == "y" else "wait" if answer == "w" else "skip"

    result = chatbak.snapshot(ask=ask)
    saved = count(sum(result.manifest.chats.values()) if result.manifest else 0, "chat")
    lines = [_done(partial=result.partial) + plain(f"{saved} saved in {chatbak.repo}")]
    lines += (plain(warning, WARNING) for warning in result.warnings)
    if losses := sum(change.verdict.is_loss for change in result.changes):
        lines.append(plain(f"{count(losses, 'chat')} lost. Earlier snapshots still hold them.", BAD))
    return NEWLINE.join(lines)


def export(
    chats: Sequence[str], snapshot: str | None, to: str, chatbak: "Chatbak", dialog: JobDialog
) -> Content:
    result = chatbak.export(to, chats, snapshot=snapshot)
    if result.kept:
        question = plain(f"{count(len(result.kept), 'file')} with other content would be replaced:", WARNING)
        paths = (line(str(path)) for path in result.kept[:_LISTED])
        if dialog.ask(NEWLINE.join([question, *paths]), {"y": "Replace", ESCAPE: "Keep"}) == "y":
            result = chatbak.export(to, chats, snapshot=snapshot, overwrite=True)
    lines = [_done(partial=result.partial) + plain(f"{count(len(result.files), 'chat')} exported.")]
    lines += (line(str(path)) for _, path in result.files[:_LISTED])
    return NEWLINE.join(lines)


def tag(chats: Sequence[str], words: Sequence[str], chatbak: "Chatbak", _dialog: JobDialog) -> Content:
    if added := [word for word in words if not word.startswith("-")]:
        chatbak.add_tags(added, chats)
    if removed := [word[1:] for word in words if word.startswith("-")]:
        chatbak.remove_tags(removed, chats)
    return Content("")


def nickname(chat: str, name: str, chatbak: "Chatbak", _dialog: JobDialog) -> Content:
    chatbak.set_nickname(chat, name or None)
    return Content("")


def _approved(dialog: JobDialog, write: Callable[["Confirm"], "Plan"]) -> "Plan":
    was_confirmed = False

    def confirm(plan: "Plan") -> bool:
        nonlocal was_confirmed
        choices = {"y": "Go ahead", ESCAPE: "Cancel"}
        was_confirmed = dialog.ask(NEWLINE.join(_plan(plan)), choices, then_stoppable=False) == "y"
        return was_confirmed

    while True:
        try:
            return write(confirm)
        except AppOpen as error:
            if not was_confirmed:
                raise
            # It was opened while the plan was on screen.
            was_confirmed = False
            if dialog.ask(plain(error.message, WARNING), {"y": "Wait for it", ESCAPE: "Cancel"}) != "y":
                raise


def _plan(plan: "Plan") -> Iterator[Content]:
    totals = Counter(outcome.action for outcome in plan.chats)
    actions = ", ".join(f"{action} {count(number, 'chat')}" for action, number in totals.items())
    yield plain(f"Plan: {actions or plan.command}\n", "bold")
    for outcome in sorted(plan.chats, key=lambda outcome: not outcome.falls_short)[:_LISTED]:
        yield from _chat(outcome)
    yield from _rest(len(plan.chats))
    yield from (plain(f"\n{note}", WARNING) for note in plan.notes)
    yield plain("\nChanges", "bold")
    for change in (change.to_json() for change in plan.changes[:_LISTED]):
        yield line(f"{CHANGE_VERBS[change['action']]} {change['path']}", QUIET)
        yield from (line(rows, QUIET).pad_left(2) for rows in row_changes(change))
    yield from _rest(len(plan.changes))


def _rest(total: int) -> Iterator[Content]:
    if total > _LISTED:
        yield plain(f"... and {total - _LISTED:,} more.")


def _chat(outcome: "ChatOutcome") -> Iterator[Content]:
    style = WARNING if outcome.falls_short or outcome.action == "remove" else GOOD
    source = f", as saved {moment(outcome.snapshot)}" if outcome.snapshot else ""
    yield plain(f"{outcome.action} ", style) + line(title(outcome.chat)) + plain(source, QUIET)
    for text in filter(None, (facts(outcome.chat), outcome.detail)):
        yield line(text, QUIET).pad_left(2)


def _outcome(plan: "Plan", done: str, nothing_to_do: str) -> Content:
    if plan.applied:
        lines = [_done(partial=plan.partial) + plain(done)]
    elif plan.changes:  # declined
        return Content("")
    else:
        lines = [plain("Nothing was changed." if plan.partial else nothing_to_do)]
    lines += (row for outcome in plan.chats if outcome.falls_short for row in _chat(outcome))
    return NEWLINE.join([*lines, *(plain(f"\n{note}", WARNING) for note in plan.notes)])


def _done(*, partial: bool) -> Content:
    return plain("Done in part. ", WARNING) if partial else plain("Done. ", GOOD)
