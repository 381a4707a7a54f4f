"""The output of `diff --chat`."""

from typing import TYPE_CHECKING

from backup_tool.cli.console import Console
from backup_tool.wording import message_changes, title, when

if TYPE_CHECKING:
    from backup_tool import Message
    from backup_tool.library.versions import ChatDiff

_SIGNS = {"removed": ("-", "red"), "changed": ("+", "green"), "added": ("+", "green")}


def print_chat_diff(console: Console, result: "ChatDiff") -> None:
    before, after = result.before, result.after
    later = f"{after.short_id} ({when(after.created)})" if after else "now"
    console.summary((title(result.entry.chat), "bold"))
    console.summary(f"From {before.short_id} ({when(before.created)}) to {later}")
    for change in result.changes:
        console.line((f"Message {change.number:,}, {change.change}", "bold"))
        if change.before:
            _print(console, change.before, _SIGNS["removed"])
        _print(console, change.message, _SIGNS[change.change])
    console.summary(message_changes(result))


def _print(console: Console, message: "Message", sign: tuple[str, str]) -> None:
    from backup_tool.library.export.formats import compact

    for line in compact(message).splitlines():
        console.line(sign, " ", line)
