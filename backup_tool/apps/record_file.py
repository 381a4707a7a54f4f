"""A file of messages, as JSON Lines or one array: reading it, and putting it back without losing any."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from backup_tool.apps import jsonl
from backup_tool.apps.changes import Generated
from backup_tool.apps.chat import ContentIds
from backup_tool.apps.draft import Draft
from backup_tool.apps.fields import as_identity, text_at
from backup_tool.apps.json_stream import EMPTY, NOT_JSON, Elements
from backup_tool.apps.view import Tree, is_prefix
from backup_tool.errors import Unreadable
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

Identify = Callable[[Iterable[Json]], Iterable[str]]


def ids_at(*path: str) -> Identify:
    """Tells records apart by a field, or by their content if they lack it."""

    def identify(records: Iterable[Json]) -> Iterator[str]:
        ids = ContentIds()
        return (ids.next(text_at(record, *path) or as_identity(record)) for record in records)

    return identify


class RecordFile:
    def __init__(self, tree: Tree, path: str, identify: Identify, member: str | None = None) -> None:
        """`member` names the array, if the document is an object. The file need not exist."""
        self.tree, self.path, self._identify, self._member = tree, path, identify, member
        self.name = path.rpartition("/")[2]
        self.exists = path in tree.files
        self._is_lines = path.endswith((".jsonl", ".ndjson"))
        self._was_read = False
        self._damage: str | None = None
        self._head: Json = {}

    def __iter__(self) -> Iterator[Json]:
        """Raises `Unreadable`."""
        if not self.exists:
            return
        with self.tree.open(self.path) as stream:
            if self._is_lines:
                yield from (lines := jsonl.Records(stream))
                self._damage = lines.damage and f"in {self.name}, {lines.damage}"
            else:
                yield from (elements := Elements(stream, self._member))
                self._damage, self._head = elements.damage and f"{self.name} {elements.damage}", elements.head
        self._was_read = True

    @property
    def damage(self) -> str | None:
        """What is wrong with it. Nothing is, as far as is known, with one that is denied or excluded."""
        if not self.exists:
            return f"{self.name} is missing" if self.tree.knows(self.path) else None
        with suppress(Unreadable):
            self._read_through()
        return self._damage

    @property
    def head(self) -> Json:
        """The members of the document beside the array."""
        self._read_through()
        return self._head

    def member(self, name: str) -> Any:
        """One of `head`, reading no further than need be."""
        with self.tree.open(self.path) as stream:
            elements = Elements(stream, self._member)
            any(name in elements.head for _ in elements)
        return elements.head.get(name)

    def damage_unless_it_has(self, field: str) -> str | None:
        """Also counts a file whose first record lacks what every record of the known format has."""
        first = next(iter(self), None)
        return self.damage or (
            f"{self.name} is in an unknown format" if first and field not in first else None
        )

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(self._identify(self))

    def restore(self, live: "RecordFile", draft: Draft, owner: str, *, overwrite: bool) -> bool:
        """Plan to make `live` hold all of this saved file. False if each has records that the other lacks."""
        if not self.exists or (live.exists and self._is_same_as(live)):
            return True
        if not live.exists or overwrite:
            draft.put(live.tree, live.path, self.tree.files[self.path], owner)
            return True
        lost, newer = self.ids - live.ids, live.ids - self.ids
        if lost and newer:
            return False
        # The app can skip a bad line, but it cannot open a broken document.
        if lost or (live.damage and not self.damage and not self._is_lines):
            if self._is_lines:
                draft.keep_unread_lines(live.tree, live.path, self.tree, self.path, owner)
            elif live.damage:
                live.keep_beside(self, draft, owner)
            content = live.with_head(self.head | live.head) if newer else self.tree.files[self.path]
            draft.put(live.tree, live.path, content, owner)
        return True

    def mend(self, draft: Draft, owner: str | None) -> None:
        """Plan to make a torn document sound, with the records that come before the damage."""
        draft.keep_beside(self.tree, self.path, owner)
        draft.put(self.tree, self.path, self.with_head(self.head), owner)

    @property
    def is_torn(self) -> bool:
        """The app cannot open it. A bad line among JSON Lines does not count, as apps skip it."""
        damage = self.damage if self.exists and not self._is_lines else None
        return damage is not None and damage.endswith((NOT_JSON, EMPTY))

    def _read_through(self) -> None:
        for _ in () if self._was_read else self:
            pass

    def _is_same_as(self, other: "RecordFile") -> bool:
        is_as_long = self.tree.files[self.path].size == other.tree.files[other.path].size
        return is_as_long and is_prefix(self.tree, self.path, other.tree, other.path)

    def keep_beside(self, saved: "RecordFile", draft: Draft, owner: str) -> None:
        """Before `saved` takes its place, unless it is only a cut-off copy of that."""
        if self.exists and not is_prefix(self.tree, self.path, saved.tree, saved.path):
            draft.keep_beside(self.tree, self.path, owner)

    def with_head(self, head: Json) -> Generated:
        """The records, as far as they read, in a sound document with these other members."""
        opening, closing = b"[", b"]"
        if self._member:
            empty = jsontext.dumps(head | {self._member: []})
            opening, closing = empty.removesuffix(b"]}"), b"]}"

        def blocks() -> Iterator[bytes]:
            yield opening
            yield from (b"," * bool(number) + jsontext.dumps(record) for number, record in enumerate(self))
            yield closing

        return Generated.streamed(blocks)


class FactsFile(RecordFile):
    """A small JSON object with no records, such as a chat's title and folder."""

    def __init__(self, tree: Tree, path: str) -> None:
        super().__init__(tree, path, ids_at("id"))

    def with_head(self, head: Json) -> Generated:
        return Generated.of(jsontext.dumps(head))
