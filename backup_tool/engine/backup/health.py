"""Judges the health of a database as it is stored: by its changed pages if they will do, or else whole."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Self

import apsw

from backup_tool.engine.views.live import LiveTree
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.changed_rows import OpenDatabase, names_in
from backup_tool.sqlite.changed_structure import (
    ChangedNodes,
    Doubt,
    changed_index_records,
    check_changes,
    checked_rows,
)
from backup_tool.sqlite.errors import CheckResult, check_database
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.live import Source
from backup_tool.sqlite.record_format import fields_of
from backup_tool.sqlite.rows import Table, is_same_row
from backup_tool.sqlite.vfs import open_image
from backup_tool.system.times import DAY_MS, HOUR_MS

_CHECKED_WHOLE_EVERY = 7 * DAY_MS - 4 * HOUR_MS
_CACHED_BYTES = 16 << 20
_NOT_ZERO = re.compile(rb"[^\0]")


def vouches_for_later_images(entry: FileEntry, now: int) -> bool:
    """Say whether an image is healthy, and SQLite has checked the whole of its database in the last week."""
    return (
        entry.health == "ok"
        and entry.check is not None
        and 0 <= now - entry.check.time < _CHECKED_WHOLE_EVERY
    )


def reopen_overdue(trees: Sequence[LiveTree], now: int) -> None:
    """Have each unchanged database read again if its image has waited a week for a check of the whole."""
    for tree in trees:
        for path, saved in [(path, file.saved) for path, file in tree.files.items() if file.saved]:
            if saved.health == "ok" and not (saved.is_proven_healthy or vouches_for_later_images(saved, now)):
                tree.treat_as_changed(path)


class HealthCheck:
    """The check of one state of a database. Use it as a context manager."""

    def __init__(self, source: Source) -> None:
        self._source, self._stack = source, ExitStack()
        self._running: Future[CheckResult] | None = None
        self._result: CheckResult | None = None
        self.went_by_changes = False
        """Its changed pages proved it healthy, so SQLite has not checked the whole."""
        self.changed_names: set[str] | None = None
        """If so, the `names_in` its changed rows, unless a row was lost that any chat may need."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_in_background(self) -> None:
        second = self._stack.enter_context(closing(self._source.connect_again()))
        self._running = self._stack.enter_context(ThreadPoolExecutor(1)).submit(check_database, second)
        self._stack.callback(second.interrupt)

    def try_changes(self, healthy: Image, image: Image, changes: bytes, shared: Sequence[Rows]) -> None:
        """Check `image` by the pages whose byte in `changes` is not zero, if that leaves no doubt."""

        def read_earlier(first: int, count: int) -> list[bytes]:
            is_unchanged = changes.count(0, first, first + count) == count
            return (image if is_unchanged else healthy).read(first, count)  # which spares unpacking frames

        with (
            suppress(Doubt, RepositoryDamaged, apsw.Error, UnicodeDecodeError),
            _opened(replace(healthy, read=read_earlier)) as old,
            _opened(image) as new,
        ):
            nodes = check_changes(old, new, (found.start() for found in _NOT_ZERO.finditer(changes)))
            self.changed_names, self.went_by_changes = _names_on(nodes, old, new, shared), True

    def suspect(self) -> None:
        """Have the whole database checked after all."""
        self.went_by_changes, self.changed_names = False, None

    def verdict(self) -> CheckResult:
        """Return the result. SQLite's check runs at most once."""
        if self.went_by_changes:
            return CheckResult()
        if self._result is None:
            self._result = (
                self._running.result() if self._running else check_database(self._source.connection)
            )
        return self._result


@contextmanager
def _opened(image: Image) -> Iterator[OpenDatabase]:
    size = image.page_count * image.page_size
    read_at = lru_cache(_CACHED_BYTES // image.page_size)(image.read_at)  # each check reads the same pages
    with open_image(read_at, size) as connection:
        yield OpenDatabase(connection, read_at, size)


def _names_on(
    nodes: ChangedNodes, old: OpenDatabase, new: OpenDatabase, shared: Sequence[Rows]
) -> set[str] | None:
    """Return the names in the rows on these pages, or None if they do not tell which chats have changed.

    This also checks each new row.
    """
    names = {name for row in checked_rows(new, nodes) for name in names_in(row.values())}
    tables = {name: Table(new.connection, name) for name in new.tables}
    for table, row in old.rows_on(nodes.old):
        names.update(names_in(row.values()))
        if any(
            rows.table == table.name and str(row.get(rows.column)).startswith(rows.prefix) for rows in shared
        ):
            now = tables[table.name].get(table.key_of(row))
            if now is None or not is_same_row(now, table.fit(row)):
                return None
    # An index that changes without its table hides rows from the app, yet passes SQLite's quick check.
    indexed = (
        field.value for record in changed_index_records(old, new, nodes) for field in fields_of(record)
    )
    return names if new.layout.encoding == "utf-8" and names.issuperset(names_in(indexed)) else None
