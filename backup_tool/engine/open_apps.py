"""Finds the apps that are running, and waits for them to close. chatbak never ends a process."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from backup_tool.engine.context import Context
from backup_tool.model.app import App
from backup_tool.model.stores import Root
from backup_tool.system.processes import Process

_POLL_SECONDS = 0.5
_NAMED = 3


@dataclass(frozen=True)
class OpenApp:
    """An app that is running, with the processes that show it."""

    app: App
    processes: Sequence[Process]

    @property
    def advice(self) -> str:
        how_to_close = self.app.program.how_to_close
        return how_to_close(self.processes) if how_to_close else f"Quit {self.app.title} completely"

    def __str__(self) -> str:
        named = [f"{process.name}, pid {process.pid}" for process in self.processes[:_NAMED]]
        if len(self.processes) > _NAMED:
            named.append(f"{len(self.processes) - _NAMED} more")
        return f"{self.app.title} is open ({'; '.join(named)})"


def processes_using(app: App, roots: Iterable[Root], running: Sequence[Process]) -> list[Process]:
    """Return those of the running processes that may write to these folders of an app."""
    own = [process for process in running if app.program.is_own(process)]
    found: dict[int, Process] = {}
    for root in roots:
        candidates = [*own, *app.program.using_root(root, running)]
        home = root.other_home
        found |= {p.pid: p for p in candidates if home is None or p.may_use(home) or p.may_use(root.path)}
    return [found[pid] for pid in sorted(found)]


def wait_until_closed(context: Context, find: Callable[[], Sequence[OpenApp]]) -> None:
    if open_apps := find():
        context.progress.notice(" ".join(f"{found}. {found.advice}." for found in open_apps) + " Waiting...")
        while find():
            context.progress.waiting()
            time.sleep(_POLL_SECONDS)
