"""Moved to `engine.retention.dismiss`."""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.engine.history.diff import ChatChange, losses_at
from backup_tool.engine.history.filters import ChatFilter, period_of
from backup_tool.engine.history.history import History
from backup_tool.engine.retention.dismiss import Dismissal, decide
from backup_tool.engine.views.inventory import Inventory

__all__ = ["Dismissal", "Selection", "decide", "dismissed_losses"]


def dismissed_losses(history: History, now: Inventory, only: ChatFilter) -> list[ChatChange]:
    return losses_at(history, now, only.tools_to_read, dismissed=True)


def Selection(chats: Sequence[str], only: ChatFilter, before: str | None) -> ChatFilter:  # noqa: N802
    return replace(only, chats=tuple(chats), before=period_of(before)[0] if before else None)
