"""Keeps the search index in step with the library's chats."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain

from xxhash import xxh3_64_hexdigest

from backup_tool.library.cache import remove_handovers
from backup_tool.library.entry import Entry, cache_name
from backup_tool.library.library import Library, reading_order
from backup_tool.library.search.index import Layer, Passage, SearchIndex, index_file, with_index
from backup_tool.library.search.passages import passages_in
from backup_tool.model.chat import ChatKey

LARGE_BACKLOG = 10_000
"""For so many messages, a second process is worth its start, and a deadline counts."""
_SECONDS_PER_COMMIT = 2
_FIRST_WAVE = 100  # chats


def update_index(
    library: Library,
    index: SearchIndex,
    layers: Iterable[Layer],
    entries: Sequence[Entry],
    everything: Sequence[Entry],
    deadline: float | None = None,
) -> set[str]:
    """Index those of `entries` that have changed, and drop the chats that are not among `everything`.

    With a deadline, the entries at the start go first. Return the names of those that it leaves no time for.
    """
    versions, left = index.versions(), set[str]()
    if gone := {name for name, _ in versions} - {entry.name for entry in everything}:
        library.cache.drop(gone)
        index.drop(gone)
    for layer in layers:
        stale = [entry for entry in entries if versions.get((entry.name, layer)) != _version(entry, layer)]
        if layer == "about":
            _write(library, index, layer, ((entry, None) for entry in stale), None)
        elif stale:
            left |= _read_and_write(library, index, layer, stale, deadline)
    return left


def drop_forgotten(library: Library, keys: Iterable[ChatKey]) -> None:
    """Remove chats from the caches now, and not at the next search, as the user wants their text gone."""
    path = index_file(library.context).path
    if not path.parent.exists():
        return
    remove_handovers(library.context)
    names = [name for key in keys for name in (cache_name(key), cache_name(key, "remainder"))]
    everything = library.entries()  # which rewrites the cached list
    library.cache.drop(names)

    def drop(index: SearchIndex) -> None:
        index.drop(names)
        update_index(library, index, (), [], everything)  # which drops their rewound versions

    if path.exists():
        with_index(library.context, drop)


def _read_and_write(
    library: Library, index: SearchIndex, layer: Layer, entries: Sequence[Entry], deadline: float | None
) -> set[str]:
    """Index these chats' messages or tool calls, and return the names of those left at the deadline."""
    if sum(entry.chat.messages for entry in entries) < LARGE_BACKLOG:
        deadline = None
    ordered = reading_order(entries) if deadline is None else _in_waves(entries)
    title = "Indexing tool output" if layer == "tools" else "Indexing chats"
    with (
        _reading_ahead(library, ordered, layer) as ahead,
        closing(library.with_progress(ordered, title)) as waiting,
    ):
        with_passages = ((entry, None if entry.snapshot else next(ahead, None)) for entry in waiting)
        done = _write(library, index, layer, with_passages, deadline)
    return {entry.name for entry in ordered[done:]}


def _in_waves(entries: Sequence[Entry]) -> list[Entry]:
    """Keep the entries roughly in their order, in a few ever larger waves that are each cheap to read."""
    ordered: list[Entry] = []
    while wave := entries[len(ordered) : 2 * len(ordered) + _FIRST_WAVE]:
        ordered += reading_order(wave)
    return ordered


def _reading_ahead(
    library: Library, entries: Sequence[Entry], layer: Layer
) -> AbstractContextManager[Iterator[list[Passage] | None]]:
    on_disk = [entry.chat for entry in entries if entry.snapshot is None]
    # Only this process masks erased secrets.
    if sum(chat.messages for chat in on_disk) < LARGE_BACKLOG or library.history.withheld.secrets:
        return nullcontext(iter(()))
    from backup_tool.library.search.read_ahead import read_ahead  # slow to import

    return read_ahead(library, on_disk, layer)


def _write(
    library: Library,
    index: SearchIndex,
    layer: Layer,
    waiting: Iterator[tuple[Entry, list[Passage] | None]],
    deadline: float | None,
) -> int:
    """Index chats, reading those that come without passages, and return how many were dealt with.

    This commits every few seconds, so that an interrupted run keeps its work. Only then can it stop.
    """
    context, done = library.context, 0
    for first in waiting:
        context.reserve.require(context.cache_path, 0)
        commit_at = time.monotonic() + _SECONDS_PER_COMMIT
        with index.writing():
            for entry, read in chain([first], waiting):
                passages = _passages(library, entry, layer) if read is None else read
                with library.skip_if_unreadable(entry):
                    index.write(entry.name, layer, _version(entry, layer), passages)
                done += 1
                if time.monotonic() > commit_at:
                    break
        if deadline is not None and time.monotonic() > deadline:
            break
    return done


def _version(entry: Entry, layer: Layer) -> str:
    if layer != "about":
        return entry.version
    return xxh3_64_hexdigest(
        ascii((entry.chat.title, entry.nickname, entry.tags, entry.chat.project)).encode()
    )


def _passages(library: Library, entry: Entry, layer: Layer) -> Iterator[Passage]:
    if layer == "about":
        yield Passage(0, "title", entry.chat.title)
        yield Passage(0, "nickname", entry.nickname or "")
        yield Passage(0, "tag", " ".join(entry.tags))
        yield Passage(0, "project", entry.chat.project or "")
    else:
        yield from passages_in(library.messages(entry), layer)
