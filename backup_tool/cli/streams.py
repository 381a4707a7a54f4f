"""Makes file names and output behave the same under any locale, console and pipe."""

import errno
import io
import os
import sys
from typing import Any, TextIO

from backup_tool.errors import WriteFailed

_STANDARD_OUTPUT = 1
# Windows can answer EINVAL for a pipe whose reader has gone.
_READER_GONE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class OutputFailed(WriteFailed):
    """Standard output cannot be written, so this error must go to standard error even with --json."""


def use_utf8_file_names() -> None:
    """Start again in Python's UTF-8 mode if need be. The apps name their files in UTF-8 in any locale."""
    if sys.platform != "win32" and sys.getfilesystemencoding() != "utf-8":
        if sys.stdout and sys.stdout.isatty():
            os.environ.setdefault("PYTHONIOENCODING", sys.stdout.encoding)
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def prepare_streams() -> None:
    if sys.stdin and sys.stdin.isatty() and not _is_terminal(sys.stdin):
        sys.stdin = io.TextIOWrapper(io.BytesIO(), "utf-8")
    sys.stdout, sys.stderr = _prepared(sys.stdout, by_line=False), _prepared(sys.stderr, by_line=True)


def _is_terminal(stream: TextIO) -> bool:
    if sys.platform == "win32" and stream.isatty():  # as it says of any device there, NUL too
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))
    return stream.isatty()


def _prepared(stream: TextIO | None, *, by_line: bool) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):  # None if it is closed, and under pythonw.exe
        return stream or io.TextIOWrapper(io.BufferedWriter(_Output(os.devnull, "w")), "utf-8", "replace")
    if _is_terminal(stream):
        stream.reconfigure(errors="replace")  # a title must not stop a console that cannot show it
        return stream
    # For a file or a pipe, Windows would choose a code page that has few of a chat's letters.
    encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
    output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(output, encoding, "replace", line_buffering=by_line or stream.write_through)


class _Output(io.FileIO):
    """An output that ignores a closed pipe, so that `| head` neither stops a command nor changes its code."""

    _has_failed = False

    def isatty(self) -> bool:
        return False

    def write(self, data: Any, /) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True  # or Python would complain again as it ends
                if error.errno not in _READER_GONE and self.fileno() == _STANDARD_OUTPUT:
                    message = f"Cannot write the output: {error.strerror}."
                    raise OutputFailed(message, "Send it elsewhere.") from error
        return len(data)
