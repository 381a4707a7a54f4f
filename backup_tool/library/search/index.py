"""The full-text index, in SQLite's FTS5. It stores what it is given, and never reads a chat.

A passage is one text, such as a message or a title. A document is all of one chat's passages in one layer.
Documents are updated passage by passage, so a new message costs one row.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, get_args

import apsw
import zstandard
from xxhash import xxh3_64_intdigest

from backup_tool import __version__
from backup_tool.engine.context import Context
from backup_tool.library.cache import CacheFile, transaction
from backup_tool.library.entry import Entry
from backup_tool.library.markup import without_colours
from backup_tool.library.search import words
from backup_tool.system import jsontext

Source = Literal["user", "assistant", "thinking", "system", "tool", "title", "nickname", "tag", "project"]
Layer = Literal["about", "messages", "tools"]
"""`about` has titles and labels. `tools` is most of the bytes, so it is indexed only when it is searched."""

SOURCES: tuple[Source, ...] = get_args(Source)
_T = TypeVar("_T")
TOO_MANY_TO_SCORE = 10_000
"""Words in this many passages say little about any one, so chats are ranked by how often they have them."""

# A passage's id is its document's id, its message's number and its source, so filters need no join.
_DOCUMENT_SHIFT, _SOURCE_BITS = 32, 4
_DOCUMENT_AND_SOURCE = -(1 << _DOCUMENT_SHIFT) | (1 << _SOURCE_BITS) - 1
_IN_PERIOD = "(SELECT ifnull(time BETWEEN :since AND :until, true) FROM passages WHERE id = found.rowid)"
_SCHEMA = """
CREATE TABLE documents (id INTEGER PRIMARY KEY, name TEXT, layer TEXT, version TEXT, UNIQUE (name, layer));
CREATE TABLE passages (id INTEGER PRIMARY KEY, digest INTEGER, time INTEGER, text BLOB);
""" + "".join(
    f"""CREATE VIRTUAL TABLE {layer} USING fts5(words, hidden, content = '', tokenize = "{words.TOKENIZER}");
    INSERT INTO {layer} ({layer}, rank) VALUES ('secure-delete', 1), ('hashsize', 16000000);"""
    for layer in get_args(Layer)
)


class Passage(NamedTuple):
    """One searchable text. `number` counts a chat's messages from 1, and is 0 for a title or a label."""

    number: int
    source: Source
    text: str
    time: int | None = None


class PassageMatch(NamedTuple):
    """The id of a passage that matches. If it stands for a group, `passages` counts them."""

    entry: Entry
    passage: int
    source: Source
    score: float
    passages: int


@dataclass(frozen=True)
class Scope:
    """Which passages of a layer to look at."""

    layer: Layer
    entries: Collection[Entry]
    sources: Collection[Source]
    since: int | None
    until: int | None


class SearchIndex:
    """The searchable passages of all chats, each chat under its `Entry.name`."""

    def __init__(self, database: apsw.Connection) -> None:
        self._database = database
        self._packer, self._unpacker = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()

    def versions(self) -> dict[tuple[str, Layer], str | None]:
        """Return the version of each document, by its name and layer."""
        rows = self._database.execute("SELECT name, layer, version FROM documents")
        return {(name, layer): version for name, layer, version in rows}

    def write(self, name: str, layer: Layer, version: str, passages: Iterable[Passage]) -> None:
        """Make a document hold these passages. Those that have not changed are not written again."""
        database = self._database
        database.execute("INSERT OR IGNORE INTO documents (name, layer) VALUES (?, ?)", [name, layer])
        query = "SELECT id, version FROM documents WHERE name = ? AND layer = ?"
        document, indexed = database.execute(query, [name, layer]).get
        if indexed == version:  # by another process, meanwhile
            return
        # If reading the chat fails halfway, the document must not pass for any version.
        database.execute("UPDATE documents SET version = NULL WHERE id = ?", [document])
        digests = self._digests(document)
        for number, source, text, when in passages:
            if not text or text.isspace():
                continue
            passage = document << _DOCUMENT_SHIFT | number << _SOURCE_BITS | SOURCES.index(source)
            data = without_colours(text).encode("utf-8", "replace")
            digest, before = _digest(data, when), digests.pop(passage, None)
            if digest == before:
                continue
            if before is not None:
                self._delete(layer, passage)
            row = [passage, digest, when, self._packer.compress(data)]
            database.execute("INSERT INTO passages VALUES (?, ?, ?, ?)", row)
            columns = [passage, *_columns(data.decode())]
            database.execute(f"INSERT INTO {layer} (rowid, words, hidden) VALUES (?, ?, ?)", columns)
        for passage in digests:
            self._delete(layer, passage)
        database.execute("UPDATE documents SET version = ? WHERE id = ?", [version, document])

    def drop(self, names: Collection[str]) -> None:
        """Delete these chats, and leave none of their text in the file or its WAL."""
        with transaction(self._database):
            for name in names:
                found = self._database.execute(
                    "DELETE FROM documents WHERE name = ? RETURNING id, layer", [name]
                )
                for document, layer in list(found):
                    for passage in self._digests(document):
                        self._delete(layer, passage)
        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def find(self, expression: str, scope: Scope, *, every: bool) -> Iterator[PassageMatch]:
        """Yield the passages that match an FTS5 expression, or with an empty one all passages.

        If they are too many to score, one stands for all of its chat and source, unless `every` is set.
        """
        documents, table = self._documents(scope.layer, scope.entries), scope.layer
        sources = ", ".join(str(SOURCES.index(source)) for source in scope.sources)
        table_rows = f"{table}(:expression) AS found" if expression else "passages AS found"
        in_scope = f"""rowid >> {_DOCUMENT_SHIFT} IN (SELECT value FROM json_each(:documents))
            AND rowid % {1 << _SOURCE_BITS} IN ({sources})"""
        in_period = _IN_PERIOD if scope.since or scope.until else "true"
        rows = f"FROM {table_rows} WHERE {in_scope} AND {in_period}"
        values = {"expression": expression, "documents": jsontext.dumps(list(documents)).decode()}
        bound = values | {"since": scope.since or 0, "until": scope.until or 1 << 62}
        sample = f"SELECT count(*) FROM (SELECT 1 {rows} LIMIT {TOO_MANY_TO_SCORE})"
        if expression and self._database.execute(sample, bound).get < TOO_MANY_TO_SCORE:
            query = f"SELECT rowid, -bm25({table}, 1, 0.5), 1 {rows}"
        elif every:
            query = f"SELECT rowid, 1.0, 1 {rows}"
        else:
            # Checking the scope once for each group, and not for each row, halves the time.
            query = f"""SELECT min(rowid), 1.0, count(*) FROM {table_rows} WHERE {in_period}
                GROUP BY rowid & {_DOCUMENT_AND_SOURCE} HAVING {in_scope.replace("rowid", "min(rowid)")}"""
        for passage, score, count in self._database.execute(query, bound):
            entry = documents[passage >> _DOCUMENT_SHIFT]
            yield PassageMatch(entry, passage, SOURCES[passage % (1 << _SOURCE_BITS)], score, count)

    def reading(self) -> AbstractContextManager[object]:
        """Return a transaction in which other processes' updates are not seen."""
        return self._database

    def writing(self) -> AbstractContextManager[None]:
        """Return the transaction that `write` needs."""
        return transaction(self._database)

    def passage(self, passage: int) -> Passage:
        query = "SELECT digest, time, CAST(text AS BLOB) FROM passages WHERE id = ?"
        digest, when, packed = self._database.execute(query, [passage]).fetchone() or (None, None, None)
        data = self._unpacker.decompressobj().decompress(packed or b"")
        if digest != _digest(data, when):
            raise apsw.CorruptError("a passage is not as it was written")
        number, source = divmod(passage % (1 << _DOCUMENT_SHIFT), 1 << _SOURCE_BITS)
        return Passage(number, SOURCES[source], data.decode(), when)

    def passages_of(self, entry: Entry) -> Iterator[Passage]:
        for document in self._documents("messages", [entry]):
            yield from map(self.passage, self._digests(document))

    def counter(self, entries: Collection[Entry]) -> Callable[[str], dict[str, int]]:
        """Return a function that counts, by each chat's `name`, the passages that contain a word."""
        documents = self._documents("messages", entries)
        query = f"SELECT rowid >> {_DOCUMENT_SHIFT}, count(*) FROM messages(?) GROUP BY 1"

        def count(word: str) -> dict[str, int]:
            rows = self._database.execute(query, [f'"{word}"'])
            return {documents[document].name: found for document, found in rows if document in documents}

        return count

    def _documents(self, layer: Layer, entries: Collection[Entry]) -> dict[int, Entry]:
        by_name = {entry.name: entry for entry in entries}
        rows = self._database.execute("SELECT id, name FROM documents WHERE layer = ?", [layer])
        return {document: by_name[name] for document, name in rows if name in by_name}

    def _digests(self, document: int) -> dict[int, int]:
        query = "SELECT id, digest FROM passages WHERE id >= ? AND id < ?"
        bounds = [document << _DOCUMENT_SHIFT, (document + 1) << _DOCUMENT_SHIFT]
        return dict(self._database.execute(query, bounds))

    def _delete(self, layer: Layer, passage: int) -> None:
        statement = f"INSERT INTO {layer} ({layer}, rowid, words, hidden) VALUES ('delete', ?, ?, ?)"
        self._database.execute(statement, [passage, *_columns(self.passage(passage).text)])
        self._database.execute("DELETE FROM passages WHERE id = ?", [passage])


def with_index(context: Context, work: Callable[[SearchIndex], _T]) -> _T:
    """Call `work` with the index. If that is damaged, `work` is called again with an empty one."""
    with closing(index_file(context)) as file:
        return file.run(lambda database: work(SearchIndex(database)))


def index_file(context: Context) -> CacheFile:
    return CacheFile(context, "search", _SCHEMA, f"{__version__} {words.VERSION}")


def _digest(data: bytes, when: object) -> int:
    return xxh3_64_intdigest(data + repr(when).encode()) >> 1


def _columns(text: str) -> tuple[str, str]:
    return words.spaced(text), words.hidden_words(text)
