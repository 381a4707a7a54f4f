"""Keeps the search index in step with the library's chats."""

import time
from collections.abc import Iterable, Iterator, Sequence

from xxhash import xxh3_64_hexdigest

from backup_tool.library.entry import Entry, cache_name
from backup_tool.library.library import Library
from backup_tool.library.markup import json_leaves
from backup_tool.library.search.index import Layer, Passage, SearchIndex, index_file, with_index
from backup_tool.model.chat import ChatKey
from backup_tool.model.message import Message
from backup_tool.system import jsontext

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
        while _write_batch(library, index, layer, waiting):
            pass


def drop_forgotten(library: Library, keys: Iterable[ChatKey]) -> None:
    """Remove chats from the caches now, and not at the next search, as the user wants their text gone."""
    path = index_file(library.context).path
    if not path.parent.exists():
        return
    names = [name for key in keys for name in (cache_name(key), cache_name(key, "remainder"))]
    everything = library.entries()  # which rewrites the cached list
    library.cache.drop(names)

    def drop(index: SearchIndex) -> None:
        index.drop(names)
        update_index(library, index, (), [], everything)  # which drops their rewound versions

    if path.exists():
        with_index(library.context, drop)


def _write_batch(library: Library, index: SearchIndex, layer: Layer, waiting: Iterator[Entry]) -> bool:
    """Index chats for a few seconds and commit, so that an interrupted run keeps its work.

    Say whether any may be left.
    """
    context, deadline = library.context, time.monotonic() + _SECONDS_PER_COMMIT
    context.reserve.require(context.cache_path, 0)
    with index.writing():
        for entry in waiting:
            with library.skip_if_unreadable(entry):
                index.write(entry.name, layer, _version(entry, layer), _passages(library, entry, layer))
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
        return
    for number, message in enumerate(library.messages(entry), 1):
        if layer == "tools":
            yield Passage(number, "tool", _tool_text(message), message.time)
        else:
            if message.role != "tool":
                yield Passage(number, message.role, message.text, message.time)
            yield Passage(number, "thinking", message.thinking or "", message.time)


def _tool_text(message: Message) -> str:
    texts: list[str] = []
    for call in message.tools:
        texts += [call.name, _unescaped(call.input), _unescaped(call.output)]
    if message.role == "tool":
        texts.append(message.text)
    return "\n".join(filter(None, texts))


def _unescaped(text: str) -> str:
    """Return the values in a JSON object. Left as JSON, a `\\n` would run into the word that follows."""
    fields = jsontext.parse_object(text) if text.startswith("{") else None
    return "\n".join(str(value) for _, value in json_leaves(fields or text) if value is not None)
