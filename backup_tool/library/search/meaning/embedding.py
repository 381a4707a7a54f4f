"""Keeps the vectors in step with the index. Embedding is slow, so a large backlog is spread over runs."""

import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from backup_tool.engine.context import Context
from backup_tool.library.entry import Entry
from backup_tool.library.search.index import SearchIndex
from backup_tool.library.search.meaning.model import Model
from backup_tool.library.search.meaning.store import VectorStore, Waiting

_CODE = re.compile(r"^```.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_PIECE = re.compile(r".{1,500}$|.{200,500}[.?!] |.{200,500} |.{500}")
_START_OF_PASSAGE, _MOST_PIECES = 20_000, 4
_SHORTEST_MESSAGE = 12  # bytes: "yes" and "go on" say nothing about a chat
_SECONDS_IN_ALL = 45
_SMALL_BACKLOG = 200  # chats
_FEW_PASSAGES, _BATCH = 4, 32


def update_vectors(
    context: Context, index: SearchIndex, model: Model, entries: Sequence[Entry], started: float | None
) -> None:
    """Embed the titles of these chats and then their messages, in their order, and say what is left.

    A small backlog is done in full, and with no `started` so is any. Of a large one, the first run does the
    titles and what else fits in most of a minute from that time. A later one does only a few passages.
    """
    store, places = VectorStore(index, model), {entry.name: place for place, entry in enumerate(entries)}
    backlog = store.stale()
    stale = [document for document in backlog if document.name in places]
    if not stale:
        return
    stale.sort(key=lambda document: (document.layer != "about", places[document.name]))
    is_first = not store.has_at_least(len(entries) // 2 + 1)
    deadline = None
    if started is not None and sum(each.layer == "messages" for each in backlog) > _SMALL_BACKLOG:
        deadline = started + _SECONDS_IN_ALL
    is_brief = deadline is not None and not is_first
    context.reserve.require(context.cache_path, 0)
    waiting: list[Waiting] = []
    with index.writing():
        for document in stale:
            waiting += store.waiting_in(document.id)
            if is_brief and len(waiting) >= _FEW_PASSAGES:
                del waiting[_FEW_PASSAGES:]
                break
    if len(waiting) > 10 * _BATCH:
        context.progress.notice(
            "Preparing search by meaning, newest chats first. You can stop and go on later."
        )
    _embed(context, index, model, waiting, deadline)
    if left := [document for document in store.stale() if document.name in places]:
        chats, titles = len({each.name for each in left}), sum(each.layer == "about" for each in left)
        context.progress.notice(
            f"Search by meaning does not yet cover all messages in {chats:,} of {len(entries):,} chats"
            f"{f', nor {titles:,} titles' if titles else ''}. Search by words does. "
            "To finish, run `chatbak search --semantic --wait QUERY`."
        )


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
            # Titles are quick, and with too few of them the next run would be a slow first one again.
            is_past_titles = any(passage.source != "title" for passage in passages)
            if is_past_titles and deadline is not None and time.monotonic() > deadline:
                return


def _pieces(text: str, *, is_title: bool) -> list[str]:
    """Cut the start of a text into pieces of a few sentences. The model knows prose, so code is left out."""
    start = text[:_START_OF_PASSAGE]
    prose = " ".join(_CODE.sub("", start).split() or start.split())
    if not is_title and len(prose.encode()) < _SHORTEST_MESSAGE:
        return []
    return _PIECE.findall(prose)[:_MOST_PIECES]
