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
) -> str | None:
    """Make a change, and return the new text. If that fails, add a warning and leave the file alone."""
    target = Path(os.path.realpath(path))  # it may be a link into a folder of dotfiles
    try:
        if os.path.lexists(path) and not target.is_file():
            raise ValueError("it is not a file")
        text = target.read_bytes().decode() if target.exists() else ""
        editor = JsonEditor(text if text.strip("\ufeff \t\r\n") else "{}\n")
        if not isinstance(editor.value, dict):
            raise ValueError("it is not a JSON object")
        if editor.has_comments and not allows_comments:
            raise ValueError("it has comments, which its app does not accept")
        before = editor.text
        change(editor)
        if editor.text != before:
            mode = target.stat().st_mode if target.exists() else 0o600
            if not mode & 0o200:
                raise ValueError("it is read-only")
            if not dry_run:
                durable.write_file(target, editor.text.encode())
                durable.set_metadata(target, mode, None)
    except (OSError, ChatbakError) as error:
        warnings.append(f"{path} is left as it is: {explained(error).message}")
    except (ValueError, RecursionError) as error:
        reason = "it is not in UTF-8" if isinstance(error, UnicodeError) else error
        warnings.append(f"{path} cannot be edited, so it is left as it is: {reason}.")
    else:
        return editor.text
    return None
