"""Tells which chats a secret in a stored file belongs to."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.model.chat import Chat, Store
from backup_tool.repo.manifest import Manifest

_WORD = re.compile(rb"[\w-]+")


class SecretOwners:
    """Looks a secret up among one app's chats in one snapshot."""

    def __init__(self, library: Library, manifest: Manifest, tool: str) -> None:
        self._library, self._manifest = library, manifest
        held = library.history.inventory(manifest, [tool], every_chat=True).chats
        self.chats = {key.id: chat for key, chat in held.items()}
        self._by_store: defaultdict[Store, list[str]] = defaultdict(list)
        for chat in self.chats.values():
            self._by_store[chat.store].append(chat.id)

    def named_by(self, store: Store, context: Iterable[bytes], *, is_row: bool) -> set[str]:
        """Return the ids of the chats that a file is the store of, or that its path or a record names."""
        stored_here = self._by_store.get(store, [])
        if len(stored_here) == 1 and not is_row:
            return set(stored_here)
        return self._ids_in([store.path.encode("utf-8", "replace")]) or self._ids_in(context)

    def by_reading(self, values: Collection[bytes], unchanged: Collection[Chat]) -> dict[bytes, set[str]]:
        """Return the ids of the chats whose messages hold each value, for records that name no chat."""
        found: defaultdict[bytes, set[str]] = defaultdict(set)
        starts = {value: value.partition(b"\n")[0].decode("utf-8", "replace") for value in values}
        known = {(chat.id, chat.outline.digest) for chat in unchanged}
        changed = (chat for chat in self.chats.values() if (chat.id, chat.outline.digest) not in known)
        for chat in sorted(changed, key=lambda chat: chat.store):
            entry = Entry(chat, self._manifest)
            with self._library.skip_if_unreadable(entry):
                for message in self._library.whole_messages(entry):
                    text = "\n".join(message.texts)
                    for value in (value for value, start in starts.items() if start in text):
                        found[value].add(chat.id)
        return found

    def _ids_in(self, texts: Iterable[bytes]) -> set[str]:
        return {word.decode() for text in texts for word in _WORD.findall(text)} & self.chats.keys()
