"""Writes a saved session as a second one, beside the session that has diverged from it.

Messages and parts have ids of their own, by which the app sorts them. Those of a copy get a suffix.
"""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.saved_rows import SavedRow, SavedSession
from backup_tool.model.chat import Alias
from backup_tool.model.message import Tally
from backup_tool.sqlite.rows import Cell, Row, Text

_QUOTED_ID = re.compile(rb'(?<=")(?:ses|msg|prt)_\w+(?=")')


@dataclass(frozen=True)
class SessionCopy:
    """Gives the rows of a saved session as `SavedSession` does, under another id and title."""

    original: SavedSession
    alias: Alias
    present: Container[Cell] = ()
    """The ids of the rows that the session with the alias has already. Those born in it have no suffix."""

    @property
    def id(self) -> str:
        return self.alias.id

    @property
    def has_other_ids(self) -> bool:
        return any(old != new for old, new in self._new_ids.items())

    def session(self, table: str) -> SavedRow | None:
        if (own := self.original.session(table)) is None:
            return None
        unshared = {"share_url": None} if "share_url" in own.row else {}
        return SavedRow(table, {**self._renamed(own.row), **unshared, "title": Text.of(self.alias.title)})

    def messages(self, table: str) -> Iterator[SavedRow]:
        return self._all_renamed(self.original.messages(table))

    def state(self, table: str) -> Iterator[SavedRow]:
        """Leave out the rows with an id of their own, such as a queued prompt, which the original keeps."""
        return self._all_renamed(saved for saved in self.original.state(table) if "id" not in saved.row)

    def _all_renamed(self, rows: Iterable[SavedRow]) -> Iterator[SavedRow]:
        return (SavedRow(saved.table, self._renamed(saved.row)) for saved in rows)

    def _renamed(self, row: Row) -> Row:
        return {name: self._renamed_cell(cell) for name, cell in row.items()}

    def _renamed_cell(self, cell: Cell) -> Cell:
        if not isinstance(cell, Text):
            return cell
        ids = self._new_ids
        return Text(ids.get(cell) or _QUOTED_ID.sub(lambda match: ids.get(match[0], match[0]), cell))

    @cached_property
    def _new_ids(self) -> dict[bytes, bytes]:
        original = self.original
        rows = (
            saved.row for name in (tables.V1_SESSION, tables.V2_SESSION) for saved in original.messages(name)
        )
        ids = {name: self._new_id(name) for row in rows if isinstance(name := row.get("id"), bytes)}
        return ids | {Text.of(original.id): Text.of(self.id)}

    def _new_id(self, name: bytes) -> bytes:
        bare = name.removesuffix(Text.of(_suffix_of(self.original.id)))
        suffixed = bare + Text.of(_suffix_of(self.id))
        usual = name if self.id == self.original.id else suffixed
        return next((each for each in (bare, suffixed) if each in self.present), usual)


def as_in_the_original(tally: Tally, session_id: str) -> Tally:
    """Return a session's tally without the suffix of a copy, which shows that it holds the saved messages."""
    suffix = _suffix_of(session_id)
    if not any(suffix in name for name in tally.ids):
        return tally
    return replace(
        tally,
        ids=[name.replace(suffix, "") for name in tally.ids],
        sizes={name.replace(suffix, ""): size for name, size in tally.sizes.items()},
        slots={name.replace(suffix, ""): slot.replace(suffix, "") for name, slot in tally.slots.items()},
    )


def _suffix_of(session_id: str) -> str:
    return f"copy{session_id[-8:]}"
