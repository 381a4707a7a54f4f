"""Edits an app's settings file in place. It may hold keys, so none of it is copied or quoted anywhere."""

import os
from collections.abc import Callable
from pathlib import Path

from backup_tool.errors import ChatbakError, explained
from backup_tool.system import durable
from backup_tool.system.json_editor import JsonEditor


def edit_settings(
    path: Path,
    change: Callable[[JsonEditor], None],
    warnings: list[str],
    *,
    dry_run: bool = False,
    allows_comments: bool = True,
) -> bool:
    """Make a change, and say whether that worked. If not, add a warning and leave the file alone."""
    target = Path(os.path.realpath(path))  # it may be a link into a folder of dotfiles
    try:
        if os.path.lexists(path) and not target.is_file():
            raise ValueError("it is not a file")
        content = _read(target)
        text = content.decode()
        editor = JsonEditor(text if text.strip("\ufeff \t\r\n") else "{}\n")
        if not isinstance(editor.value, dict):
            raise ValueError("it is not a JSON object")
        if editor.has_comments and not allows_comments:
            raise ValueError("it has comments, which its app does not accept")
        before = editor.text
        change(editor)
        if editor.text != before:
            mode = _mode_to_keep(target)
            if not dry_run:
                _replace(target, content, editor.text.encode(), mode)
    except (OSError, ChatbakError) as error:
        warnings.append(f"{path} is left as it is: {explained(error).message}")
    except (ValueError, RecursionError) as error:
        reason = "it is not in UTF-8" if isinstance(error, UnicodeError) else error
        warnings.append(f"{path} is left as it is: {reason}.")
    else:
        return True
    return False


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _mode_to_keep(path: Path) -> int:
    """Return the mode for the new version. Raise `ValueError` if the file must not be replaced."""
    if not path.exists():
        return 0o600
    status = path.stat()
    if not (status.st_mode & 0o200 and os.access(path, os.W_OK)):
        raise ValueError("it is read-only")
    if status.st_nlink > 1:
        raise ValueError("it has a hard link, which an edit would break")
    return status.st_mode


def _replace(path: Path, old: bytes, new: bytes, mode: int) -> None:
    with durable.NewFile(durable.staging_path(path)) as file:
        file.write(new)
        file.finish(flush_drive=True)
        durable.set_metadata(file.path, mode, None)
        if _read(path) != old:  # a running app saves its settings at any time, and a sync is slow
            raise ValueError("another program has just changed it, so run this again")
        durable.install(file.path, path)
