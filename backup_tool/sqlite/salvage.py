"""Gets every intact row out of a corrupt database, since SQLite's `.recover` is not in apsw.

Each table is walked from its root page. Pages that this does not reach, because one above them is
ruined, are then given to the damaged table that their rows fit best.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import apsw

from backup_tool.sqlite.errors import CORRUPTION
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.files import DatabaseFiles
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.layout import HEADER, INDEX_KINDS, TABLE_LEAF, Layout, kind_of, parses_as_node
from backup_tool.sqlite.ownership import PageOwners, find_trees
from backup_tool.sqlite.record_format import RecordField, fields_of
from backup_tool.sqlite.rows import (
    Cell,
    Row,
    RowTest,
    Schema,
    Table,
    Text,
    from_schema,
    quote,
    table_names,
    tables_of_kind,
)
from backup_tool.sqlite.vfs import open_image

UNREADABLE = (*CORRUPTION, apsw.IOError, apsw.TooBigError)

_AUTO_VACUUM, _USER_VERSION, _INCREMENTAL = 52, 60, 64  # offsets in the header


@dataclass(frozen=True)
class Hints:
    """What an app knows of its database that a corrupt copy may not show."""

    is_sound: RowTest = lambda _table, _row: True
    """Whether a row looks undamaged."""
    belongs: RowTest = lambda _table, _row: True
    """Whether a row could be of this table. It tells apart tables with the same columns."""
    schema: Schema | None = None
    """For when the database's own is ruined."""
    logins: Sequence[Rows] = ()
    """The tables and rows that hold its logins, beyond those whose names say so."""


class _Definition(NamedTuple):
    name: str
    root: int
    sql: str


@dataclass(frozen=True)
class _RowFormat:
    """How a table's rows are stored."""

    name: str
    columns: list[str]
    types: list[str]
    rowid_column: str | None

    @classmethod
    def of(cls, connection: apsw.Connection, name: str) -> Self:
        described = list(connection.execute("SELECT name, upper(type), pk FROM pragma_table_info(?)", [name]))
        keys = sorted((column for column in described if column[2]), key=lambda column: column[2])
        has_rowid = Table(connection, name).has_rowid
        if not has_rowid:
            described = [*keys, *(column for column in described if not column[2])]
        alias = keys[0][0] if has_rowid and [key[1] for key in keys] == ["INTEGER"] else None
        return cls(name, [column[0] for column in described], [column[1] for column in described], alias)

    def row(self, rowid: int | None, values: Sequence[Cell]) -> Row:
        row = dict(zip(self.columns, values, strict=False))
        return row | {self.rowid_column: rowid} if self.rowid_column else row

    def likeness(self, values: Sequence[Cell], hints: Hints) -> int:
        """Score from 0 to 2 how well a row fits this table. A row older than some column is shorter."""
        for kind, cell in zip(self.types, values, strict=False):
            is_number = isinstance(cell, int | float)
            if ("INT" in kind and isinstance(cell, bytes)) or (kind == "TEXT" and is_number):
                return 0
        if len(values) > len(self.columns) or not hints.belongs(self.name, self.row(0, values)):
            return 0
        return 2 if len(values) == len(self.columns) else 1


class CorruptDatabase:
    """A corrupt database, from whose pages the intact rows can be copied."""

    def __init__(self, files: DatabaseFiles, hints: Hints) -> None:
        self._files, self._hints = files, hints
        self._layout = Layout(files.image(max(files.page_numbers(), default=0)))
        self._reached: set[int] = set()

    @classmethod
    @contextmanager
    def open(cls, path: Path, hints: Hints) -> Iterator[Self]:
        """Open a database's files, or raise `OSError`."""
        with DatabaseFiles.open(path) as files:
            yield cls(files, hints)

    @property
    def has_schema(self) -> bool:
        """Whether a database can be made with no healthy image to start from."""
        return bool(self._definitions or self._hints.schema)

    def copy_into(self, target: apsw.Connection) -> None:
        """Copy the rows into an empty database or an earlier image. These rows are newer, so they win."""
        schema, is_new = self._schema(), not table_names(target)
        if is_new:
            target.pragma("auto_vacuum", schema.auto_vacuum)
            target.pragma("user_version", schema.user_version)
        tables = [sql for sql in schema.statements if "TABLE" in sql.upper().split()[:3]]
        with target, closing(apsw.Connection(":memory:")) as model:
            _create(model, tables)
            if self._definitions:
                _adopt_columns(target, model)
            if self._definitions or is_new:
                _create(target, tables)
            source = model if self._definitions else target
            plain = tables_of_kind(source, "table")
            formats = [_RowFormat.of(source, name) for name in table_names(source) if name in plain]
            targets = {each.name: Table(target, each.name) for each in formats}
            for row_format, row in self._rows(formats):
                if self._hints.is_sound(row_format.name, row):
                    _keep(targets[row_format.name], row, is_new)
            if self._definitions or is_new:
                _create(target, [sql for sql in schema.statements if sql not in tables])

    def _schema(self) -> Schema:
        if not self._definitions:
            return self._hints.schema or Schema((), 0, 0)
        field = self._layout.header_field
        auto_vacuum = 0
        if field(_AUTO_VACUUM):
            auto_vacuum = 2 if field(_INCREMENTAL) else 1
        return Schema(tuple(each.sql for each in self._definitions), field(_USER_VERSION), auto_vacuum)

    @cached_property
    def _definitions(self) -> list[_Definition]:
        """The entries of the schema, or none if some seem to be lost."""
        numbers, is_whole = self._walk(1)
        if not numbers:  # a long schema has pages of its own below the first
            numbers = [
                number
                for number in self._files.page_numbers()
                if (page := self._node(number)) and page[0] == TABLE_LEAF and b"CREATE " in page
            ]
        elif not is_whole:
            return []
        found = {}
        for number in numbers:
            for _, values in self._records(number):
                match values:
                    case [Text(), Text() as name, Text(), int(root), Text() as sql]:
                        if sql.startswith(b"CREATE ") and not name.startswith(b"sqlite_"):
                            found[name] = _Definition(str(name), root, str(sql))
                            self._reached.add(number)
        return list(found.values())

    def _rows(self, formats: Sequence[_RowFormat]) -> Iterator[tuple[_RowFormat, Row]]:
        for row_format, number in self._pages(formats):
            if row_format:
                yield from ((row_format, row_format.row(*record)) for record in self._records(number))

    def _pages(self, formats: Sequence[_RowFormat]) -> Iterator[tuple[_RowFormat | None, int]]:
        """Yield each page with its table. Orphans come first, as they may hold older versions of rows."""
        layout = Layout(self._files.image(self._files.page_count))
        trees = find_trees(layout, self._hints.logins)
        owners, by_name = PageOwners(layout, trees), {each.name: each for each in formats}
        tables = {tree.table: tree for tree in trees if tree.columns}

        def true_format(linked: _RowFormat, number: int) -> _RowFormat | None:
            if linked.name not in tables:
                return linked
            owner = owners.owner(tables[linked.name], number, self._files.page(number))
            return by_name.get(owner.table) if owner.columns else None  # an index has no rows

        roots = {definition.name: definition.root for definition in self._definitions}
        reached, damaged = [], []
        for row_format in formats:
            numbers, is_whole = self._walk(roots.get(row_format.name, 0))
            placed = [(true_format(row_format, number), number) for number in numbers]
            reached += placed
            if not is_whole or any(found is not row_format for found, _ in placed):
                damaged.append(row_format)
        if damaged:
            for number in self._orphans():
                rows = [values for _, values in self._records(number)]
                scores = [sum(each.likeness(values, self._hints) for values in rows) for each in damaged]
                if max(scores):
                    yield true_format(damaged[scores.index(max(scores))], number), number
        yield from reached

    def _node(self, number: int) -> bytes:
        """Return a b-tree page, or nothing if this page does not parse as one."""
        page = self._files.page(number)
        return page if parses_as_node(number, page, self._files.page_size) else b""

    def _records(self, number: int) -> Iterator[tuple[int, list[Cell]]]:
        """Yield the rowid and the values of each row on a page that is whole."""
        if not (page := self._node(number)):
            return
        for cell in self._layout.cells(number, page):
            record = self._layout.record(page, cell)
            fields = fields_of(record)
            if not fields or not fields[-1].end == len(record) == cell.local_size + cell.overflow_size:
                continue
            try:
                values = [_value(field, record, self._layout.encoding) for field in fields]
            except ValueError:
                continue
            yield cell.rowid, values

    def _walk(self, root: int) -> tuple[list[int], bool]:
        """Return the pages of a b-tree that can be reached, and whether those are all."""
        if not (top := self._node(root)):
            return [], False
        found, is_whole, waiting = [], True, [root]
        is_index = kind_of(root, top) in INDEX_KINDS
        while waiting:
            number = waiting.pop()
            page = b"" if number in self._reached else self._node(number)
            if not page or (kind_of(number, page) in INDEX_KINDS) != is_index:
                is_whole = False
                continue
            self._reached.add(number)
            found.append(number)
            waiting += reversed(self._layout.children(number, page))
        return found, is_whole

    def _orphans(self) -> list[int]:
        """Return the leaves that no table reaches. Those that some page still points to come last."""
        skipped, leaves, children = {1, *self._reached}, [], set[int]()
        for trunk, free in self._layout.freelist():  # these hold rows that were deleted or have moved
            skipped.update((trunk, *free))
        for number in self._files.page_numbers():
            if number not in skipped and (page := self._node(number)) and page[0] not in INDEX_KINDS:
                children.update(self._layout.children(number, page))
                if page[0] == TABLE_LEAF:
                    leaves.append(number)
        return sorted(leaves, key=children.__contains__)


def _value(field: RecordField, record: bytes, encoding: str) -> Cell:
    """Return a field's value, with text in UTF-8. Raise `ValueError` if the text is damaged."""
    value = field.value
    if value is None:
        return field.number(record)
    if isinstance(value, Text):
        if encoding != "utf-8":
            value = Text.of(value.decode(encoding))
        if value.endswith(b"\0"):
            raise ValueError("the text ends in a page of zeros")
    return value


def _create(connection: apsw.Connection, statements: Sequence[str]) -> None:
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # SQL from a file must not reach other files
    for statement in statements:
        with suppress(apsw.SQLError, apsw.ConstraintError, UnicodeError):  # it is there, or cannot be
            connection.execute(statement)


def _adopt_columns(image: apsw.Connection, model: apsw.Connection) -> None:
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
    """Return the header of a new database with this page size, to stand in for a ruined one."""
    with closing(apsw.Connection(":memory:")) as blank:
        blank.pragma("page_size", page_size)
        blank.execute("CREATE TABLE any (thing)")
        return blank.serialize("main")[:HEADER]


@contextmanager
def open_with_first_page(path: Path, first_page: bytes) -> Iterator[apsw.Connection]:
    """Open a database whose header or schema is ruined, borrowing the one or both from a healthy copy."""
    page = first_page[:28] + bytes(4) + first_page[32:]  # with no page count, SQLite goes by the file's size
    with DatabaseFiles.open(path) as files:

        def page_at(number: int) -> bytes:
            return page + files.page(1)[len(page) :] if number == 1 else files.page(number)

        image = Image.of_pages(page_at, files.page_size, files.page_count)
        with open_image(image.read_at, files.page_count * files.page_size) as connection:
            yield connection
