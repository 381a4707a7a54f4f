"""Which chats belong together, and the following of such links from some chats to all the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.model.chat import Chat, ChatKey

_T = TypeVar("_T")


def reachable(start: Iterable[_T], links_of: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """Return these items and all that their links lead to, each once and the nearest first."""
    found: dict[_T, None] = {}
    waiting = list(start)
    for item in waiting:  # grows as it goes
        if item not in found:
            found[item] = None
            waiting += links_of(item)
    return list(found)


def companions_of(chats: Sequence[Chat]) -> defaultdict[ChatKey, list[ChatKey]]:
    """Return for each chat its subagents, the chats that it needs, and other apps' copies of it."""
    companions: defaultdict[ChatKey, list[ChatKey]] = defaultdict(list)
    copies_in_other_apps = CrossAppCopies(chats)
    whole = {chat.id: chat.key for chat in chats if not chat.remnant}
    for chat in chats:
        companions[chat.key] += (ChatKey(chat.tool, other) for other in (*chat.children, *chat.needs))
        if chat.parent and chat.relation != "fork":
            companions[ChatKey(chat.tool, chat.parent)].append(chat.key)
        if chat in copies_in_other_apps:
            companions[whole[chat.id]].append(chat.key)
    return companions
