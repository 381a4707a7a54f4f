"""Choosing chats by tool, project, date or id."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from backup_tool.engine.context import select_apps, with_companions
from backup_tool.engine.history.naming import find_chat
from backup_tool.errors import BadUsage
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.places import comparable_path
from backup_tool.system.times import parse_period, parse_recent


@dataclass(frozen=True)
class ChatFilter:
    """The chats that a command applies to. A chat must pass each field that is set, by any of its values."""

    tools: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    """Each is a folder, which includes those below it, or just a project folder's name."""
    chats: tuple[str, ...] = ()
    """Ids, titles or parts of them. `accepts` ignores them, since only `named_in` can tell what they mean."""
    since: int | None = None
    """Takes the chats that were last used at this time or later."""
    until: int | None = None
    """Takes the chats that were begun at this time or earlier."""
    before: int | None = None
    """Takes the chats that were last used before this time."""

    def __bool__(self) -> bool:
        """Say whether any field is set."""
        times = (self.since, self.until, self.before)
        return bool(self.tools or self.projects or self.chats) or any(time is not None for time in times)

    @property
    def apps(self) -> list[App]:
        return select_apps(self.tools)

    @property
    def apps_to_read(self) -> list[App]:
        """The chosen apps, and those that keep a part of their chats."""
        return with_companions(self.apps)

    @property
    def tools_to_read(self) -> set[str]:
        return {app.name for app in self.apps_to_read}

    def accepts(self, chat: Chat) -> bool:
        if self.tools and chat.tool not in map(str.lower, self.tools):
            return False
        if self.projects and not self._accepts_project(chat.project):
            return False
        last_used = chat.updated or chat.created or 0
        begun = chat.created or last_used
        return (
            (self.since is None or last_used >= self.since)
            and (self.until is None or 0 < begun <= self.until)
            and (self.before is None or 0 < last_used < self.before)
        )

    def named_in(
        self,
        chats: Iterable[Chat],
        where: str = "on disk or in any snapshot",
        command: str = "chats",
        *,
        by_title: bool = True,
        on_disk: Callable[[], Iterable[Chat]] = tuple,
    ) -> set[ChatKey]:
        """Return the key that each of `self.chats` stands for. The arguments are those of `find_chat`."""
        chats = list(chats)
        return {
            find_chat(name, chats, where, command, by_title=by_title, on_disk=on_disk) for name in self.chats
        }

    def _accepts_project(self, project: str | None) -> bool:
        if not project:
            return False
        path = comparable_path(project)
        names, folders = self._project_names_and_folders
        return path.rpartition("/")[2] in names or f"{path}/".startswith(folders)

    @cached_property
    def _project_names_and_folders(self) -> tuple[set[str], tuple[str, ...]]:
        names: set[str] = set()
        folders: list[str] = []
        for project in filter(None, self.projects):  # an empty one, from an unset variable, matches nothing
            local = os.path.expanduser(project)
            names.add(comparable_path(project))
            folders += (project, os.path.abspath(local), os.path.realpath(local))
        return names, tuple(f"{comparable_path(folder)}/" for folder in folders)


def period_of(date: str) -> tuple[int, int]:
    """Return the first and the last moment of a date that the user has typed."""
    if (period := parse_recent(date, int(time.time() * 1000)) or parse_period(date)) is None:
        raise BadUsage(f"{date} is not a date.", "Write it like 2026-03-31, `yesterday` or `7d`.")
    return period
