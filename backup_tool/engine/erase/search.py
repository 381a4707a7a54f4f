"""Looks for erased text in every byte of the packs, without relying on the code that removed it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.journal import read_journals
from backup_tool.engine.privacy.erased_values import ErasedValues, readings_of
from backup_tool.engine.restore.unpack import below_home
from backup_tool.engine.views.catalogue import CatalogueReader
from backup_tool.engine.views.stored import stored_view
from backup_tool.errors import ChatbakError, RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Message
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import Frame, read_frames
from backup_tool.repo.repository import Repository
from backup_tool.repo.threads import map_ahead

_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,._-]{15,59}")
"""These are spelled the same in JSON, in a row and in protobuf."""
_MOST_SAMPLES, _SAMPLES_A_CHAT = 16, 2
_SECRET = b""
"""Stands for any erased secret among the samples that were found."""


@dataclass(frozen=True)
class Holder:
    """A stored file or table, and what to call it."""

    name: str
    blob: Blob
    manifest: Manifest | None = None
    tool: str = ""


def holders_in(repository: Repository) -> Iterator[Holder]:
    """Yield all that the documents keep text in, the newest snapshots first."""
    for manifest in reversed(repository.manifests):
        for tool, record in manifest.tools.items():
            for table in filter(None, (record.files, record.catalogue)):
                yield Holder(f"the list of {tool}'s chats", table, manifest, tool)
            for entry in repository.files(record):
                yield Holder(below_home(entry.root, entry.path), entry.blob, manifest, tool)
    for journal in read_journals(repository):
        yield from (Holder(f"undo journal {journal.id}", blob) for blob in journal.blobs(repository.reader))


def samples_of(
    repository: Repository, manifests: Sequence[Manifest], keys: Collection[ChatKey]
) -> set[bytes]:
    """Return a few long phrases from the prompts of these chats, as the newest snapshots have them."""
    samples: set[bytes] = set()
    for _, messages in _read_chats(repository, reversed(manifests), lambda chat: chat.key in keys):
        prompts = (message.text for message in messages if message.role == "user")
        phrases = {found[0] for text in prompts if (found := _PLAIN_WORDS.search(text))}
        samples.update(phrase.encode() for phrase in sorted(sorted(phrases), key=len)[-_SAMPLES_A_CHAT:])
        if len(samples) >= _MOST_SAMPLES:
            break
    return samples


class Search:
    """One search of a repository for erased secrets, and for samples of erased chats."""

    def __init__(self, repository: Repository, values: ErasedValues, samples: set[bytes]) -> None:
        self._repository, self._values, self._samples = repository, values, samples
        self.unreadable: set[Path] = set()
        self.holders: list[Holder] = []
        """Those that still have erased text."""
        self.quoting: set[ChatKey] = set()
        """The chats that stay, and have a sample among their own words."""

    def run(self, packs: Iterable[Path], advance: Advance) -> None:
        frames = (
            [frame for path in packs for frame in read_frames(path)[0]]
            if self._values or self._samples
            else []
        )
        hits: set[FrameId] = set()
        for frame, raw in zip(frames, map_ahead(self._unpacked, frames), strict=True):
            if self._found_in(raw):
                hits.add(frame.id)
            advance(frame.stored_size)
        if hits:
            self._attribute(hits)

    def _unpacked(self, frame: Frame) -> bytes:
        try:
            return unpack_copy(frame)
        except RepositoryDamaged:
            self.unreadable.add(frame.pack)
            return b""

    def _found_in(self, data: bytes) -> set[bytes]:
        found: set[bytes] = set()
        for plain in readings_of(data):
            found.update(sample for sample in self._samples if sample in plain)
            if self._values and self._values.are_in(plain):
                found.add(_SECRET)
        return found

    def _attribute(self, hits: set[FrameId]) -> None:
        by_text: defaultdict[bytes, list[Holder]] = defaultdict(list)
        frames, seen = self._repository.reader.frames, dict[str, set[bytes]]()
        for holder in holders_in(self._repository):
            if holder.blob.digest not in seen:
                spans = (span for span in holder.blob.spans() if span[0] in hits)
                pieces = (frames.cached(frame)[at : at + size] for frame, at, size in spans)
                seen[holder.blob.digest] = set[bytes]().union(*map(self._found_in, pieces))
            for text in seen[holder.blob.digest]:
                by_text[text].append(holder)
        for text, holders in by_text.items():
            if text == _SECRET or not self._is_quoted(text.decode(), holders):
                self.holders += holders

    def _is_quoted(self, text: str, holders: Sequence[Holder]) -> bool:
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
    seen, catalogues = set(), defaultdict[str, CatalogueReader](lambda: CatalogueReader(repository.reader))
    for manifest in manifests:
        for tool, record in manifest.tools.items():
            chats = catalogues[tool].read(record.catalogue) if record.catalogue and tool in APPS else ()
            new = [chat for chat in chats if is_wanted(chat) and (chat.key, chat.outline.digest) not in seen]
            view = stored_view(repository, manifest, tool) if new else []
            for chat in new:
                seen.add((chat.key, chat.outline.digest))
                yield chat, _readable(APPS[tool].reader.messages(view, chat))


def _readable(messages: Iterator[Message]) -> Iterator[Message]:
    with suppress(ChatbakError):
        yield from messages
