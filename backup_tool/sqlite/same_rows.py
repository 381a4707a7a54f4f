"""Has SQLite confirm that two images, which should differ only in unused bytes, hold the same rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import zip_longest
from typing import Self

import apsw

from backup_tool.sqlite.changed_rows import OpenDatabase
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.rows import Table
from backup_tool.sqlite.vfs import open_image

_BOOKKEEPING = ("sqlite_schema", "sqlite_sequence")


class RowComparison:
    """Compares two healthy images a few pages at a time. Use it as a context manager.

    An image that SQLite cannot read is not the same.
    """

    def __init__(self, before: Image, after: Image) -> None:
        self._images, self._connections = (before, after), ExitStack()
        self._database: OpenDatabase | None = None
        self._tables: dict[int, list[Table]] = {}
        """Each table in both images, by its root page."""
        self._whole: list[list[Table]] = []
        """The tables whose rows cannot be picked by page. They are compared once, at the end."""
        self.is_same = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connections.close()

    def compare_rows_on(self, nodes: Iterable[int]) -> None:
        """Compare the rows on these b-tree pages, with their overflow."""
        self._expect(lambda: self._have_same_rows(nodes))

    def finish(self) -> None:
        self._expect(lambda: all(_are_equal(*map(Table.values, pair)) for pair in self._whole))

    def _expect(self, test: Callable[[], bool]) -> None:
        try:
            self.is_same = self.is_same and test()
        except (apsw.IOError, apsw.InterruptError):
            raise
        except (apsw.Error, UnicodeDecodeError):
            self.is_same = False

    def _have_same_rows(self, nodes: Iterable[int]) -> bool:
        database = self._database = self._database or self._open()
        ranges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for node in nodes:
            if not (root := database.root_of[node]):
                return False  # it was taken for a b-tree page, but no tree leads to it
            pair = self._tables.get(root)
            if pair and not pair[0].has_rowid:
                self._whole.append(self._tables.pop(root))
            elif pair and (rowids := database.rowid_range(node)):
                ranges[root].append(rowids)
        return all(
            _are_equal(*(table.values_between(rowids) for table in self._tables[root]))
            for root, rowids in ranges.items()
        )

    def _open(self) -> OpenDatabase:
        before = self._images[0]
        size = before.page_count * before.page_size
        both = [self._connections.enter_context(open_image(image.read_at, size)) for image in self._images]
        database = OpenDatabase(both[0], before.read_at, size)
        self._tables = {root: [Table(each, name) for each in both] for name, root in database.tables.items()}
        self._whole = [[Table(each, name) for each in both] for name in _BOOKKEEPING]
        return database


def _are_equal(first: Iterator[object], second: Iterator[object]) -> bool:
    return all(one == other for one, other in zip_longest(first, second))
