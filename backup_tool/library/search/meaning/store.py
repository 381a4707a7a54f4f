"""The vectors of passages. They are in the search index's file, so whatever removes a text removes them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apsw
import numpy as np

from backup_tool.library.entry import Entry
from backup_tool.library.search.index import Layer, Scope, SearchIndex, ids_in, source_of
from backup_tool.library.search.meaning.model import Model, Vectors, normalised

_VECTORS_IN_A_BATCH = 512


class Document(NamedTuple):
    """A chat's title or its messages, in the index."""

    id: int
    name: str
    layer: Layer


class Waiting(NamedTuple):
    """A passage that has no vectors yet."""

    document: int
    id: int
    digest: int
    size: int


class Batch(NamedTuple):
    """The vectors of some chats' titles and messages, as the rows of one matrix."""

    entries: list[Entry]
    starts: list[int]
    """The first row of each chat."""
    passages: list[int]
    """The passage that each row is from."""
    vectors: Vectors

    def rows_of_chats(self) -> Iterator[slice]:
        return map(slice, self.starts, [*self.starts[1:], None])

    def means(self) -> Vectors:
        """Return for each chat a row with the mean of its vectors, scaled to length 1."""
        return normalised(np.array([self.vectors[rows].sum(axis=0) for rows in self.rows_of_chats()]))


class VectorStore:
    """Stores one model's vectors, with a byte for each number. A passage has one for each piece of it."""

    def __init__(self, index: SearchIndex, model: Model) -> None:
        self._database, self._model = index.database, model

    def stale(self) -> list[Document]:
        """Return the documents that have changed since they were embedded, if they ever were."""
        query = "SELECT id, name, layer FROM documents WHERE layer != 'tools' AND embedded_by IS NOT ?"
        return [Document(*row) for row in self._database.execute(query, [self._model.id])]

    def waiting_in(self, document: int) -> list[Waiting]:
        """Return the passages left to embed, the latest first. If there are none, mark the document done.

        Titles, prompts and the last answer to each prompt count. The answers between only narrate tool calls.
        """
        query = """SELECT id, digest, length(text), model IS ? FROM passages LEFT JOIN vectors USING (id)
            WHERE id BETWEEN ? AND ? ORDER BY id DESC"""
        waiting, is_closing = [], True
        for passage, digest, size, is_done in self._database.execute(
            query, [self._model.id, *ids_in(document)]
        ):
            source = source_of(passage)
            if not is_done and (source in ("title", "user") or (source == "assistant" and is_closing)):
                waiting.append(Waiting(document, passage, digest, size))
            if source in ("user", "assistant"):
                is_closing = source == "user"
        if not waiting:
            statement = "UPDATE documents SET embedded_by = ? WHERE id = ?"
            self._database.execute(statement, [self._model.id, document])
        return waiting

    def is_current(self, passage: Waiting) -> bool:
        """Say whether the index still has this text. Another process may have changed it."""
        query = "SELECT 1 FROM passages WHERE id = ? AND digest = ?"
        return bool(self._database.execute(query, [passage.id, passage.digest]).fetchall())

    def put(self, passage: Waiting, vectors: Iterable[Vectors]) -> None:
        if self.is_current(passage):
            scaled = (np.rint(vector * 127 / max(np.abs(vector).max(), 1e-9)) for vector in vectors)
            data = b"".join(vector.astype(np.int8).tobytes() for vector in scaled)
            self._database.execute(
                "REPLACE INTO vectors VALUES (?, ?, ?)", [passage.id, self._model.id, data]
            )

    def read(self, scope: Scope) -> Iterator[Batch]:
        """Yield the chats that have vectors, many at a time, as each call of numpy has its price."""
        chats = {entry.name: (entry, list[int]()) for entry in scope.entries}
        for document, name in self._database.execute("SELECT id, name FROM documents WHERE layer != 'tools'"):
            if name in chats:
                chats[name][1].append(document)
        entries, starts, passages, data = list[Entry](), list[int](), list[int](), bytearray()
        for count, (entry, documents) in enumerate(chats.values(), 1):
            start = len(passages)
            for passage, numbers in (row for document in documents for row in self._rows(document, scope)):
                pieces, rest = divmod(len(numbers), self._model.size)
                if rest:
                    raise apsw.CorruptError("a vector is not as it was written")
                passages += [passage] * pieces
                data += numbers
            if len(passages) > start:
                entries.append(entry)
                starts.append(start)
            if entries and (len(passages) >= _VECTORS_IN_A_BATCH or count == len(chats)):
                vectors = np.frombuffer(data, np.int8).reshape(len(passages), -1).astype(np.float32)
                yield Batch(entries, starts, passages, normalised(vectors))
                entries, starts, passages, data = [], [], [], bytearray()

    def _rows(self, document: int, scope: Scope) -> list[tuple[int, bytes]]:
        query = (
            "SELECT id, ifnull(CAST(data AS BLOB), x'') FROM vectors WHERE model = ? AND id BETWEEN ? AND ?"
        )
        values = [self._model.id, *ids_in(document)]
        if scope.since or scope.until:
            query += " AND (SELECT ifnull(time BETWEEN ? AND ?, true) FROM passages WHERE id = vectors.id)"
            values += [scope.since or 0, scope.until or 1 << 62]
        rows = self._database.execute(query, values)
        return [(passage, data) for passage, data in rows if source_of(passage) in scope.sources]
