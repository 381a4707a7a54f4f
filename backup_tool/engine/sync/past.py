"""Every message that this machine has ever held, by which a sync tells what is new from what was deleted.

Its own snapshots say so. They go on saying so after a prune, which keeps a version of a chat unless one that
stays has all of its messages. The exceptions, forgotten and erased chats, are never merged anyway.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from backup_tool.engine.history.history import History
from backup_tool.engine.sync.state import Received
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.outline import Outline, OutlineRef

Sizes = dict[int, int]
"""The size of each of some messages, by its hash. It is 0 if unknown."""
_Versions = set[tuple[ChatKey, OutlineRef]]


class Past:
    """The versions that chats have had on this machine. A tool's are read when they are first asked for."""

    def __init__(
        self, history: History, received: Iterable[Received], family_of: Callable[[ChatKey], ChatKey]
    ) -> None:
        self._history, self._received, self._family_of = history, list(received), family_of
        self._families = cache(self._read)

    def had_just_this(self, chat: Chat) -> bool:
        """Say whether this very version was here, which is known without loading an outline."""
        return any(outline.digest == chat.outline.digest for _, outline in self._versions(chat))

    def outlines(self, chat: Chat) -> list[tuple[ChatKey, Outline]]:
        """Return every version that was here of a chat, of its original and of their copies."""
        found = []
        for key, outline in self._versions(chat):
            with suppress(RepositoryDamaged):
                found.append((key, outline.load()))
        return found

    def _versions(self, chat: Chat) -> _Versions:
        return self._families(chat.tool)[self._family_of(chat.key)]

    def _read(self, tool: str) -> defaultdict[ChatKey, _Versions]:
        saved = self._history.every_version(tool) if self._history.own else ()
        versions = {(chat.key, chat.outline.digest): chat.outline for chat in saved if not chat.remnant}
        for each in self._received:
            if each.chat.tool == tool:
                outline = OutlineRef.to(Outline.unpack(each.outline))
                versions[each.chat, outline.digest] = outline
        families = defaultdict[ChatKey, _Versions](set)
        for (key, _), outline in versions.items():
            families[self._family_of(key)].add((key, outline))
        return families


def sizes_in(outlines: Iterable[Outline]) -> Sizes:
    """Return the largest size that each message has in any of these."""
    sizes: Sizes = {}
    for outline in outlines:
        for message in outline.messages:
            sizes[message] = max(outline.sizes.get(message, 0), sizes.get(message, 0))
    return sizes
