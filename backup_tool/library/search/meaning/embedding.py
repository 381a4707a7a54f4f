"""Keeps the vectors in step with the index. Embedding is slow, so a large backlog is spread over runs."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from backup_tool.engine.context import Context
from backup_tool.library.entry import Entry
from backup_tool.library.search.index import Layer, SearchIndex
from backup_tool.library.search.meaning.model import Model
from backup_tool.library.search.meaning.store import Document, VectorStore, Waiting

_CODE = re.compile(r"^```.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_PIECE = re.compile(r".{1,500}$|.{200,500}[.?!] |.{200,500} |.{500}")
_START_OF_PASSAGE, _MOST_PIECES = 20_000, 4
_SHORTEST_MESSAGE = 12  # bytes: "yes" and "go on" say nothing about a chat
_FEW_CHATS = 200
_SMALL_BACKLOG = 10_000  # passages, which take about a minute
_FEW_PASSAGES, _BATCH = 4, 32


def update_vectors(
    context: Context, index: SearchIndex, model: Model, entries: Sequence[Entry], deadline: float | None
) -> list[Document]:
    """Embed the titles of these chats and then their messages, in their order, and return what is left.

    With no deadline, or with a small backlog, all is done. Of a large one, the first run does what it has
    time for. Once most titles are done, a run adds only the other titles and a few passages.
    """
    store, places = VectorStore(index, model), {entry.name: place for place, entry in enumerate(entries)}
    backlog = store.stale()
    stale = sorted((each for each in backlog if each.name in places), key=lambda each: places[each.name])
    if not stale:
        return []
    context.reserve.require(context.cache_path, 0)
    with index.writing():
        titles, waiting = list(_waiting(store, stale, "about")), _waiting(store, stale, "messages")
        is_first = len(titles) > len(entries) // 2
        are_few = max(len(titles), sum(each.layer == "messages" for each in backlog)) <= _FEW_CHATS
        messages = list(islice(waiting, _SMALL_BACKLOG if is_first or are_few else _FEW_PASSAGES))
        if deadline is None or (are_few and len(messages) < _SMALL_BACKLOG):
            deadline, messages = None, [*messages, *waiting]
        elif not is_first:
            del messages[_FEW_PASSAGES:]
    if len(titles) + len(messages) > 10 * _BATCH:
        context.progress.notice(
            "Preparing search by meaning, newest chats first. You can stop and go on later."
        )
    _embed(context, index, model, titles + messages, deadline)
    return [document for document in store.stale() if document.name in places]


def _waiting(store: VectorStore, documents: Sequence[Document], layer: Layer) -> Iterator[Waiting]:
    for document in documents:
        if document.layer == layer:
            yield from store.waiting_in(document.id)


def _embed(
    context: Context, index: SearchIndex, model: Model, waiting: Sequence[Waiting], deadline: float | None
) -> None:
    """Embed passages until the deadline. Each batch is committed, and the index is locked only for that."""
    store = VectorStore(index, model)
    with (
        context.progress.stage("Embedding chats", sum(passage.size for passage in waiting)) as advance,
        ThreadPoolExecutor(os.cpu_count()) as threads,
    ):
        for start in range(0, len(waiting), _BATCH):
            with index.reading():
                batch = list(filter(store.is_current, waiting[start : start + _BATCH]))
                passages = [index.passage(passage.id) for passage in batch]
            pieces = [_pieces(passage.text, is_title=passage.source == "title") for passage in passages]
            vectors = list(threads.map(lambda texts: list(map(model.embed, texts)), pieces))
            with index.writing():
                for passage, its_vectors in zip(batch, vectors, strict=True):
                    store.put(passage, its_vectors)
                for document in {passage.document for passage in batch}:
                    store.waiting_in(document)  # which marks it if it is done
            advance(sum(passage.size for passage in batch))
            if deadline is not None and time.monotonic() > deadline:
                return


def _pieces(text: str, *, is_title: bool) -> list[str]:
    """Cut the start of a text into pieces of a few sentences. The model knows prose, so code is left out."""
    start = text[:_START_OF_PASSAGE]
    prose = " ".join(_CODE.sub("", start).split() or start.split())
    if not is_title and len(prose.encode()) < _SHORTEST_MESSAGE:
        return []
    return _PIECE.findall(prose)[:_MOST_PIECES]
