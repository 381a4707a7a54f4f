"""Makes the image of a database that is stored: all of it, less its credentials and its unused bytes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import apsw

from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image, Run
from backup_tool.sqlite.layout import Layout
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.rows import Table, quote
from backup_tool.sqlite.scrub import Scrubber, StoredPages
from backup_tool.sqlite.traces import Traces


class CannotFilter(Exception):
    """SQLite cannot edit the database or vouch for it, so it has to be masked page by page instead."""


class ScrubbingUnproven(Exception):
    """SQLite does not confirm that the scrubbed pages hold the same rows, so they must not be used."""


def filtered_runs(
    source: Image,
    logins: Sequence[Rows],
    stored: StoredPages | None,
    require_healthy: Callable[[], None],
    *,
    keep_free_pages: bool,
    shares_with_unfiltered: bool,
    edit: Callable[[apsw.Connection], object] | None = None,
    on_changes: Callable[[Image, bytes], object] = lambda _image, _changes: None,
) -> Iterator[Run | range]:
    """Yield each page of the filtered image once, or its index if it is as in the base.

    `edit` removes more. `on_changes` is given the edited image and what `Scrubber.find_changes` returns,
    before any page is yielded. `Scrubber` explains the rest.
    """
    with Overlay(source) as overlay:
        try:
            with overlay.editing() as connection:
                if edit:
                    edit(connection)
                traces = Traces(logins, remove_credentials(connection, logins))
                if connection.pragma("encoding") != "UTF-8":  # old rows are too hard to recognise in it
                    keep_free_pages = shares_with_unfiltered = False
                if keep_free_pages:
                    _note_deleted_rows(Layout(source), connection, logins, traces)
        except apsw.IOError:
            raise
        except apsw.Error as error:
            raise CannotFilter from error
        scrubber = Scrubber(
            overlay.image,
            stored,
            free_pages_keep=traces if keep_free_pages else None,
            stored_pages_may_hold=traces if shares_with_unfiltered else None,
        )
        if stored and stored.has_base and not shares_with_unfiltered:
            on_changes(overlay.image, scrubber.find_changes(stored))
            yield from scrubber.changed_runs(require_healthy)
        else:
            yield from scrubber.runs(require_healthy)
        if not scrubber.kept_every_row():
            raise ScrubbingUnproven


def remove_credentials(connection: apsw.Connection, logins: Sequence[Rows]) -> list[bytes]:
    """Delete or blank every credential in a writable database, and return their values."""
    values: list[bytes] = []
    for credentials in Credentials.in_database(connection, logins):
        table, edits = Table(connection, credentials.table), []
        for row in table.numbered(*credentials.condition):
            values += credentials.values_in(row)
            if not credentials.fill_the_table and (kept := credentials.removed_from(row)) != row:
                edits.append((table.identity_of(row), kept))
        for identity, kept in edits:
            if kept is None:
                table.delete(identity)
            else:
                table.put(identity, kept)
        if credentials.fill_the_table and not table.is_empty():
            connection.execute(f"DELETE FROM {quote(table.name)}")
            with suppress(apsw.SQLError):  # ANALYZE can keep samples of an index
                connection.execute("DELETE FROM sqlite_stat4 WHERE tbl = ?", [table.name])
    return values


def _note_deleted_rows(
    source: Layout, connection: apsw.Connection, logins: Sequence[Rows], traces: Traces
) -> None:
    """Note where deleted rows overflowed into free pages. Their starts linger in their table's pages."""
    query = "SELECT rootpage FROM sqlite_schema WHERE tbl_name = ? AND rootpage"
    for credentials in Credentials.in_database(connection, logins):
        if credentials.are_among_chats:
            continue  # that would take another pass over nearly all of the database
        column_count = len(Table(connection, credentials.table).columns)
        for (root,) in connection.execute(query, [credentials.table]):
            for _, page in source.tree(root):
                traces.note_overflow_of_rows_in(page)
                if credentials.fill_the_table:
                    traces.note_login_table_page(page, column_count)
