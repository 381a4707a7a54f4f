"""`--wait`: waits for the apps with the repository unlocked, since snapshots must go on meanwhile."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from backup_tool.engine.context import Context
from backup_tool.engine.open_apps import OpenApp, wait_until_closed
from backup_tool.engine.write.plan import Approval
from backup_tool.errors import RepositoryBusy

_T = TypeVar("_T")
_RETRY_SECONDS = 0.5


class AppsInTheWay(Exception):
    """Ends a command that has written nothing yet, so that it lets go of its lock before it waits."""

    def __init__(self, find: Callable[[], Sequence[OpenApp]]) -> None:
        super().__init__()
        self.find = find


def run_when_free(context: Context, approval: Approval, command: Callable[[Approval], _T]) -> _T:
    """Run a command. If the user wants to wait, do so again until no app or other chatbak is in its way."""
    if approval.dry_run or not approval.wait:
        return command(approval)
    while True:
        try:
            return command(replace(approval, may_start_over=True))
        except AppsInTheWay as blocked:
            wait_until_closed(context, blocked.find)
        except RepositoryBusy as busy:  # an app's hook may start a snapshot just as the app closes
            context.progress.notice(f"{busy.message} Waiting...")
            context.progress.waiting()
            time.sleep(_RETRY_SECONDS)
