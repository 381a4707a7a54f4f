"""Rows that come back unread, because the new database is made from the saved image that holds them."""

import pickle
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import apsw

from backup_tool.model.view import File
from backup_tool.sqlite.rows import Text

_KEYS_AT_ONCE = 10_000


class SavedImage(NamedTuple):
    """A healthy database in a snapshot, which a restore may start from."""

    file: File
    snapshot: str
    root: str
    """The key of its root in that snapshot."""
    is_all_wanted: bool
    """None of its chats is to stay out, so nobody need find out which of them uses a shared row or file."""


class Keys(NamedTuple):
    """Some rows of a key-value table. `owner` and `shared` are as in a `RowEdit`."""

    keys: list[str]
    owner: str | None
    shared: bool


class TakenRows:
    """The rows to keep of one key-value table in an image. They are listed on disk, as there are millions."""

    def __init__(self, image: SavedImage, table: str) -> None:
        self.image, self.table = image, table
        self.owners: set[str | None] = set()
        self.count = 0
        self._spool = apsw.Connection("")
        weakref.finalize(self, self._spool.close, True)
        self._spool.execute(
            "PRAGMA journal_mode = OFF; CREATE TABLE batches (keys); CREATE TABLE shared (key UNIQUE); BEGIN"
        ).fetchall()

    def add(self, keys: Iterable[str], owner: str | None, *, shared: bool = False) -> None:
        """Keep these rows, none of which the database on disk may have. A shared one has its first owner."""
        rest = filter(self._is_new, keys) if shared else iter(keys)
        while some := list(islice(rest, _KEYS_AT_ONCE)):
            # Only this process can read or write the spool, so pickle is safe.
            self._spool.execute("INSERT INTO batches VALUES (?)", [pickle.dumps(Keys(some, owner, shared))])
            self.count += len(some)
            self.owners.add(owner)

    def has_shared(self, key: str) -> bool:
        return bool(self._spool.execute("SELECT 1 FROM shared WHERE key = ?", [Text.of(key)]).fetchall())

    def __iter__(self) -> Iterator[Keys]:
        return (pickle.loads(keys) for (keys,) in self._spool.execute("SELECT keys FROM batches"))

    def _is_new(self, key: str) -> bool:
        self._spool.execute("INSERT OR IGNORE INTO shared VALUES (?)", [Text.of(key)])
        return bool(self._spool.changes())
