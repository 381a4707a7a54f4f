"""The jobs that a user can start. Each calls the API, asks through its dialog, and returns a report."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

from textual.content import Content

from backup_tool.errors import AppOpen
from backup_tool.system.plaintext import count
from backup_tool.tui.dialog import ESCAPE, JobDialog
from backup_tool.tui.text import BAD, GOOD, NEWLINE, QUIET, WARNING, line, plain
from backup_tool.wording import UNSAVED_WORK, Line, changed_chats, next_steps, outcome_lines, plan_lines

if TYPE_CHECKING:
    from backup_tool import Chatbak
    from backup_tool.api import Confirm
    from backup_tool.engine.open_apps import OpenApp
    from backup_tool.engine.write.plan import Plan
    from backup_tool.library.handover.continuation import Continuation

_Result = TypeVar("_Result")
EXPORT_FOLDER = "chatbak-export"
_MOST_LISTED = 200
_UNDO = "Undo (u) takes this back."
_STYLES = {"": "", "bold": "bold", "dim": QUIET, "yellow": WARNING}


def restore(chats: Sequence[str], snapshot: str | None, chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(
        dialog, lambda confirm: chatbak.restore(snapshot, chats=chats, wait=True, confirm=confirm)
    )
    return _outcome(plan, f"{changed_chats(plan)} put back. {_UNDO}", "There is nothing to restore.")


def undo(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(dialog, lambda confirm: chatbak.undo(wait=True, confirm=confirm))
    return _outcome(plan, "The change was undone.", "There is nothing to undo.")


def fix(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    plan = _approved(dialog, lambda confirm: chatbak.fix(wait=True, confirm=confirm).plan)
    return _outcome(plan, _UNDO, "No app's data had to change.")


def continue_chat(
    chat: str, leave_for: Callable[["Continuation"], None], tool: str, chatbak: "Chatbak", dialog: JobDialog
) -> Content:
    result = _approved(
        dialog, lambda confirm: chatbak.continue_chat(chat, tool=tool or None, wait=True, confirm=confirm)
    )
    outcome = _outcome(result.plan, _UNDO, "")
    report = NEWLINE.join(filter(None, [outcome, *_styled(next_steps(result, dry_run=False))]))
    if not result.can_start:
        return report
    if dialog.ask(report, {"y": "Quit and start it", ESCAPE: "Close"}) == "y":
        leave_for(result)
    return Content("")


def snapshot(chatbak: "Chatbak", dialog: JobDialog) -> Content:
    def ask(found: "OpenApp") -> Literal["live", "wait", "skip"]:
        question = plain(f"{found}. {UNSAVED_WORK}")
        answer = dialog.ask(question, {"w": "Wait for it", ESCAPE: "Leave it out", "y": "Copy it now"})
        if answer == ESCAPE:
            return "skip"
        return "live" if answer == "y" else "wait"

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
    to = to or EXPORT_FOLDER
    result = chatbak.export(to, chats, snapshot=snapshot)
    if result.kept:
        question = plain(f"{count(len(result.kept), 'file')} with other content would be replaced:", WARNING)
        paths = (line(str(path)) for path in result.kept[:_MOST_LISTED])
        if dialog.ask(NEWLINE.join([question, *paths]), {"y": "Replace", ESCAPE: "Keep"}) == "y":
            result = chatbak.export(to, chats, snapshot=snapshot, overwrite=True)
    lines = [_done(partial=result.partial) + plain(f"{count(len(result.files), 'chat')} exported.")]
    lines += (line(str(path)) for _, path in result.files[:_MOST_LISTED])
    return NEWLINE.join(lines)


def tag(chats: Sequence[str], text: str, chatbak: "Chatbak", _dialog: JobDialog) -> Content:
    if added := [word for word in text.split() if not word.startswith("-")]:
        chatbak.add_tags(added, chats)
    if removed := [word[1:] for word in text.split() if word.startswith("-")]:
        chatbak.remove_tags(removed, chats)
    return Content("")


def nickname(chat: str, name: str, chatbak: "Chatbak", _dialog: JobDialog) -> Content:
    chatbak.set_nickname(chat, name or None)
    return Content("")


def _approved(dialog: JobDialog, write: Callable[["Confirm"], _Result]) -> _Result:
    """Run a write that shows its plan first. Offer to wait if the app is opened meanwhile."""
    was_confirmed = False

    def confirm(plan: "Plan") -> bool:
        nonlocal was_confirmed
        question = NEWLINE.join(_styled(plan_lines(plan, _MOST_LISTED, files=False)) + _notes(plan))
        was_confirmed = dialog.ask(question, {"y": "Go ahead", ESCAPE: "Cancel"}, then_stoppable=False) == "y"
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


def _styled(lines: Iterable[Line]) -> list[Content]:
    return [plain(text, _STYLES[style]) for text, style in lines]


def _notes(plan: "Plan") -> list[Content]:
    return [plain(f"\n{note}", WARNING) for note in plan.notes]


def _outcome(plan: "Plan", done: str, nothing_to_do: str) -> Content:
    if plan.applied:
        lines = [_done(partial=plan.partial) + plain(done)]
    elif plan.changes:  # declined
        return Content("")
    else:
        lines = [plain("Nothing was changed." if plan.partial else nothing_to_do)]
    shortfalls = [outcome for outcome in plan.chats if outcome.falls_short]
    return NEWLINE.join(lines + _styled(outcome_lines(plan.command, shortfalls, None)) + _notes(plan))


def _done(*, partial: bool) -> Content:
    return plain("Done in part. ", WARNING) if partial else plain("Done. ", GOOD)
