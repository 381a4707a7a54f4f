"""Every failure that chatbak expects. Each says what happened and, in `hint`, what to do next."""

import os
import sys
from typing import ClassVar

_INSTALLERS = {"pipx_metadata.json": "pipx install --force", "uv-receipt.toml": "uv tool install --force"}


class ChatbakError(Exception):
    """The base of all expected failures. `code` and `exit_code` are part of the public interface."""

    code: ClassVar[str] = "failed"
    exit_code: ClassVar[int] = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadUsage(ChatbakError):
    code = "usage"
    exit_code = 2


class BadConfig(ChatbakError):
    code = "bad-config"


class NotFound(ChatbakError):
    code = "not-found"


class Ambiguous(ChatbakError):
    code = "ambiguous"


class NoSources(ChatbakError):
    code = "no-sources"


class NoSpace(ChatbakError):
    code = "no-space"


class WriteFailed(ChatbakError):
    code = "write-failed"


class Unreadable(ChatbakError):
    """A file or database of an app cannot be read."""

    code = "unreadable"


class UnknownSchema(ChatbakError):
    code = "unknown-schema"


class UnsafePath(ChatbakError):
    code = "unsafe-path"


class TargetChanged(ChatbakError):
    code = "target-changed"


class ScheduleFailed(ChatbakError):
    code = "schedule-failed"


class MissingExtra(ChatbakError):
    code = "missing-extra"

    def __init__(self, purpose: str, package: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs the package {package}, which is not installed.", _how_to_install(extra)
        )


class WrongPassphrase(ChatbakError):
    code = "wrong-passphrase"


class DestinationFailed(ChatbakError):
    """It cannot be reached or used."""

    code = "destination-failed"


class DestinationDamaged(ChatbakError):
    code = "destination-damaged"


class BadArchive(ChatbakError):
    code = "bad-archive"


class NewerFormat(ChatbakError):
    code = "newer-format"

    def __init__(self, path: object, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this chatbak knows only up to {known}.",
            "Upgrade chatbak. Nothing was changed.",
        )
        self.found, self.known = found, known


class RepositoryDamaged(ChatbakError):
    code = "repository-damaged"

    def __init__(self, message: str) -> None:
        super().__init__(message, "Run `chatbak verify --deep` to see which snapshots are affected.")


class NoRepository(ChatbakError):
    code = "no-repository"
    exit_code = 10


class RepositoryBusy(ChatbakError):
    code = "repository-busy"
    exit_code = 11


class AppOpen(ChatbakError):
    code = "app-open"
    exit_code = 12


class Interrupted(ChatbakError):
    code = "interrupted"
    exit_code = 130


def describe_bug(error: Exception) -> str:
    """Its type and place, but not its message, which may quote a chat."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"Unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"


def explained(error: Exception, *, may_quote: bool = True) -> ChatbakError:
    """Any failure as one that a user can be shown. A log or a lock screen must not quote a chat."""
    if isinstance(error, ChatbakError):
        return error
    if isinstance(error, OSError):
        where = f": {error.filename}" if error.filename else ""
        return ChatbakError(f"{error.strerror or error}{where}.", "Check it and retry.")
    # The code that opens a named database explains its own failures, which leaves the nameless ones.
    if type(error).__module__ == "apsw" and type(error).__name__ in ("FullError", "IOError", "CantOpenError"):
        return WriteFailed(
            f"SQLite cannot use a temporary file: {error}.",
            "Free some space in the temporary folder, or point TMPDIR at another, and retry.",
        )
    if isinstance(error, UnicodeEncodeError) and os.path.isabs(error.object):
        return ChatbakError(
            f"SQLite cannot write to {error.object}, as that name is not UTF-8.", "Rename it."
        )
    hint = "This is a bug. Please report it, with the output of the same command under CHATBAK_DEBUG=1."
    what = f"Unexpected {type(error).__name__}: {error}" if may_quote else f"{describe_bug(error)}."
    return ChatbakError(what, hint)


def _how_to_install(extra: str) -> str:
    """pipx and uv keep chatbak in an environment that a plain `pip` does not reach."""
    for marker, command in _INSTALLERS.items():
        if os.path.exists(os.path.join(sys.prefix, marker)):
            return f'Run `{command} "chatbak[all]{_origin()}"`.'  # with one extra, uv would drop the others
    return f'In chatbak\'s source folder, run `pip install ".[{extra}]"`.'


def _origin() -> str:
    import json
    from importlib.metadata import distribution

    if not (record := json.loads(distribution("chatbak").read_text("direct_url.json") or "{}")):
        return ""
    vcs = record.get("vcs_info")
    return f" @ {vcs['vcs']}+{record['url']}@{vcs['commit_id']}" if vcs else f" @ {record['url']}"
