"""Keeps the search index in step with the library's chats."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from xxhash import xxh3_64_hexdigest

from backup_tool.library.cache import remove_handovers
from backup_tool.library.entry import Entry, cache_name
from backup_tool.library.library import Library
from backup_tool.library.search.index import Layer, Passage, SearchIndex, index_file, with_index
from backup_tool.library.search.passages import passages_in
from backup_tool.model.chat import ChatKey
from backup_tool.system import jsontext

READ_AHEAD_FROM = 10_000
"""For so many messages, a second process is worth its start."""
_SECONDS_PER_COMMIT = 2


def update_index(
    library: Library,
    index: SearchIndex,
    layers: Iterable[Layer],
    entries: Sequence[Entry],
    everything: Sequence[Entry],
) -> None:
    """Index those of `entries` that have changed, and drop the chats that are not among `everything`."""
    versions = index.versions()
    if gone := {name for name, _ in versions} - {entry.name for entry in everything}:
        library.cache.drop(gone)
        index.drop(gone)
    for layer in layers:
        stale = [entry for entry in entries if versions.get((entry.name, layer)) != _version(entry, layer)]
        if not stale:
            continue
        title = "Indexing tool output" if layer == "tools" else "Indexing chats"
        waiting = iter(stale) if layer == "about" else library.in_reading_order(stale, title)
        with _reading_ahead(library, stale, layer) as ahead:
            while _write_batch(library, index, layer, ((entry, next(ahead, None)) for entry in waiting)):
                pass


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


def _reading_ahead(
    library: Library, entries: Sequence[Entry], layer: Layer
) -> AbstractContextManager[Iterator[list[Passage] | None]]:
    messages = sum(entry.chat.messages for entry in entries if entry.snapshot is None)
    # Only this process masks erased secrets.
    if layer == "about" or messages < READ_AHEAD_FROM or library.history.withheld.secrets:
        return nullcontext(iter(()))
    from backup_tool.library.search.read_ahead import read_ahead  # slow to import

    return read_ahead(library, entries, layer)


def _write_batch(
    library: Library, index: SearchIndex, layer: Layer, waiting: Iterator[tuple[Entry, list[Passage] | None]]
) -> bool:
    """Index chats for a few seconds and commit, so that an interrupted run keeps its work.

    Say whether any may be left.
    """
    context, deadline = library.context, time.monotonic() + _SECONDS_PER_COMMIT
    context.reserve.require(context.cache_path, 0)
    with index.writing():
        for entry, read in waiting:
            passages = _passages(library, entry, layer) if read is None else read
            with library.skip_if_unreadable(entry):
                index.write(entry.name, layer, _version(entry, layer), passages)
            if time.monotonic() > deadline:
                return True
    return False


def _version(entry: Entry, layer: Layer) -> str:
    if layer != "about":
        return entry.version
    return xxh3_64_hexdigest(
        jsontext.dumps([entry.chat.title, entry.nickname, entry.tags, entry.chat.project])
    )


def _passages(library: Library, entry: Entry, layer: Layer) -> Iterator[Passage]:
    if layer == "about":
        yield Passage(0, "title", entry.chat.title)
        yield Passage(0, "nickname", entry.nickname or "")
        yield Passage(0, "tag", " ".join(entry.tags))
        yield Passage(0, "project", entry.chat.project or "")
    else:
        yield from passages_in(library.messages(entry), layer)
