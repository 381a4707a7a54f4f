"""Getting every intact row out of a corrupt database, since SQLite's `.recover` is not in apsw.

Each table is walked from its root page. Pages that this does not reach, because one above them is
ruined, are then given to the damaged table that their rows fit best.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import apsw

from backup_tool.sqlite.errors import CORRUPTION
from backup_tool.sqlite.pages import TABLE_LEAF, Pages
from backup_tool.sqlite.rows import Cell, Row, Schema, Table, Text, from_schema, quote, table_names
from backup_tool.sqlite.vfs import open_image
from backup_tool.system.stamps import sidecar

UNREADABLE = (*CORRUPTION, apsw.IOError, apsw.TooBigError)
RowTest = Callable[[str, Row], bool]
"""Takes a table's name and a row."""

_HEADER_SIZE = 100
_AUTO_VACUUM, _USER_VERSION, _INCREMENTAL = 52, 60, 64  # offsets in the header


@dataclass(frozen=True)
class Hints:
    """What an app knows of its database that the wreck may not tell."""

    is_sound: RowTest = lambda _table, _row: True
    """Whether a row looks undamaged."""
    belongs: RowTest = lambda _table, _row: True
    """Whether a row could be of this table. It tells apart tables with the same columns."""
    schema: Schema | None = None
    """For when the database's own is ruined."""


class _Definition(NamedTuple):
    kind: str
    name: str
    root: int
    sql: str


@dataclass(frozen=True)
class _Layout:
    """How a table's rows are stored."""

    name: str
    columns: list[str]
    types: list[str]
    rowid_column: str | None

    @classmethod
    def of(cls, connection: apsw.Connection, name: str) -> "_Layout":
        described = list(connection.execute("SELECT name, upper(type), pk FROM pragma_table_info(?)", [name]))
        keys = sorted((column for column in described if column[2]), key=lambda column: column[2])
        has_rowid = not connection.execute("SELECT wr FROM pragma_table_list(?)", [name]).get
        if not has_rowid:
            described = [*keys, *(column for column in described if not column[2])]
        alias = keys[0][0] if has_rowid and [key[1] for key in keys] == ["INTEGER"] else None
        return cls(name, [column[0] for column in described], [column[1] for column in described], alias)

    def row(self, rowid: int | None, values: Sequence[Cell]) -> Row:
        row = dict(zip(self.columns, values, strict=False))
        return row | {self.rowid_column: rowid} if self.rowid_column else row

    def likeness(self, values: Sequence[Cell], hints: Hints) -> int:
        """0 if the row cannot be of this table. One from before a column was added is shorter."""
        for kind, cell in zip(self.types, values, strict=False):
            is_number = isinstance(cell, int | float)
            if ("INT" in kind and isinstance(cell, bytes)) or (kind == "TEXT" and is_number):
                return 0
        if len(values) > len(self.columns) or not hints.belongs(self.name, self.row(0, values)):
            return 0
        return 2 if len(values) == len(self.columns) else 1


class Wreck:
    def __init__(self, pages: Pages, hints: Hints) -> None:
        self._pages, self._hints = pages, hints
        self._reached: set[int] = set()

    @classmethod
    @contextmanager
    def open(cls, path: Path, hints: Hints) -> Iterator["Wreck"]:
        """Raises `OSError`."""
        with _open_pages(path) as pages:
            yield cls(pages, hints)

    @property
    def has_schema(self) -> bool:
        """Whether a database can be made with no healthy image to start from."""
        return bool(self._definitions or self._hints.schema)

    def copy_into(self, target: apsw.Connection) -> None:
        """Into an empty database or an earlier image. What is found here is newer, so it wins."""
        schema, is_new = self._schema(), not table_names(target)
        if is_new:
            target.pragma("auto_vacuum", schema.auto_vacuum)
            target.pragma("user_version", schema.user_version)
        tables = [sql for sql in schema.statements if "TABLE" in sql.upper().split()[:3]]
        with target, closing(apsw.Connection(":memory:")) as model:
            _create(model, tables)
            if self._definitions:
                _adopt_layouts(target, model)
            _create(target, tables if self._definitions or is_new else ())
            source = model if self._definitions else target
            plain = source.execute("SELECT name FROM pragma_table_list WHERE type = 'table'").fetchall()
            layouts = [_Layout.of(source, name) for name in table_names(source) if (name,) in plain]
            targets = {layout.name: Table(target, layout.name) for layout in layouts}
            for layout, row in self._rows(layouts):
                if self._hints.is_sound(layout.name, row):
                    _keep(targets[layout.name], row, is_new)
            if self._definitions or is_new:
                _create(target, [sql for sql in schema.statements if sql not in tables])

    def _schema(self) -> Schema:
        if not self._definitions:
            return self._hints.schema or Schema((), 0, 0)
        field = self._pages.header_field
        statements = tuple(definition.sql for definition in self._definitions)
        return Schema(statements, field(_USER_VERSION), bool(field(_AUTO_VACUUM)) + bool(field(_INCREMENTAL)))

    @cached_property
    def _definitions(self) -> list[_Definition]:
        """Empty unless all of them seem to be left."""
        pages = self._pages
        numbers, is_whole = self._walk(1)
        if not numbers:  # a long schema has pages of its own below the first
            numbers = list(pages.later_pages())
        elif not is_whole:
            return []
        found = {}
        for number in numbers:
            node = pages.node(number)
            is_likely = node and node.kind == TABLE_LEAF and b"CREATE " in node.data
            for _, values in pages.records(node) if node and (is_likely or is_whole) else ():
                match values:
                    case [Text() as kind, Text() as name, Text(), int(root), Text() as sql]:
                        if sql.startswith(b"CREATE ") and not name.startswith(b"sqlite_"):
                            found[name] = _Definition(str(kind), str(name), root, str(sql))
                            self._reached.add(number)
        return list(found.values())

    def _rows(self, layouts: Sequence[_Layout]) -> Iterator[tuple[_Layout, Row]]:
        """The least trustworthy first, since a stray page may hold an older version of a row."""
        roots = {definition.name: definition.root for definition in self._definitions}
        walks = [(layout, *self._walk(roots.get(layout.name, 0))) for layout in layouts]
        damaged = [layout for layout, _, is_whole in walks if not is_whole]
        for number in self._strays() if damaged else ():
            records = list(self._records(number))
            scores = [sum(each.likeness(values, self._hints) for _, values in records) for each in damaged]
            if max(scores):
                layout = damaged[scores.index(max(scores))]
                yield from ((layout, layout.row(*record)) for record in records)
        for layout, numbers, _ in walks:
            for number in numbers:
                yield from ((layout, layout.row(*record)) for record in self._records(number))

    def _records(self, number: int) -> Iterator[tuple[int | None, list[Cell]]]:
        node = self._pages.node(number)
        return self._pages.records(node) if node else iter(())

    def _walk(self, root: int) -> tuple[list[int], bool]:
        """The pages of a b-tree that can be reached, and whether those are all."""
        found, is_whole, waiting = [], True, [root]
        top = self._pages.node(root)
        while waiting:
            number = waiting.pop()
            node = None if number in self._reached else self._pages.node(number)
            if node is None or top is None or node.is_of_table != top.is_of_table:
                is_whole = False
                continue
            self._reached.add(number)
            found.append(number)
            waiting += reversed(node.children)
        return found, is_whole

    def _strays(self) -> list[int]:
        """The leaves that no table reaches. Last come those that some page still points to."""
        skipped, leaves, children = self._reached | self._pages.free_pages(), [], set[int]()
        for number in self._pages.later_pages():
            if number not in skipped and (node := self._pages.node(number)) and node.is_of_table:
                children.update(node.children)
                leaves += [number] if node.kind == TABLE_LEAF else []
        return sorted(leaves, key=children.__contains__)


def _create(connection: apsw.Connection, statements: Sequence[str]) -> None:
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # SQL from a file must not reach other files
    for statement in statements:
        with suppress(apsw.SQLError, apsw.ConstraintError, UnicodeError):  # it is there, or cannot be
            connection.execute(statement)


def _adopt_layouts(image: apsw.Connection, model: apsw.Connection) -> None:
    """Give an image's tables the form that the app has given them since. It will not migrate them again."""
    query = """SELECT sql FROM sqlite_schema JOIN pragma_table_list USING (name)
               WHERE name = ? AND pragma_table_list.type = 'table'"""
    image.pragma("legacy_alter_table", "ON")  # or other tables' references would follow the renaming
    for name in table_names(model):
        then, now = from_schema(image, query, name), from_schema(model, query, name)
        if then and now and then != now:
            shared = set(Table(image, name).columns).intersection(Table(model, name).columns)
            table, columns = quote(name), ", ".join(map(quote, sorted(shared)))
            image.execute(f"ALTER TABLE {table} RENAME TO chatbak_earlier")
            image.execute(now[0])
            if shared:
                image.execute(
                    f"INSERT OR IGNORE INTO {table} ({columns}) SELECT {columns} FROM chatbak_earlier"
                )
            image.execute("DROP TABLE chatbak_earlier")


def _keep(table: Table, found: Row, is_new: bool) -> None:
    row = table.fit(found)
    match = table.key_of(row)
    with suppress(apsw.ConstraintError, apsw.MismatchError, apsw.SQLError):
        if match and None not in match.values():
            if table.get(match) != row:
                table.put(match, row)
        elif is_new:  # with nothing to know it by, an image may have it already
            table.insert(row, "IGNORE")


def plain_header(page_size: int) -> bytes:
    """The first bytes of any database with pages of this size, to stand in for ruined ones."""
    with closing(apsw.Connection(":memory:")) as blank:
        blank.pragma("page_size", page_size)
        blank.execute("CREATE TABLE any (thing)")
        return blank.serialize("main")[:_HEADER_SIZE]


@contextmanager
def open_with_first_page(path: Path, first_page: bytes) -> Iterator[apsw.Connection]:
    """Open a database whose header or schema is ruined, borrowing the one or both from a healthy copy."""
    page = first_page[:28] + bytes(4) + first_page[32:]  # with no page count, SQLite goes by the file's size
    with _open_pages(path) as pages:

        def read_at(offset: int, length: int) -> bytes:
            index, start = divmod(offset, pages.size)
            content = pages.read(index + 1) if index else page + pages.read(1)[len(page) :]
            return content[start : start + length]

        with open_image(read_at, pages.count * pages.size) as connection:
            yield connection


@contextmanager
def _open_pages(path: Path) -> Iterator[Pages]:
    with ExitStack() as stack:
        log = sidecar(path, "-wal")
        wal = stack.enter_context(log.open("rb")) if log.exists() else None
        yield Pages(stack.enter_context(path.open("rb")), wal)
