"""A private folder for an archive's files while they are not packed or not encrypted."""

from contextlib import AbstractContextManager
from pathlib import Path

from backup_tool.system import durable
from backup_tool.system.temporary import temporary_folder


def scratch_folder(cache: Path) -> AbstractContextManager[Path]:
    """Not in the system's temporary folder, which is often memory."""
    durable.make_folders(cache / "archiving")
    return temporary_folder(cache / "archiving")
