"""Whatever happens while a database is copied, and whatever our page reader believes, every row is stored."""

from contextlib import closing

import apsw
import pytest

from backup_tool.engine import image_capture
from backup_tool.sqlite.layout import Layout
from tests.support.cursor import TOKEN
from tests.support.world import dump


def stored_rows(world, cursor):
    world.run("restore", "latest", "--to", world.folder / "out")
    return dump(world.folder / "out" / cursor.database.relative_to(world.home))["cursorDiskKV"]


def test_a_program_that_only_looks_into_a_database_meanwhile_costs_no_page(world, cursor, monkeypatch):
    cursor.chat("c")
    cursor.sql("PRAGMA journal_mode = WAL")
    cursor.sql("INSERT INTO cursorDiskKV VALUES ('agentKv:blob:1', ?)", b"long " * 1_000_000)
    real, visits = image_capture.filtered_runs, ["SELECT count(*) FROM ItemTable"]

    def filtered_runs(*args, **options):
        with closing(apsw.Connection(str(cursor.database))) as visitor:
            if visits:  # its WAL is gone again when it leaves, and the file is as it was
                visitor.execute(visits.pop()).fetchall()
            yield from real(*args, **options)

    monkeypatch.setattr(image_capture, "filtered_runs", filtered_runs)
    world.snapshot()
    assert stored_rows(world, cursor) == dump(cursor.database)["cursorDiskKV"]


def ends_chains_early(monkeypatch):
    real = Layout.chain
    monkeypatch.setattr(
        Layout, "chain", lambda self, cell: ((n, page, end - 3) for n, page, end in real(self, cell))
    )


def widens_gaps(monkeypatch):
    real = Layout.unused
    monkeypatch.setattr(Layout, "unused", lambda *args: [(start, end + 40) for start, end in real(*args)])


def widens_gaps_and_agrees_with_itself(monkeypatch):
    widens_gaps(monkeypatch)
    monkeypatch.setattr(Layout, "adds_up", lambda *_: True)


@pytest.mark.parametrize(
    ("bug", "is_noticed"),
    [(ends_chains_early, True), (widens_gaps, False), (widens_gaps_and_agrees_with_itself, True)],
)
def test_a_bug_in_the_page_reader_costs_no_row(world, cursor, monkeypatch, bug, is_noticed):
    cursor.chat("c")
    world.snapshot()
    cursor.sql("INSERT INTO cursorDiskKV VALUES ('agentKv:blob:1', ?)", b"long " * 1630)  # ends mid-page
    with monkeypatch.context() as patch:
        bug(patch)
        warnings = world.snapshot()["warnings"]
    assert stored_rows(world, cursor) == dump(cursor.database)["cursorDiskKV"]
    assert any("unused" in warning for warning in warnings) == is_noticed
    assert TOKEN.encode() not in (world.folder / "out" / cursor.database.relative_to(world.home)).read_bytes()
