"""Looks for erased text in every byte of the packs, without relying on the code that removed it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.journal import read_journals
from backup_tool.engine.privacy.encodings import possible_readings
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.views.stored import SnapshotTables, stored_view
from backup_tool.errors import ChatbakError, RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.message import Message
from backup_tool.model.places import below_home
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import Frame, read_frames
from backup_tool.repo.repository import Repository
from backup_tool.repo.threads import map_ahead

_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,._-]{15,59}")
"""These are spelled the same in JSON, in a row and in protobuf."""
_MOST_PHRASES = 16
_SECRET = b""
"""Stands for any erased secret among the phrases that were found."""


@dataclass(frozen=True)
class StoredText:
    """A stored file or table, with its name for the user."""

    name: str
    blob: Blob
    manifest: Manifest | None = None
    tool: str = ""


def stored_texts(repository: Repository) -> Iterator[StoredText]:
    """Yield every file and table of the snapshots, newest first, and then those of the journals."""
    for manifest in reversed(repository.manifests):
        for tool, record in manifest.tools.items():
            for table in filter(None, (record.files, record.catalogue)):
                yield StoredText(f"the list of {tool}'s chats", table, manifest, tool)
            for entry in repository.files(record):
                yield StoredText(below_home(entry.root, entry.path), entry.blob, manifest, tool)
    for journal in read_journals(repository):
        yield from (
            StoredText(f"undo journal {journal.id}", blob) for blob in journal.blobs(repository.reader)
        )


def sample_phrases(
    repository: Repository, manifests: Sequence[Manifest], keys: Collection[ChatKey]
) -> dict[bytes, ChatKey]:
    """Return a few long phrases from these chats' prompts, each with its chat. Each costs a search."""
    phrases: dict[bytes, ChatKey] = {}
    for_each_chat = 2 if 2 * len(keys) <= _MOST_PHRASES else 1
    waiting = set(keys)
    for chat, messages in _read_chats(repository, reversed(manifests), lambda chat: chat.key in waiting):
        prompts = (message.text for message in messages if message.role == "user")
        own = sorted({found[0].encode() for text in prompts if (found := _PLAIN_WORDS.search(text))})
        for phrase in sorted(own, key=len)[-for_each_chat:]:
            phrases[phrase] = chat.key
            waiting.discard(chat.key)
        if len(phrases) >= _MOST_PHRASES or not waiting:
            break
    return phrases


def describe_phrases(phrases: Mapping[bytes, ChatKey], erased: Collection[ChatKey]) -> str:
    """Return a sentence about what the final search covered, so that nobody takes it for a proof."""
    if not phrases:
        return "No phrase of the erased chats was at hand, so copies of their words were not searched for."
    return (
        f"The backup was then searched for a sample of the erased words (phrases: {len(phrases)}; chats: "
        f"{len(set(phrases.values()))} of {len(erased):,}). Copies of other words may remain."
    )


class FinalSearch:
    """Searches a repository for the erased secrets, and for some phrases of the erased chats."""

    def __init__(self, repository: Repository, secrets: ErasedSecrets, phrases: Collection[bytes]) -> None:
        self._repository, self._secrets, self._phrases = repository, secrets, phrases
        self.unreadable: set[Path] = set()
        self.quoting: set[ChatKey] = set()
        """The chats that stay, and have one of the phrases among their own words."""

    def run(self, packs: Iterable[Path], advance: Advance) -> list[StoredText]:
        """Return what still has erased text in these packs."""
        if not (self._secrets or self._phrases):
            return []
        frames = [frame for path in packs for frame in read_frames(path)[0]]
        hits: set[FrameId] = set()
        for frame, raw in zip(frames, map_ahead(self._unpacked, frames), strict=True):
            if self._found_in(raw):
                hits.add(frame.id)
            advance(frame.stored_size)
        return self._holders_of(hits) if hits else []

    def _unpacked(self, frame: Frame) -> bytes:
        try:
            return unpack_copy(frame)
        except RepositoryDamaged:
            self.unreadable.add(frame.pack)
            return b""

    def _found_in(self, data: bytes) -> set[bytes]:
        found: set[bytes] = set()
        for plain in possible_readings(data):
            found.update(phrase for phrase in self._phrases if phrase in plain)
            if self._secrets and self._secrets.are_in(plain):
                found.add(_SECRET)
        return found

    def _holders_of(self, hits: set[FrameId]) -> list[StoredText]:
        by_text: defaultdict[bytes, list[StoredText]] = defaultdict(list)
        frames, seen = self._repository.reader.frames, dict[str, set[bytes]]()
        for holder in stored_texts(self._repository):
            if holder.blob.digest not in seen:
                spans = (span for span in holder.blob.spans() if span[0] in hits)
                pieces = (frames.cached(frame)[at : at + size] for frame, at, size in spans)
                seen[holder.blob.digest] = set[bytes]().union(*map(self._found_in, pieces))
            for text in seen[holder.blob.digest]:
                by_text[text].append(holder)
        found = []
        for text, holders in by_text.items():
            if text == _SECRET or not self._is_quoted(text.decode(), holders):
                found += holders
        return found

    def _is_quoted(self, text: str, holders: Sequence[StoredText]) -> bool:
        tools = {holder.tool for holder in holders}
        manifests = {holder.manifest.id: holder.manifest for holder in holders if holder.manifest}
        for chat, messages in _read_chats(
            self._repository, manifests.values(), lambda chat: chat.tool in tools
        ):
            if any(text in part for message in messages for part in message.texts):
                self.quoting.add(chat.key)
                return True
        return False


def _read_chats(
    repository: Repository, manifests: Iterable[Manifest], is_wanted: Callable[[Chat], bool]
) -> Iterator[tuple[Chat, Iterator[Message]]]:
    """Yield each version of the wanted chats once, with those of its messages that can be read."""
    seen, tables = set(), SnapshotTables(repository)
    for manifest in manifests:
        for tool in sorted(manifest.tools.keys() & APPS.keys()):
            chats = tables.chats(manifest, tool)
            new = [chat for chat in chats if is_wanted(chat) and (chat.key, chat.outline.digest) not in seen]
            view = stored_view(repository, manifest, tool) if new else []
            for chat in new:
                seen.add((chat.key, chat.outline.digest))
                yield chat, _readable(APPS[tool].reader.messages(view, chat))


def _readable(messages: Iterator[Message]) -> Iterator[Message]:
    with suppress(ChatbakError):
        yield from messages
