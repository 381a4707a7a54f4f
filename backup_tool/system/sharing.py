"""Tells a file that another program holds open from one that is denied. Windows refuses both alike."""

import os
import sys

HELD_OPEN = "another program has it open"
CLOSE_THAT_PROGRAM = "Close that program and retry."

_READ_WRITE_DELETE, _SHARE_ALL, _OPEN_EXISTING = 0xC001_0000, 7, 3
_SHARING_VIOLATION = 32


def describe_refusal(error: OSError) -> str:
    """Return the words for why a file could not be used."""
    return HELD_OPEN if file_held_open(error) else error.strerror or str(error)


def explain_refusal(failed: str, error: OSError, usual_hint: str) -> tuple[str, str]:
    """Return an error's message and hint. `failed` starts the message, as in "Cannot read PATH"."""
    if file_held_open(error):
        return f"{failed}: {HELD_OPEN}.", CLOSE_THAT_PROGRAM
    return f"{failed}: {error.strerror or error}.", usual_hint


def file_held_open(error: OSError) -> str | None:
    """Return the file that was refused only because another program has it open, if that is the cause."""
    if not isinstance(error, PermissionError):
        return None
    paths = (str(path) for path in (error.filename, error.filename2) if isinstance(path, str | os.PathLike))
    return next(filter(_is_unshared, paths), None)


def _is_unshared(path: str) -> bool:
    # Python's `open` drops Windows' error code, and a rename gives "access is denied" for either cause.
    if sys.platform == "win32":
        import ctypes
        from ctypes.wintypes import HANDLE

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = HANDLE
        handle = HANDLE(
            kernel.CreateFileW(path, _READ_WRITE_DELETE, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
        )
        if handle.value == HANDLE(-1).value:
            return ctypes.get_last_error() == _SHARING_VIOLATION
        kernel.CloseHandle(handle)
    return False
