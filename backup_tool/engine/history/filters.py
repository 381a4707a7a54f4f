"""Choosing chats: by tool and project, or by name."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from backup_tool.engine.context import select_apps, with_companions
from backup_tool.errors import Ambiguous, NotFound
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey


@dataclass(frozen=True)
class ChatFilter:
    tools: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    """Each is a folder, which includes those below it, or just a project folder's name."""

    @property
    def apps(self) -> list[App]:
        return select_apps(self.tools)

    @property
    def apps_to_read(self) -> list[App]:
        return with_companions(self.apps)

    @property
    def tools_to_read(self) -> set[str]:
        return {app.name for app in self.apps_to_read}

    def accepts(self, chat: Chat) -> bool:
        if self.tools and chat.tool not in map(str.lower, self.tools):
            return False
        return not self.projects or any(_is_in(chat.project or "", wanted) for wanted in self.projects)


def _is_in(project: str, wanted: str) -> bool:
    if not wanted:  # as from a script's unset variable
        return False
    have, local = _comparable(project), os.path.expanduser(wanted)
    folders = map(_comparable, (wanted, os.path.abspath(local), os.path.realpath(local)))
    by_name = have.rpartition("/")[2] == _comparable(wanted)
    return bool(project) and (by_name or any(f"{have}/".startswith(f"{folder}/") for folder in folders))


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").rstrip("/").casefold()


def find_chat(
    name: str, chats: Iterable[Chat], where: str = "on disk or in any snapshot", lister: str = "chats"
) -> ChatKey:
    """By id, a unique prefix of it, or either after `tool:`. `lister` is the command to suggest."""
    wanted = name.strip().lower()
    matches = {
        c.key: c for c in chats if wanted and (c.id.lower().startswith(wanted) or _has_prefix(c.key, wanted))
    }
    exact = [chat for chat in matches.values() if wanted in (chat.id.lower(), str(chat.key).lower())]
    found = exact or list(matches.values())
    if len({chat.id for chat in found}) == 1:  # a chat, and another app's lossy copy of it
        found = [chat for chat in found if not chat.remnant] or found
    if not found:
        raise NotFound(f"There is no chat {name} {where}.", f"`chatbak {lister}` lists them.")
    if len(found) > 1:
        examples = ", ".join(str(chat.key) for chat in found[:3])
        raise Ambiguous(f"{len(found)} chats match {name}, such as {examples}.", "Give more of the id.")
    return found[0].key


def _has_prefix(key: ChatKey, wanted: str) -> bool:
    return wanted.startswith(f"{key.tool}:") and str(key).lower().startswith(wanted)
