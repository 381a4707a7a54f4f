"""How the library's commands name and describe a chat."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from backup_tool.wording import one_line

if TYPE_CHECKING:
    from backup_tool import Entry

_SHORT_ID = 8
_BAR = 20


def handle(entry: "Entry") -> str:
    """What to type for it."""
    return entry.nickname or one_line(entry.chat.id)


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
