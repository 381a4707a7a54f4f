"""Moved to `engine.retention.dismiss`."""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.engine.history.filters import ChatFilter, period_of
from backup_tool.engine.retention.dismiss import Dismissal, decide, dismissed_losses

__all__ = ["Dismissal", "Selection", "decide", "dismissed_losses"]


def Selection(chats: Sequence[str], only: ChatFilter, before: str | None) -> ChatFilter:  # noqa: N802
    return replace(only, chats=tuple(chats), before=period_of(before)[0] if before else None)
