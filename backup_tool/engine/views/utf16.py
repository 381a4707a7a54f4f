"""Converts the chat files that a snapshot holds in UTF-16 to UTF-8, which is all that apps and readers take.

PowerShell and Notepad save files so, and such a copy can be a chat's only one. The stored bytes stay as they
are, and so do those that `restore --to` and `--exact` write.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, BinaryIO, cast

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.stored import StoredFile, StoredTree, entry_of, stored_view
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.view import File
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository
from backup_tool.system.jsontext import utf16_as_utf8
from backup_tool.system.own_text import encoding_of

if TYPE_CHECKING:
    from backup_tool.model.changes import Change

_IN_MEMORY = 16 << 20


class Utf8Tree(StoredTree):
    """A stored tree whose UTF-16 chat files open as UTF-8."""

    def _open(self, file: File) -> BinaryIO:
        stream = super()._open(file)
        if not (_is_read_as_json(self.root.tool, file.path) and _is_utf16(self._reader, entry_of(file).blob)):
            return stream
        converted = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - readers seek in it, and close it
        with stream:
            for block in utf16_as_utf8(stream, "replace"):
                converted.write(block)
        converted.seek(0)
        return cast(BinaryIO, converted)


def readable_view(repository: Repository, manifest: Manifest, tool: str) -> list[StoredTree]:
    """Return a snapshot's view for reading and restoring chats."""
    return stored_view(repository, manifest, tool, Utf8Tree)


def in_utf8(reader: Reader, change: "Change") -> "Change":
    """Return a change that writes a saved UTF-16 chat file as UTF-8, and any other change as it is."""
    from backup_tool.model.changes import Generated, PutFile  # reading does without these

    if type(change) is not PutFile or not isinstance(change.content, StoredFile):
        return change
    blob = change.content.entry.blob

    def blocks() -> Iterator[bytes]:
        with reader.open(blob) as stream:
            yield from utf16_as_utf8(stream, "replace")

    if _is_read_as_json(change.root.tool, change.path):
        # Damage is reported when the file is written, which also looks for another copy.
        with suppress(RepositoryDamaged):
            if _is_utf16(reader, blob):
                return replace(change, content=Generated.streamed(blocks))
    return change


def _is_read_as_json(tool: str, path: str) -> bool:
    """Say whether an app parses a file. The user's own files and attachments are never converted."""
    app = APPS.get(tool)
    rule = app.allow_list.rule_for(path) if app and not app.allow_list.takes_any_file else None
    if rule is None or rule.is_unknown:
        return False
    return path.endswith(".jsonl") or not rule.pattern.endswith("**")


def _is_utf16(reader: Reader, blob: Blob) -> bool:
    start = reader.start_of(blob)
    return encoding_of(start) == "utf-16" and start.decode("utf-16", "replace").lstrip()[:1] in ("{", "[")
