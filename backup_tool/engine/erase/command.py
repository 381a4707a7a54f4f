"""FORWARDER: moved to `backup_tool.engine.withhold.erase`."""

from backup_tool.engine.withhold.erase import Erased

__all__ = ["Erased"]
