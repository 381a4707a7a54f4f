"""Temporary folders that do not pile up, even when chatbak is killed."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from backup_tool.system import durable

_NAME = re.compile(r"chatbak-([0-9]{1,9})-\w+")


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a folder with this process's id in its name, after removing those of processes that have ended."""
    with durable.writing(parent or Path("a temporary folder")):
        parent = parent or Path(tempfile.gettempdir())
        remove_leftovers(parent)
        folder = parent.absolute() / f"chatbak-{os.getpid()}-{os.urandom(6).hex()}"
        folder.mkdir(mode=durable.PRIVATE_FOLDER)  # not mkdtemp, which always asks for 0o700
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(parent: Path) -> None:
    """Remove the temporary folders of processes that were killed. They can hold whole databases."""
    import psutil

    for path in parent.glob("chatbak-*"):
        if (match := _NAME.fullmatch(path.name)) and not psutil.pid_exists(int(match[1])):
            shutil.rmtree(path, ignore_errors=True)


def scratch_folder(cache: Path) -> AbstractContextManager[Path]:
    """Make a private folder for large files in the cache, as the system's temporary one is often memory."""
    durable.make_folders(cache / "archiving")
    return temporary_folder(cache / "archiving")
