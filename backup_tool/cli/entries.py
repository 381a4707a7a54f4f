"""How the library's commands name and describe a chat."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from backup_tool.cli.wording import one_line, title

if TYPE_CHECKING:
    from backup_tool import Entry

_SHORT_ID = 8
_BAR = 20


def handle(entry: "Entry") -> str:
    """What to type for it."""
    return entry.nickname or one_line(entry.chat.id)


def heading(entry: "Entry") -> str:
    chat, host = entry.chat, entry.standing == "elsewhere" and entry.snapshot and entry.snapshot.host.name
    marks = (
        f"LOST: {entry.loss}" if entry.loss else chat.remnant and "transcript only",
        entry.standing == "dismissed" and "dismissed",
        host and f"on {host}",
        chat.relation,
        chat.archived and "archived",
        not entry.loss and chat.damage and "incomplete",
    )
    labels = [f"({entry.nickname})"] * bool(entry.nickname) + [f"#{tag}" for tag in entry.tags]
    return one_line(" ".join([*(f"[{mark}]" for mark in marks if mark), title(chat), *labels]))


def project_name(entry: "Entry") -> str:
    name = re.split(r"[/\\]", (entry.chat.project or "").rstrip("/\\"))[-1]
    return name + "?" * entry.project_inferred


def bar(amount: float, most: float) -> str:
    return "#" * (max(1, round(_BAR * amount / most)) if amount else 0)


def short_ids(ids: Sequence[str]) -> dict[str, str]:
    """The shortest start of each id that no other id shares."""
    ordered = ["", *sorted(set(ids)), ""]
    return {
        chat_id: chat_id[: max(_SHORT_ID, *(_shared(chat_id, other) + 1 for other in (before, after)))]
        for before, chat_id, after in zip(ordered, ordered[1:], ordered[2:], strict=False)
    }


def _shared(first: str, second: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))
