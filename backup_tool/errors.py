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

    @property
    def message_and_hint(self) -> str:
        """Return what happened and what to do next as one text, for a log or a warning."""
        return f"{self.message} {self.hint}".strip()


class BadUsage(ChatbakError):
    """The options or arguments are wrong."""

    code = "usage"
    exit_code = 2


class BadConfig(ChatbakError):
    """The configuration file cannot be read, or has a wrong key or value."""

    code = "bad-config"


class NotFound(ChatbakError):
    """No chat, snapshot or project has the given name."""

    code = "not-found"


class Ambiguous(ChatbakError):
    """A name matches more than one chat, snapshot or project."""

    code = "ambiguous"


class NoSources(ChatbakError):
    """No app has any chats to back up."""

    code = "no-sources"


class NoSpace(ChatbakError):
    """A disk is full, or would be left too full."""

    code = "no-space"


class WriteFailed(ChatbakError):
    """A file cannot be written."""

    code = "write-failed"


class Unreadable(ChatbakError):
    """A file or database of an app cannot be read."""

    code = "unreadable"


class UnknownSchema(ChatbakError):
    """An app's data has a layout that chatbak does not know how to write to."""

    code = "unknown-schema"


class UnsafePath(ChatbakError):
    """A write was refused because of where it would go."""

    code = "unsafe-path"


class TargetChanged(ChatbakError):
    """A file has changed since the plan for it was made."""

    code = "target-changed"


class ScheduleFailed(ChatbakError):
    """The schedule cannot be installed, removed or run."""

    code = "schedule-failed"


class MissingExtra(ChatbakError):
    """An optional package is not installed."""

    code = "missing-extra"

    def __init__(self, purpose: str, package: str, extra: str) -> None:
        hint = _why_there_is_no_wheel(package) or _how_to_install(extra)
        super().__init__(f"{purpose} needs the package {package}, which is not installed.", hint)


class NoModel(ChatbakError):
    """The model for search by meaning cannot be downloaded or loaded."""

    code = "no-model"


class WrongPassphrase(ChatbakError):
    """The passphrase or recovery key does not decrypt the data."""

    code = "wrong-passphrase"


class DestinationFailed(ChatbakError):
    """A destination for `push` or `pull` cannot be reached or used."""

    code = "destination-failed"


class DestinationDamaged(ChatbakError):
    """A pushed copy has missing or corrupt files."""

    code = "destination-damaged"


class KeychainFailed(ChatbakError):
    """The OS's keychain is absent or locked, or lacks the key for scheduled syncing."""

    code = "keychain-failed"


class BadArchive(ChatbakError):
    """A file to import is not a valid archive."""

    code = "bad-archive"


class NewerFormat(ChatbakError):
    """A file was written by a newer version of chatbak."""

    code = "newer-format"

    def __init__(self, path: object, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this chatbak knows only up to {known}.",
            "Upgrade chatbak. Nothing was changed.",
        )
        self.found, self.known = found, known


class RepositoryDamaged(ChatbakError):
    """A part of the repository is missing or corrupt."""

    code = "repository-damaged"

    def __init__(self, message: str) -> None:
        super().__init__(message, "Run `chatbak verify --deep` to see which snapshots are affected.")


class NoRepository(ChatbakError):
    """There is no usable repository at the given path."""

    code = "no-repository"
    exit_code = 10


class RepositoryBusy(ChatbakError):
    """Another chatbak holds the lock."""

    code = "repository-busy"
    exit_code = 11


class AppOpen(ChatbakError):
    """An app is running, or may be, and the command needs it closed."""

    code = "app-open"
    exit_code = 12


class Interrupted(ChatbakError):
    """The user stopped the command."""

    code = "interrupted"
    exit_code = 130


def describe_bug(error: Exception) -> str:
    """Name an error's type and place, but not its message, which may quote a chat."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"Unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"


def explained(error: Exception, *, may_quote: bool = True) -> ChatbakError:
    """Turn any failure into one that a user can be shown.

    Turn `may_quote` off for a log or a desktop alert, which must not quote a chat.
    """
    if isinstance(error, ChatbakError):
        return error
    if isinstance(error, MemoryError):
        return ChatbakError("There is not enough memory.", "Nothing is lost. Free some, or raise the limit.")
    if isinstance(error, OSError):
        from backup_tool.system.sharing import CLOSE_THAT_PROGRAM, HELD_OPEN, file_held_open

        if held := file_held_open(error):
            return ChatbakError(f"Cannot use {held}: {HELD_OPEN}.", CLOSE_THAT_PROGRAM)
        where = f": {error.filename}" if error.filename else ""
        return ChatbakError(f"{error.strerror or error}{where}.", "Check it and retry.")
    # Code that opens a database explains its own failures, so these come from SQLite's temporary files.
    # They are told by name, since importing apsw would slow down every start.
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


def _why_there_is_no_wheel(package: str) -> str | None:
    """Say what to do on a system for which pyproject.toml leaves a package out of its extra."""
    import platform

    place = (package, platform.system(), platform.machine())
    if place == ("pyrage", "Windows", "ARM64"):
        return (
            "It has no build for Windows on ARM. Install chatbak with an x64 Python, which Windows "
            "emulates, and add pyrage by name, as with `pipx inject chatbak pyrage`."
        )
    if place == ("onnxruntime", "Darwin", "x86_64") and sys.version_info >= (3, 14):
        return "On an Intel Mac it has no build for this Python. Install chatbak with Python 3.13."
    return None


def _how_to_install(extra: str) -> str:
    """Return the command that adds an extra. Plain `pip` does not reach the environments of pipx and uv."""
    from importlib.util import find_spec

    # uv drops the extras that are not named, and `all` leaves out `semantic`.
    extras = "all,semantic" if extra == "semantic" or find_spec("onnxruntime") else "all"
    for marker, command in _INSTALLERS.items():
        if os.path.exists(os.path.join(sys.prefix, marker)):
            return f'Run `{command} "chatbak[{extras}]{_origin()}"`.'
    return f'In chatbak\'s source folder, run `pip install ".[{extra}]"`.'


def _origin() -> str:
    """Return the ` @ URL` that chatbak was installed from, or nothing if it came from an index."""
    import json
    from importlib.metadata import distribution

    if not (record := json.loads(distribution("chatbak").read_text("direct_url.json") or "{}")):
        return ""
    vcs = record.get("vcs_info")
    return f" @ {vcs['vcs']}+{record['url']}@{vcs['commit_id']}" if vcs else f" @ {record['url']}"
