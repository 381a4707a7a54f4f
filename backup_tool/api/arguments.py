"""The forms in which callers may give things."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.engine.history.filters import ChatFilter
from backup_tool.library.where import several

if TYPE_CHECKING:
    from backup_tool.engine.write.plan import Plan

PathLike = str | os.PathLike[str]
Confirm = Callable[["Plan"], bool]


def always(_proposal: object) -> bool:
    return True


def absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def chat_filter(tools: Iterable[str], projects: Iterable[str]) -> ChatFilter:
    return ChatFilter(several(tools), several(projects))
