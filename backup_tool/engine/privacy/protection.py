"""FORWARDER: moved to `backup_tool.engine.write.protection`."""

from backup_tool.engine.privacy.spared import Spared
from backup_tool.engine.write.protection import spare

__all__ = ["Spared", "spare"]
