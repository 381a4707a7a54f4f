"""Works out which table each page of a corrupt database belongs to.

A page does not name its table, so damage can link a page of logins into a table of chats, or the reverse.
Going by the link alone would then store the logins, or overwrite the chats. So a page is given to another
table if the database itself shows that it belongs there. Where it does not, the link is believed.

A key alone shows little: a shared chat has its id, often at the same rowid, in tables of both kinds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import apsw

from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.layout import INDEX_KINDS, TABLE_LEAF, TEXT_ENCODINGS, Layout, Payload
from backup_tool.sqlite.names import holds_messages
from backup_tool.sqlite.record_format import RecordField, fields_of
from backup_tool.sqlite.rows import Table

_KINDS = {kind.encode(name): (kind, name) for kind in ("table", "index") for name in TEXT_ENCODINGS.values()}
_CREATE = (b"CREATE ", b"C\0R\0E\0A\0T\0E\0 ")
_KEY_COLUMNS = "SELECT cid FROM pragma_index_list(?) AS list, pragma_index_info(list.name) WHERE seqno = 0"

_Records = dict[int, list[RecordField]]
"""The rows of one page, by rowid."""


@dataclass(frozen=True)
class BTree:
    """A table or an index, as the schema describes it."""

    root: int
    table: str = ""
    columns: Sequence[str] = field(default=(), compare=False)
    """Empty for an index."""
    credentials: Credentials | None = field(default=None, compare=False)
    has_rowid: bool = False
    width: int = 0
    """How many values a row can have, or 0 if that is not known."""
    key_indexes: tuple[int, ...] = ()
    """The roots of the indexes for the table's unique columns. Each has an entry for every row."""
    key_columns: tuple[int, ...] = ()
    """The position in a row of each such index's first column."""

    def keys_in(self, row: list[RecordField]) -> list[RecordField]:
        return [row[at] for at in self.key_columns if at < len(row)]

    @property
    def holds_logins(self) -> bool:
        return self.credentials is not None and self.credentials.fill_the_table

    @property
    def is_private(self) -> bool:
        """Whether it holds logins or settings, rather than chats."""
        return self.credentials is not None and not self.credentials.are_among_chats


class PageOwners:
    """Finds the pages that damage has linked into or out of a table that can hold credentials."""

    def __init__(self, layout: Layout, trees: Sequence[BTree]) -> None:
        self._layout = layout
        self._tables = [tree for tree in trees if tree.width and tree.has_rowid]
        self._private = [tree for tree in self._tables if tree.is_private]
        self.login_pages = {
            number: tree for tree in trees if tree.holds_logins for number, _ in layout.tree(tree.root)
        }
        """The pages that the trees of logins lead to."""
        self._keys: dict[BTree, defaultdict[int, set[bytes]]] = {}
        """For each private table and each rowid, the keys that the table's indexes list."""
        for table in self._private:
            self._keys[table] = defaultdict(set)
            for rowid, key in self._index_entries(table):
                self._keys[table][rowid].add(key or b"")

    def owner(self, linked: BTree, number: int, page: bytes) -> BTree:
        """Return the tree that a page belongs to, given the one that it is linked into."""
        if not linked.has_rowid or not self._layout.looks_like_node(number, page):
            return linked
        if page[0] in INDEX_KINDS:  # which no table with rowids has
            return self.login_pages.get(number, linked)
        if page[0] != TABLE_LEAF or not linked.width or not self._private:
            return linked
        cells = self._layout.cells(number, page)
        if not cells or not self._is_suspect(linked, number, page, cells):
            return linked
        records = {cell.rowid: fields_of(cell.local_part(page)) for cell in cells}
        width = max(map(len, records.values()))
        for table in self._private:
            fits = table != linked and 0 < width <= table.width
            if fits and self._has_moved(table, linked, number, records):
                return table
        if not linked.holds_logins or self._has_key_of(linked, records):
            return linked
        is_misfit = width > linked.width if linked.key_indexes else width != linked.width
        if is_misfit or self._has_whole_index(linked):
            return self._public_owner(records, width) or linked
        return linked

    def _is_suspect(self, linked: BTree, number: int, page: bytes, cells: list[Payload]) -> bool:
        """Rule out most pages without parsing all their rows."""
        return (
            number in self.login_pages
            or any(cell.rowid in keys for keys in self._keys.values() for cell in cells)
            or len(fields_of(cells[0].local_part(page))) > linked.width
        )

    def _has_moved(self, table: BTree, linked: BTree, number: int, records: _Records) -> bool:
        """Say whether a page belongs to this private table, and cannot belong to the linked one."""
        width = max(map(len, records.values()))
        is_out_of_place = not self._leads_to(linked, number, records)
        if self._has_key_of(table, records):
            fits_better = width > linked.width or (is_out_of_place and width == table.width)
            has_moved = fits_better or self._has_whole_index(linked)
        elif _has_prose(records):  # the signs below could also come from a stale page, so a chat wins
            has_moved = False
        elif self.login_pages.get(number) == table and self._leads_to(table, number, records):
            has_moved = is_out_of_place or width > linked.width
        else:
            fitting = [each for each in self._tables if each.width >= width]
            has_moved = is_out_of_place and width == table.width and fitting == [table]
        return has_moved and not self._is_indexed_by(linked, records)

    def _public_owner(self, records: _Records, width: int) -> BTree | None:
        """Return the table without credentials that these rows belong to, if the database shows one."""
        fitting = [table for table in self._tables if table.width >= width]
        for table in fitting:
            if not table.is_private and self._is_indexed_by(table, records, must_have_key=True):
                return table
        if fitting and not any(table.is_private for table in fitting):
            return min(fitting, key=lambda table: table.width)
        return None

    def _has_key_of(self, table: BTree, records: _Records) -> bool:
        """Say whether a private table's index lists one of these rows, by both its rowid and its key."""
        keys = self._keys[table]
        return any(
            value.value and value.value in keys[rowid]
            for rowid, values in records.items()
            if rowid in keys
            for value in table.keys_in(values)
        )

    def _has_whole_index(self, table: BTree) -> bool:
        """Say whether an index of the table is undamaged. Only then is a row that it lacks a foreign one."""
        return any(self._layout.is_whole(root, is_index=True) for root in table.key_indexes)

    def _is_indexed_by(self, table: BTree, records: _Records, *, must_have_key: bool = False) -> bool:
        """Say whether a table's index may list one of these rows. It reads the whole index, but rarely."""
        for rowid, key in self._index_entries(table):
            if rowid not in records:
                continue
            if key is None and not must_have_key:
                return True
            # Only the start of a long value is at hand.
            values = table.keys_in(records[rowid])
            if key and any(
                v.value and v.end - v.start == len(key) and key.startswith(v.value) for v in values
            ):
                return True
        return False

    def _leads_to(self, table: BTree, number: int, records: _Records) -> bool:
        """Say whether SQLite, looking for these rowids in the table, would arrive at this page."""
        ends = min(records), max(records)
        return all(self._layout.leaf_for(table.root, rowid) == number for rowid in ends)

    def _index_entries(self, table: BTree) -> Iterator[tuple[int, bytes | None]]:
        """Yield the rowid and the first column of each entry. That is None unless it is a text or a blob."""
        layout = self._layout
        for root in table.key_indexes:
            for number, page in layout.tree(root):
                if page[0] in INDEX_KINDS:
                    for record in layout.records(number, page):
                        fields = fields_of(record)
                        if len(fields) > 1 and isinstance(rowid := fields[-1].number(record), int):
                            yield rowid, fields[0].value


def _has_prose(records: _Records) -> bool:
    values = [value.value for values in records.values() for value in values if value.value]
    return any(b" " in value or holds_messages(value) for value in values)


class _SchemaEntry(NamedTuple):
    kind: str
    table: str
    root: int
    sql: str
    encoding: str


def find_trees(layout: Layout, logins: Sequence[Rows]) -> list[BTree]:
    """Read the schema from its pages. Credentials come last, so that a stray link costs no chat."""
    entries = list(_schema_entries(layout))
    trees = []
    with closing(apsw.Connection(":memory:")) as model:
        model.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
        model.collation_needed(lambda connection, name: connection.create_collation(name, lambda _a, _b: 0))
        if entries:
            model.pragma("encoding", entries[0].encoding.replace("16-", "16"))
        for entry in entries:
            if entry.kind == "table" and entry.sql.upper().startswith("CREATE TABLE"):
                with suppress(apsw.Error, UnicodeError, ValueError):
                    model.execute(entry.sql)
        by_table = {each.table: each for each in Credentials.in_database(model, logins)}
        for entry in entries:
            name, credentials = entry.table, by_table.get(entry.table)
            if entry.kind == "index":
                of_logins = credentials is not None and credentials.fill_the_table
                trees.append(BTree(entry.root, name, credentials=credentials if of_logins else None))
                continue
            table = Table(model, name)
            # A generated column may or may not be stored.
            has_generated = model.execute("SELECT 1 FROM pragma_table_xinfo(?) WHERE hidden", [name]).get
            width = 0 if has_generated else len(table.columns)
            indexes = tuple(e.root for e in entries if e.kind == "index" and e.table == name and not e.sql)
            keys = tuple(at for (at,) in model.execute(_KEY_COLUMNS, [name]))
            tree = BTree(entry.root, name, table.columns, credentials, table.has_rowid, width, indexes, keys)
            trees.append(tree)
    return sorted(trees, key=lambda tree: tree.is_private)


def _schema_entries(layout: Layout) -> Iterator[_SchemaEntry]:
    pages = layout.tree(1)
    if not layout.looks_like_node(1, layout.image.page(1)):  # a long schema has pages of its own
        pages = (
            (number, page)
            for number, page in layout.image.numbered_pages()
            if page and page[0] == TABLE_LEAF and any(word in page for word in _CREATE)
        )
    for number, page in pages:
        for record in layout.records(number, page):
            fields = fields_of(record)
            if len(fields) == 5 and fields[0].value in _KINDS:
                kind, encoding = _KINDS[fields[0].value]  # the header, which also names it, may be ruined
                table, sql = ((fields[at].value or b"").decode(encoding, "replace") for at in (2, 4))
                root = int.from_bytes(record[fields[3].start : fields[4].start])
                yield _SchemaEntry(kind, table, root, sql, encoding)
