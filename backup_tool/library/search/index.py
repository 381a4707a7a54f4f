"""The full-text index. It follows the chats passage by passage, so a new message costs one row."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, get_args

import apsw
import zstandard
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from backup_tool import __version__
from backup_tool.library.cache import CacheFile, transaction
from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.library.markup import without_colours
from backup_tool.library.search import words
from backup_tool.system import jsontext

Source = Literal["user", "assistant", "thinking", "system", "tool", "title", "nickname", "tag", "project"]
Layer = Literal["about", "messages", "tools"]
"""Tools' input and output is most of the bytes, so it is indexed only once somebody asks for it."""

SOURCES: tuple[Source, ...] = get_args(Source)
_T = TypeVar("_T")
_SECONDS_PER_COMMIT = 2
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
    number: int
    source: Source
    text: str
    time: int | None = None


class Match(NamedTuple):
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
    sources: Collection[Source] = SOURCES
    since: int | None = None
    until: int | None = None


class Index:
    def __init__(self, library: Library, database: apsw.Connection) -> None:
        self._library, self._database = library, database
        self._packer, self._unpacker = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()

    def update(self, layers: Iterable[Layer], entries: Sequence[Entry], everything: Sequence[Entry]) -> None:
        """Bring these entries up to date, and drop the chats that are no longer among `everything`."""
        rows = self._database.execute("SELECT name, layer, version FROM documents")
        versions = {(name, layer): version for name, layer, version in rows}
        self.drop({name for name, _ in versions} - {entry.name for entry in everything})
        for layer in layers:
            stale = [
                entry for entry in entries if versions.get((entry.name, layer)) != _version(entry, layer)
            ]
            title = "Indexing tool output" if layer == "tools" else "Indexing chats"
            waiting = iter(stale) if layer == "about" else self._library.one_by_one(stale, title)
            while stale and self._write_some(layer, waiting):
                pass

    def drop(self, names: Collection[str]) -> None:
        if not names:
            return
        self._library.shelf.drop(names)
        with transaction(self._database):
            for name in names:
                found = self._database.execute(
                    "DELETE FROM documents WHERE name = ? RETURNING id, layer", [name]
                )
                for document, layer in list(found):
                    for passage in self._digests(document):
                        self._delete(layer, passage)
        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def find(self, expression: str, scope: Scope, *, every: bool) -> Iterator[Match]:
        """With no expression, all passages match. Unless `every` one is needed, one may stand for many."""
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
            yield Match(entry, passage, SOURCES[passage % (1 << _SOURCE_BITS)], score, count)

    def unchanging(self) -> AbstractContextManager[object]:
        """Within this, another process's updates are not seen."""
        return self._database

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
        """Gives for a word, by each chat's `name`, how many of its passages have it."""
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

    def _write_some(self, layer: Layer, waiting: Iterator[Entry]) -> bool:
        """One transaction's worth, so that an interrupted run keeps its work. Says if any is left."""
        context, deadline = self._library.context, time.monotonic() + _SECONDS_PER_COMMIT
        context.reserve.require(context.cache_path, 0)
        with transaction(self._database):
            for entry in waiting:
                with self._library.passing_over(entry):
                    self._write(layer, entry)
                if time.monotonic() > deadline:
                    return True
        return False

    def _write(self, layer: Layer, entry: Entry) -> None:
        database, version = self._database, _version(entry, layer)
        database.execute("INSERT OR IGNORE INTO documents (name, layer) VALUES (?, ?)", [entry.name, layer])
        query = "SELECT id, version FROM documents WHERE name = ? AND layer = ?"
        document, indexed = database.execute(query, [entry.name, layer]).get
        if indexed == version:  # by another process, meanwhile
            return
        # If the chat fails halfway, what is here is of no version.
        database.execute("UPDATE documents SET version = NULL WHERE id = ?", [document])
        digests = self._digests(document)
        for number, source, text, when in _passages(self._library, entry, layer):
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

    def _digests(self, document: int) -> dict[int, int]:
        query = "SELECT id, digest FROM passages WHERE id >= ? AND id < ?"
        bounds = [document << _DOCUMENT_SHIFT, (document + 1) << _DOCUMENT_SHIFT]
        return dict(self._database.execute(query, bounds))

    def _delete(self, layer: Layer, passage: int) -> None:
        statement = f"INSERT INTO {layer} ({layer}, rowid, words, hidden) VALUES ('delete', ?, ?, ?)"
        self._database.execute(statement, [passage, *_columns(self.passage(passage).text)])
        self._database.execute("DELETE FROM passages WHERE id = ?", [passage])


def with_index(library: Library, work: Callable[[Index], _T]) -> _T:
    with closing(index_file(library)) as file:
        return file.run(lambda database: work(Index(library, database)))


def index_file(library: Library) -> CacheFile:
    return CacheFile(library.context, "search", _SCHEMA, f"{__version__} {words.VERSION}")


def _digest(data: bytes, when: object) -> int:
    return xxh3_64_intdigest(data + repr(when).encode()) >> 1


def _columns(text: str) -> tuple[str, str]:
    return words.spaced(text), words.hidden_words(text)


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
            texts = [
                text
                for call in message.tools
                for text in (call.name, _unescaped(call.input), _unescaped(call.output))
            ]
            texts += [message.text] if message.role == "tool" else []
            yield Passage(number, "tool", "\n".join(filter(None, texts)), message.time)
        else:
            if message.role != "tool":
                yield Passage(number, message.role, message.text, message.time)
            yield Passage(number, "thinking", message.thinking or "", message.time)


def _unescaped(text: str) -> str:
    """The values in a JSON object. Left as it is, its `\\n` would run into the word that follows."""
    fields = jsontext.parse_object(text) if text.startswith("{") else None
    waiting, values = [fields or text], []
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif value is not None:
            values.append(str(value))
    return "\n".join(values)
