"""The full-text index, in SQLite's FTS5. It stores what it is given, and never reads a chat.

A passage is one text, such as a message or a title. A document is all of one chat's passages in one layer.
Documents are updated passage by passage, so a new message costs one row.
"""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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

# A passage's id is its document's id, its message's number and its source, so filters need no join.
_DOCUMENT_SHIFT, _SOURCE_BITS = 32, 4
_SIZE = array("I").itemsize
SOURCE_MASK = (1 << _SOURCE_BITS) - 1
_IN_PERIOD = "(SELECT ifnull(time BETWEEN :since AND :until, true) FROM passages WHERE id = found.rowid)"
_SCHEMA = """
CREATE TABLE documents (
    id INTEGER PRIMARY KEY, name TEXT, layer TEXT, version TEXT, size INTEGER, passages INTEGER, sizes BLOB,
    embedded_by INTEGER, UNIQUE (name, layer)
);
CREATE TABLE passages (id INTEGER PRIMARY KEY, digest INTEGER, time INTEGER, text BLOB);
CREATE TABLE vectors (id INTEGER PRIMARY KEY, model INTEGER, data BLOB);
CREATE TRIGGER drop_vectors AFTER DELETE ON passages BEGIN DELETE FROM vectors WHERE id = old.id; END;
""" + "".join(
    f"""CREATE VIRTUAL TABLE {layer} USING fts5(words, hidden, content = '', tokenize = "{words.TOKENIZER}");
    INSERT INTO {layer} ({layer}, rank) VALUES ('secure-delete', 1), ('hashsize', 16000000);
    CREATE VIRTUAL TABLE {layer}_vocabulary USING fts5vocab({layer}, row);"""
    for layer in get_args(Layer)
)


class Passage(NamedTuple):
    """One searchable text. `number` counts a chat's messages from 1, and is 0 for a title or a label."""

    number: int
    source: Source
    text: str
    time: int | None = None


class Document(NamedTuple):
    """One chat's passages in one layer: their characters in all, their number, and each message's size."""

    entry: Entry
    layer: Layer
    size: int
    passages: int
    packed_sizes: bytes

    @property
    def sizes(self) -> Sequence[int]:
        """The characters in each message, by its number. They end early if reading the chat failed."""
        return array("I", self.packed_sizes)


@dataclass(frozen=True)
class Scope:
    """Which passages to look at."""

    layers: Sequence[Layer]
    entries: Collection[Entry]
    sources: Collection[Source]
    since: int | None
    until: int | None


class SearchIndex:
    """The searchable passages of all chats, each chat under its `Entry.name`."""

    def __init__(self, database: apsw.Connection) -> None:
        self._database = database
        self._packer, self._unpacker = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()

    @property
    def database(self) -> apsw.Connection:
        """The connection, for `meaning/store.py`, which fills the table `vectors`."""
        return self._database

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
        database.execute("UPDATE documents SET version = NULL, embedded_by = NULL WHERE id = ?", [document])
        digests, sizes, count = self._digests(document), array("I"), 0
        for number, source, text, when in passages:
            if not text or text.isspace():
                continue
            sizes.extend([0] * (number + 1 - len(sizes)))
            sizes[number] += len(text)
            count += 1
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
        statement = "UPDATE documents SET version = ?, size = ?, passages = ?, sizes = ? WHERE id = ?"
        database.execute(statement, [version, sum(sizes), count, sizes.tobytes(), document])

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

    def documents(self, layers: Sequence[Layer], entries: Collection[Entry]) -> dict[int, Document]:
        """Return these chats' documents by their ids."""
        by_name, found = {entry.name: entry for entry in entries}, {}
        query = f"""SELECT id, name, layer, CAST(ifnull(size, 0) AS INTEGER),
            CAST(ifnull(passages, 0) AS INTEGER), CAST(ifnull(sizes, x'') AS BLOB)
            FROM documents WHERE layer IN ({", ".join("?" * len(layers))})"""
        for document, name, layer, size, passages, sizes in self._database.execute(query, layers):
            if len(sizes) % _SIZE or size < 0 or passages < 0:
                raise apsw.CorruptError("a document's sizes are not as they were written")
            if name in by_name:
                found[document] = Document(by_name[name], layer, size, passages, sizes)
        return found

    def find(self, expression: str, scope: Scope) -> dict[int, list[int]]:
        """Return by document the passages that match an FTS5 expression, or with an empty one all passages.

        The caller drops the documents that are not of `scope.entries`.
        """
        sources = ", ".join(str(SOURCES.index(source)) for source in scope.sources)
        of_sources = "true" if set(scope.sources) == set(SOURCES) else f"rowid & {SOURCE_MASK} IN ({sources})"
        in_period = _IN_PERIOD if scope.since or scope.until else "true"
        bound = {"expression": expression, "since": scope.since or 0, "until": scope.until or 1 << 62}
        passages: list[int] = []
        for table in [f"{layer}(:expression)" for layer in scope.layers] if expression else ["passages"]:
            # One array is several times quicker to fetch than as many rows.
            query = f"""SELECT CAST(json_group_array(rowid) AS BLOB) FROM {table} AS found
                WHERE {of_sources} AND {in_period}"""
            passages += jsontext.loads(self._database.execute(query, bound).get)
        passages.sort()
        found, start = {}, 0
        while start < len(passages):
            document = document_of(passages[start])
            end = bisect_left(passages, (document + 1) << _DOCUMENT_SHIFT, start)
            found[document], start = passages[start:end], end
        return found

    def words_from(self, layers: Sequence[Layer], start: str) -> Counter[str]:
        """Return the indexed words that start so and go on in ASCII, each with its number of passages."""
        return self._vocabulary(layers, "term >= ?1 AND term < ?1 || char(127)", start)

    def words_among(self, layers: Sequence[Layer], candidates: Collection[str]) -> list[str]:
        """Return those of the candidates that are indexed."""
        listed = jsontext.dumps(sorted(candidates)).decode()
        return list(self._vocabulary(layers, "term IN (SELECT value FROM json_each(?1))", listed))

    def stems(self, plain_words: Sequence[str]) -> list[str]:
        """Return the stem of each word, which must be all ASCII letters."""
        porter = self._database.fts5_tokenizer("porter", ["ascii"])
        text = " ".join(plain_words).encode()
        return [str(token[-1]) for token in porter(text, apsw.FTS5_TOKENIZE_DOCUMENT, None)]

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
        return Passage(number_of(passage), source_of(passage), data.decode(), when)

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

    def _vocabulary(self, layers: Sequence[Layer], condition: str, value: str) -> Counter[str]:
        each = " UNION ALL ".join(
            f"SELECT term, doc FROM {name}_vocabulary WHERE {condition}" for name in layers
        )
        query = f"SELECT term, sum(doc) FROM ({each}) GROUP BY term"
        return Counter(dict(self._database.execute(query, [value])))

    def _documents(self, layer: Layer, entries: Collection[Entry]) -> dict[int, Entry]:
        by_name = {entry.name: entry for entry in entries}
        rows = self._database.execute("SELECT id, name FROM documents WHERE layer = ?", [layer])
        return {document: by_name[name] for document, name in rows if name in by_name}

    def _digests(self, document: int) -> dict[int, int]:
        query = "SELECT id, digest FROM passages WHERE id BETWEEN ? AND ?"
        return dict(self._database.execute(query, ids_in(document)))

    def _delete(self, layer: Layer, passage: int) -> None:
        statement = f"INSERT INTO {layer} ({layer}, rowid, words, hidden) VALUES ('delete', ?, ?, ?)"
        self._database.execute(statement, [passage, *_columns(self.passage(passage).text)])
        self._database.execute("DELETE FROM passages WHERE id = ?", [passage])


def document_of(passage: int) -> int:
    return passage >> _DOCUMENT_SHIFT


def number_of(passage: int) -> int:
    """Return the number of a passage's message, which is 0 for a title or a label."""
    return passage % (1 << _DOCUMENT_SHIFT) >> _SOURCE_BITS


def with_index(context: Context, work: Callable[[SearchIndex], _T]) -> _T:
    """Call `work` with the index. If that is damaged, `work` is called again with an empty one."""
    with closing(index_file(context)) as file:
        return file.run(lambda database: work(SearchIndex(database)))


def index_file(context: Context) -> CacheFile:
    return CacheFile(context, "search", _SCHEMA, f"{__version__} {words.VERSION}")


def ids_in(document: int) -> tuple[int, int]:
    """Return the lowest and the highest id that a passage of this document can have."""
    return document << _DOCUMENT_SHIFT, ((document + 1) << _DOCUMENT_SHIFT) - 1


def source_of(passage: int) -> Source:
    return SOURCES[passage & SOURCE_MASK]


def _digest(data: bytes, when: object) -> int:
    return xxh3_64_intdigest(data + repr(when).encode()) >> 1


def _columns(text: str) -> tuple[str, str]:
    return words.spaced(text), words.hidden_words(text)
