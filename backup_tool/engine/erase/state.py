"""FORWARDER: moved to `backup_tool.engine.privacy.erasure_state`."""

from backup_tool.engine.privacy.erasure_state import expect_arrivals

__all__ = ["expect_arrivals"]
