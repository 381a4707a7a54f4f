"""Moved to `engine.history.survey`."""

from backup_tool.engine.history.survey import Survey

__all__ = ["Survey"]
