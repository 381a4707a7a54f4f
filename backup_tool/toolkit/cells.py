"""Picking values out of database rows in which any column can be absent or of another type."""

from backup_tool.sqlite.rows import Row
from backup_tool.system.times import parse_instant


def bytes_in(row: Row | None, column: str) -> bytes:
    cell = row.get(column) if row else None
    return bytes(cell) if isinstance(cell, bytes) else b""


def text_in(row: Row | None, column: str) -> str:
    return bytes_in(row, column).decode("utf-8", "replace")


def instant_in(row: Row | None, column: str) -> int | None:
    return parse_instant(text_in(row, column) or row.get(column)) if row else None
