"""The parts of `layout` that `changed_rows` reads pages with."""

from backup_tool.sqlite.layout import TABLE_LEAF
from backup_tool.sqlite.layout import _read_varint as read_varint

__all__ = ["TABLE_LEAF", "read_varint"]
