"""Looks for erased text in every byte of the packs, without relying on the code that removed it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
from backup_tool.progress import Advance, Progress
from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.frames import stored_bytes, unpack_copy
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import Frame, read_frames
from backup_tool.repo.repository import Repository
from backup_tool.repo.threads import map_ahead
from backup_tool.system.second_process import second_process

_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,._-]{15,59}")
"""These are spelled the same in JSON, in a row and in protobuf."""
_MOST_PHRASES = 16
_WORTH_A_PROCESS = 16 << 20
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
        self._clean: set[bytes] = set()
        """The hashes of the frames that a second process has searched, and found nothing in."""
        self._values_then: set[bytes] = set()
        self.unreadable: set[Path] = set()
        self.quoting: set[ChatKey] = set()
        """The chats that stay, and have one of the phrases among their own words."""

    @contextmanager
    def started_on(self, packs: Collection[Path], progress: Progress) -> Iterator[None]:
        """Have a second process search large packs during the block, as most of their frames will stay."""
        if (
            not (self._secrets or self._phrases)
            or sum(pack.stat().st_size for pack in packs) < _WORTH_A_PROCESS
        ):
            yield
            return
        self._values_then = set(self._secrets.values)
        with second_process(clean_frames, packs, self._secrets, list(self._phrases)) as found:
            yield
            with progress.stage("Searching the old data"):
                self._clean.update(*found)

    def run(self, packs: Iterable[Path], advance: Advance) -> list[StoredText]:
        """Return what still has erased text in these packs."""
        if not (self._secrets or self._phrases):
            return []
        if self._secrets.values != self._values_then:  # the second process has not looked for all of them
            self._clean.clear()
        frames = [frame for path in packs for frame in read_frames(path)[0]]
        hits: set[FrameId] = set()
        for frame, raw in zip(frames, map_ahead(self._unsearched, frames), strict=True):
            if self._found_in(raw):
                hits.add(frame.id)
            advance(frame.stored_size)
        return self._holders_of(hits) if hits else []

    def _unsearched(self, frame: Frame) -> bytes:
        try:
            if frame.hash not in self._clean:
                return unpack_copy(frame)
            stored_bytes(frame)  # which proves that these are the bytes that were searched
        except RepositoryDamaged:
            self.unreadable.add(frame.pack)
        return b""

    def _found_in(self, data: bytes) -> set[bytes]:
        return _found_in(data, self._secrets, self._phrases)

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


def clean_frames(
    packs: Iterable[Path], secrets: ErasedSecrets, phrases: Collection[bytes]
) -> Iterator[set[bytes]]:
    """Be the second process: yield, for each pack, the hashes of the frames that have no erased text."""
    for frames, _ in map(read_frames, packs):
        yield {frame.hash for frame in frames if not _found_in(unpack_copy(frame), secrets, phrases)}


def _found_in(data: bytes, secrets: ErasedSecrets, phrases: Collection[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    for plain in possible_readings(data):
        found.update(phrase for phrase in phrases if phrase in plain)
        if secrets and secrets.are_in(plain):
            found.add(_SECRET)
    return found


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
