"""A file of messages, as JSON Lines or one array: reading it, and putting it back without losing any."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.message import ContentIds
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.refill import is_cut_from, merge, text_length
from backup_tool.model.view import Tree, is_prefix
from backup_tool.system import jsonl, jsontext
from backup_tool.system.json_stream import Elements, Flaw
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_identity, as_text, text_at
from backup_tool.toolkit.unread import is_real_content, prose_in, prose_in_lists

Identify = Callable[[Iterable[Json]], Iterable[str]]
_NAMING_FIELDS = ("id", "ts")


def ids_at(*path: str) -> Identify:
    """Return a function that identifies records by a field, or by their content if they lack it."""

    def identify(records: Iterable[Json]) -> Iterator[str]:
        ids = ContentIds()
        return (ids.next(text_at(record, *path) or as_identity(record)) for record in records)

    return identify


class RecordFile:
    """A file of JSON records in a tree, which is streamed each time it is read. It need not exist."""

    has_records = True
    flaw = "is cut off or garbled"

    def __init__(
        self,
        tree: Tree,
        path: str,
        identify: Identify,
        member: str | None = None,
        *,
        known_by: Sequence[str] = (),
        harmless: bytes = jsonl.BOM,
    ) -> None:
        """`member` names the array, if the document is an object.

        Every record of a shape that the reader knows has one of the fields `known_by`. `harmless` is as
        for `jsonl.Records`.
        """
        self._known_by, self._harmless, self._unread_prose = known_by, harmless, 0
        self.tree, self.path, self._identify, self._member = tree, path, identify, member
        self.name = path.rpartition("/")[2]
        self.exists = path in tree.files
        self._is_lines = path.endswith((".jsonl", ".ndjson"))
        self._was_read = self._has_bad_end = False
        self._damage: str | None = None
        self._flaw: Flaw | None = None
        self._head: Json = {}
        self.flaw_of_lines = ""
        """The `jsonl.Records.flaw` of the last pass over the file."""

    def __iter__(self) -> Iterator[Json]:
        """Yield the records that parse. Raise `Unreadable` if the file cannot be opened."""
        if not self.exists:
            return
        with self.tree.open(self.path) as stream:
            if self._is_lines:
                lines = jsonl.Records(stream, self._harmless)
                yield from self._noting_unread(lines)
                self.flaw_of_lines, self._has_bad_end = lines.flaw, lines.has_bad_end
                self._damage = f"in {self.name}, {lines.damage}" if lines.damage else None
            else:
                elements = Elements(stream, self._member)
                yield from self._noting_unread(elements)
                self._flaw, self._head = elements.damage, elements.head
                self._damage = f"{self.name} {self._flaw.value}" if self._flaw else None
        self._was_read = True

    def _noting_unread(self, records: Iterable[Json]) -> Iterator[Json]:
        prose, record = 0, None
        for record in records:
            if self._known_by and record.keys().isdisjoint(self._known_by):
                prose += prose_in(record)
            yield record
        if self._known_by and record is None and isinstance(records, Elements):
            prose = prose_in_lists(records.head)  # the messages may have moved to another member
        self._unread_prose = prose

    @property
    def has_unread_content(self) -> bool:
        """Say whether the last pass over the file met real content in records of an unknown shape."""
        return is_real_content(self._unread_prose)

    @property
    def damage(self) -> str | None:
        """Return what is wrong with the file, in words. One that is denied or excluded counts as valid."""
        if not self.exists:
            return f"{self.name} is missing" if self.tree.knows(self.path) else None
        with suppress(Unreadable):
            self._read_through()
        return self._damage

    @property
    def is_all_readable(self) -> bool:
        """Say whether it holds only records, without even a last line that is half written."""
        return not (self.damage or self._has_bad_end)

    @property
    def head(self) -> Json:
        """Return the members of the document beside the array."""
        self._read_through()
        return self._head

    def member(self, name: str) -> Any:
        """Return one member of `head`, reading no further than need be."""
        with self.tree.open(self.path) as stream:
            elements = Elements(stream, self._member)
            for _ in elements:
                if name in elements.head:
                    break
        return elements.head.get(name)

    def damage_unless_it_has(self, field: str) -> str | None:
        """Return `damage`, or report a first record without the field that all known records have."""
        first = next(iter(self), None)
        if first and field not in first and not self.damage:
            return f"{self.name} is in an unknown format"
        return self.damage

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(self._identify(self))

    def restore_mode(self, live: "RecordFile") -> Mode:
        """Compare this saved file with the one on disk by all records, whether or not they are messages."""
        return Mode.between(Outline.of(self.ids), Outline.of(live.ids))

    def restore(self, live: "RecordFile", draft: Draft, owner: str, *, overwrite: bool) -> bool:
        """Plan to make `live` hold all of this saved file. Return False if the two have diverged."""
        if not self.exists or (live.exists and self._is_same_as(live)):
            return True
        if not live.exists or overwrite:
            draft.put(live.tree, live.path, self.tree.files[self.path], owner)
            return True
        mode = self.restore_mode(live)
        if mode is Mode.DIVERGED:
            return self._put_before(live, draft, owner)
        # The app can skip a bad line, but it cannot open a broken document.
        if mode is Mode.REPLACE or (live.damage and not self.damage and not self._is_lines):
            if self._is_lines:
                draft.keep_unread_lines(live.tree, live.path, self.tree, self.path, owner)
            elif live.damage:
                live.keep_beside(self, draft, owner)
            content = (
                live.with_head(self.head | live.head) if live.ids > self.ids else self.tree.files[self.path]
            )
            draft.put(live.tree, live.path, content, owner)
        return True

    def refill(self, live: "RecordFile", draft: Draft, owner: str) -> bool:
        """Plan to put back the text that was blanked or cut in `live`, and say whether there is any."""
        if not (self.exists and live.exists) or self._is_lines != live._is_lines:
            return False
        if self._is_lines:
            return draft.refill_lines(live.tree, live.path, self.tree, self.path, owner)
        if live.damage or all(now is mended for now, mended in self._refilled(live)):
            return False
        content = live.with_records(live.head, lambda: (mended for _, mended in self._refilled(live)))
        draft.put(live.tree, live.path, content, owner)
        return True

    def _refilled(self, live: "RecordFile") -> Iterator[tuple[Json, Json]]:
        """Yield each live record, and what it becomes. Both files are streamed, as they share an order."""
        positions = {name: position for position, (name, _) in enumerate(_named(self))}
        saved, reached = iter(self), 0
        for position, (name, record) in enumerate(_named(live)):
            wanted, mended = positions.get(name, position if not record else -1), record
            if wanted >= reached and (then := next(islice(saved, wanted - reached, None), None)):
                reached = wanted + 1
                if is_cut_from(record, then):
                    mended = then
                elif _name_of(record) and text_length(merged := merge(record, then)) > text_length(record):
                    mended = merged
            yield record, mended

    def _put_before(self, live: "RecordFile", draft: Draft, owner: str) -> bool:
        """If `live` lost all its records and was then used, plan to put the saved ones before the new."""
        if not self.ids.isdisjoint(live.ids) or self.damage or live.damage:
            return False

        def lines() -> Iterator[bytes]:
            for file in (self, live):
                with file.tree.open(file.path) as stream:
                    yield from (line.removesuffix(b"\n") + b"\n" for line in jsonl.lines(stream))

        if self._is_lines:
            content = Generated.streamed(lines)
        else:
            content = live.with_records(live.head, lambda: chain(self, live))
        draft.put(live.tree, live.path, content, owner)
        return True

    def mend(self, draft: Draft, owner: str | None) -> None:
        """Plan to make a torn document sound, with the records that come before the damage."""
        draft.keep_beside(self.tree, self.path, owner)
        draft.put(self.tree, self.path, self.with_head(self.head), owner)
        location = self.tree.root.path / self.path
        draft.note(f"Whatever came after the damage in {location} is not in the repaired file.")

    @property
    def is_torn(self) -> bool:
        """Say whether the app cannot open the file. A bad line in JSON Lines does not count: apps skip it."""
        if not self._is_lines:
            with suppress(Unreadable):
                self._read_through()
        return self._flaw in (Flaw.NOT_JSON, Flaw.EMPTY)

    def _read_through(self) -> None:
        if not self._was_read:
            for _ in self:
                pass

    def _is_same_as(self, other: "RecordFile") -> bool:
        is_as_long = self.tree.files[self.path].size == other.tree.files[other.path].size
        return is_as_long and is_prefix(self.tree, self.path, other.tree, other.path)

    def keep_beside(self, saved: "RecordFile", draft: Draft, owner: str) -> None:
        """Keep a copy of this file before `saved` replaces it, unless it is only the start of `saved`."""
        if self.exists and not is_prefix(self.tree, self.path, saved.tree, saved.path):
            draft.keep_beside(self.tree, self.path, owner)

    def with_head(self, head: Json) -> Generated:
        """Return a valid document with the records that still read, and with these other members."""
        return self.with_records(head, self.__iter__)

    def with_changes(self, records: list[Json], changes: list[Json]) -> Generated:
        """Return a log with these changes appended or, for a document, one that has these records."""
        if not self._is_lines:
            return self.with_records(self.head, lambda: records)

        def lines() -> Iterator[bytes]:
            with self.tree.open(self.path) as stream:  # without a last line that is half written
                sound = (line for line in jsonl.lines(stream) if jsontext.parse_object(line) is not None)
                yield from (line.removesuffix(b"\n") + b"\n" for line in sound)
            yield from (jsontext.dumps(change) + b"\n" for change in changes)

        return Generated.streamed(lines)

    def with_records(self, head: Json, records: Callable[[], Iterable[Json]]) -> Generated:
        """Return a document of this file's shape, with these records and these other members."""
        opening, closing = b"[", b"]"
        if self._member:
            empty = jsontext.dumps(head | {self._member: []})
            opening, closing = empty.removesuffix(b"]}"), b"]}"

        def blocks() -> Iterator[bytes]:
            yield opening
            for number, record in enumerate(records()):
                yield (b"," if number else b"") + jsontext.dumps(record)
            yield closing

        return Generated.streamed(blocks)


def _name_of(record: Json) -> str:
    return next(filter(None, (as_text(record.get(name)) for name in _NAMING_FIELDS)), "")


def _named(records: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    """Give each record a name that outlasts a change to its text: its id, or else its position."""
    names = ContentIds()
    return ((names.next(_name_of(r) or f"at {position}"), r) for position, r in enumerate(records))


class FactsFile(RecordFile):
    """A small JSON object with no records, such as a chat's title and folder."""

    has_records = False

    def __init__(self, tree: Tree, path: str) -> None:
        super().__init__(tree, path, ids_at("id"))

    def with_head(self, head: Json) -> Generated:
        return Generated.of(jsontext.dumps(head))
