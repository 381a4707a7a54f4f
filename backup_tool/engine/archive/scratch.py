"""FORWARDER: moved to `backup_tool.engine.scratch`."""

from backup_tool.engine.scratch import scratch_folder

__all__ = ["scratch_folder"]
