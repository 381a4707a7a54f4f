"""Which records belong to chats that the user forgot, and so need not be kept. In doubt, none does."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from backup_tool.engine.retention.texts import Members
from backup_tool.model.chat import Store
from backup_tool.sqlite.rows import Row, Table, Text, row_digest

_SEPARATORS = re.compile(r"[/:.]")
_MAX_ID = 300
_OWNER = re.compile(
    r"((cli|chat)?session|composer|chat|conversation|thread|task|cascade|trajectory|aggregate)?_?id",
    re.IGNORECASE,
)
"""The members that say whose a record is. One such as `parentId` or `lastSessionId` only points to a chat."""


@dataclass(frozen=True)
class Forgotten:
    """The forgotten chats of one tool, as one snapshot holds them.

    A record is theirs only if it names one of them and no other chat, since a fork or a list names both.
    """

    ids: Collection[str] = ()
    other_ids: Collection[str] = ()
    files: Collection[Store] = ()
    """The files that only they use."""
    rows: Collection[tuple[str, str]] = ()
    """The table and the key's digest of each row that they use although it does not name them."""

    def owns_file(self, store: Store) -> bool:
        return store in self.files or self._are_theirs(_SEPARATORS.split(store.path))

    def may_be_in(self, name: str) -> bool:
        """Say whether a file or row can hold their records. One that is named for another chat cannot."""
        return bool(self.ids) and not any(part in self.other_ids for part in _SEPARATORS.split(name))

    def owns_row(self, table: Table, row: Row) -> bool:
        return self._are_theirs(_SEPARATORS.split(key_text(table, row)))

    def uses_row(self, table: Table, row: Row) -> bool:
        return (table.name, row_digest(table.key_of(row))) in self.rows

    def owns_object(self, members: Members) -> bool:
        """Say whether a JSON object or a row has a member such as `sessionId` that names one of them."""
        if not self.ids:
            return False
        ids = (_as_id(value) for name, value in members if _OWNER.fullmatch(name))
        return any(each in self.ids for each in ids) and self._are_theirs(list(_strings(members)))

    def _are_theirs(self, names: Collection[str]) -> bool:
        return any(name in self.ids for name in names) and not any(name in self.other_ids for name in names)


def key_text(table: Table, row: Row) -> str:
    return ":".join(map(_as_id, table.key_of(row).values()))


def _as_id(value: Any) -> str:
    if not isinstance(value, str | bytes) or len(value) > _MAX_ID:
        return ""
    return value if isinstance(value, str) else str(Text(value))


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list | tuple):
            waiting += value
        else:
            yield _as_id(value)
