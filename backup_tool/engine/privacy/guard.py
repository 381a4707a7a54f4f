"""FORWARDER: moved to `backup_tool.engine.backup.guard`."""

from backup_tool.engine.backup.guard import Guard

__all__ = ["Guard"]
