"""Tells a write what it must leave on the disk, and a journal what it must not record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import apsw

from backup_tool.engine.privacy.encodings import CannotUnpack, plain_blocks
from backup_tool.engine.privacy.originals import Originals
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.secret_rows import unmask_rows, unmasked_row
from backup_tool.engine.privacy.shared_rows import SharedRows
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.privacy.uses import Uses
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, Store
from backup_tool.model.view import View
from backup_tool.sqlite.rows import Row, Table
from backup_tool.sqlite.salvage import UNREADABLE


class Spared:
    """The withheld chats and secrets that one app has on disk.

    No snapshot or journal may hold them, so no write may remove them. `live` are the chats on disk, or None
    if the app's reader failed, and `stored` returns their last versions in the snapshots.
    `companions` are the chats that its companion apps have on disk.
    """

    def __init__(
        self,
        withheld: Withheld,
        app: App,
        view: View,
        live: Sequence[Chat] | None,
        stored: Callable[[], list[Chat]],
        companions: Sequence[Chat],
    ) -> None:
        self.secrets = withheld.secrets
        self.removal: Removal | None = None
        self.originals: dict[Store, Originals] = {}
        """The secrets that belong in each file that is to be written."""
        if not withheld.has_chats_in(app.name):
            return
        known = list(withheld.left_out.chats(app.name).values()) if live is None else live
        newest = stored()
        gone = withheld.ids_in(app.name, newest) - {chat.id for chat in known}
        ids, uses = withheld.ids_in(app.name, known) | gone, Uses.load(withheld, app.name)
        self.removal = Removal(
            app, view, known, ids, withheld.projects, uses, may_read=live is not None, companions=companions
        )
        self.removal.keep_too(newest)

    def note_originals(self, store: Store, source: Path) -> None:
        """Remember the secrets of a file on disk, to put them in place of the masks in what `store` gets."""
        if self.secrets:
            with suppress(OSError, CannotUnpack), source.open("rb") as stream:
                if originals := Originals(self.secrets, plain_blocks(stream)):
                    self.originals[store] = originals

    def drops(self, store: Store) -> bool:
        return self.removal is not None and self.removal.drops(store)

    def rows_to_store(self, store: Store, table: Table) -> Iterator[Row]:
        """Yield a table's rows as a snapshot would hold them."""
        rows = table.select()
        if self.removal and self.removal.is_shared(store):
            rows = self.removal.rows.rows_left_in(table)
        return map(self.secrets.row, rows) if self.secrets else rows

    def file_for_journal(self, store: Store, stream: BinaryIO) -> Iterator[bytes]:
        """Yield the blocks of a file less the withheld chats. A live tree masks its secrets already."""
        if rest := self.removal.without_chats(store, stream) if self.removal else stream:
            with rest:
                yield from blocks_of(rest)

    def row_for_journal(self, row: Row) -> Row:
        """Return a row less the withheld chats' entries, and with its secrets masked."""
        rest = row
        if self.removal and not self.removal.rows.is_of_a_staying_chat(row):
            rest = self.removal.rows.rest_of(row) or row
        return self.secrets.row(rest) if self.secrets else rest

    def row_from_journal(self, row: Row, current: Row | None) -> Row:
        """Return a row that is to be put back, with the withheld chats' entries as they are now."""
        rows = self.removal.rows if self.removal else None
        if rows and current and not rows.is_of_a_staying_chat(current) and rows.rest_of(current):
            return rows.row_with_entries_of(current, row) or row
        return row

    def row_to_write(self, row: Row, current: Row | None) -> Row:
        """Return a row with the secrets that the current one has in place of their masks."""
        return unmasked_row(row, current, self.secrets) if self.secrets and current else row

    def carry_over(
        self, store: Store, current: apsw.Connection | None, target: apsw.Connection, *, is_corrupt: bool
    ) -> None:
        """Give a database that is to replace `current` the withheld chats and secrets that it has."""
        if self.secrets and current:
            tolerated = UNREADABLE if is_corrupt else ()
            with suppress(*tolerated, CannotUnpack):
                unmask_rows(current, target, self.secrets)
        if self.removal and self.removal.is_shared(store):
            if current:
                self.removal.rows.carry_over(current, target, is_corrupt=is_corrupt)
            else:  # blobs stay, since no chat is on disk to tell which of them the restored ones use
                SharedRows(self.removal.owners).take_out(target)
