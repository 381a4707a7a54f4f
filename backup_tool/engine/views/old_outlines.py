"""Gives sizes to the outlines that were stored without them, by reading their chats from the snapshot.

Version 0.1.0 stored only ids. A chat is read again only when it is compared with a version of itself that
comes from other files, and the result is cached, so an upgrade costs what changed and costs it once.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.catalogue import StoredOutline, outline_blob
from backup_tool.engine.views.utf16 import readable_view
from backup_tool.errors import ChatbakError
from backup_tool.model.chat import Chat
from backup_tool.model.message import hash_id
from backup_tool.model.outline import Outline
from backup_tool.model.view import View
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system import durable
from backup_tool.system.secret_scanner import is_masked

_CHECKSUM_LENGTH = 8
_VIEWS_KEPT = 8


@dataclass(frozen=True, slots=True)
class OldOutline(StoredOutline):
    """A stored outline that has no sizes, with a way to find them."""

    measure: Callable[[], Outline] = field(compare=False, repr=False)

    def load_with_sizes(self) -> Outline:
        return self.measure()


class OutlineMeasurer:
    """Finds the sizes for the old outlines of one repository."""

    def __init__(self, repository: Repository, caches: Path) -> None:
        self._repository, self._cache = repository, caches / "old outlines"
        self._views: dict[tuple[str, str], View] = {}

    def with_sizes(self, manifest: Manifest, chat: Chat) -> Chat:
        """Return a snapshot's chat with an outline that finds its sizes when they are asked for."""
        if chat.outline.has_sizes or not chat.messages or chat.tool not in APPS:
            return chat
        digest, measure = chat.outline.digest, partial(self._measure, manifest, chat)
        return replace(chat, outline=OldOutline(digest, chat.outline.packed, outline_blob(chat), measure))

    def masked_sizes(self, manifest: Manifest, chat: Chat, mask: Callable[[str], str]) -> set[int]:
        """Return the sizes of a chat's messages that show a mask, or whose ids an erasure has changed."""
        sizes = set()
        with suppress(Exception):  # the chat is then compared by its ids alone
            ids = chat.outline.load().messages
            for message in APPS[chat.tool].reader.messages(self._view(manifest, chat.tool), chat):
                text = mask("\n".join(message.texts)).encode("utf-8", "replace")
                if is_masked(text) or hash_id(message.id) not in ids:
                    sizes.add(message.size)
        return sizes

    def _view(self, manifest: Manifest, tool: str) -> View:
        if (manifest.id, tool) not in self._views:
            if len(self._views) == _VIEWS_KEPT:
                del self._views[next(iter(self._views))]
            self._views[manifest.id, tool] = readable_view(self._repository, manifest, tool)
        return self._views[manifest.id, tool]

    def _measure(self, manifest: Manifest, chat: Chat) -> Outline:
        app = APPS[chat.tool]
        source = chat.fingerprint or manifest.id
        facts = [app.reader_version, chat.key, chat.store, chat.outline.digest, source]
        file = self._cache / xxh3_128_hexdigest(ascii(facts).encode())
        with suppress(OSError):
            data = file.read_bytes()
            if data[:_CHECKSUM_LENGTH] == xxh3_64_digest(data[_CHECKSUM_LENGTH:]):
                return Outline.unpack(data[_CHECKSUM_LENGTH:])
        outline = chat.outline.load()
        try:
            outline = outline.measured_by(app.reader.tally(self._view(manifest, chat.tool), chat))
        except Exception:  # a reader's surprise, or a damaged snapshot, still leaves the ids to go by
            return outline
        with suppress(ChatbakError):  # everything works without a cache
            durable.make_folders(self._cache)
            with durable.NewFile(file) as new:
                new.write(xxh3_64_digest(outline.pack()) + outline.pack())
        return outline
