"""The command line: parses options, calls the API, prints the result."""

from backup_tool.cli.program import main

__all__ = ["main"]
