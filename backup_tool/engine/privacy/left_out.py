"""Remembers the chats that this machine leaves out: their ids, folders and digests, never their words.

An app's prompt history and blobs outlive a chat, so they can only be told as that chat's from memory. It
also saves reading unchanged chats again. A file that is missing or damaged is rebuilt, as far as it can be.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backup_tool.engine.views.catalogue import chat_from_record, chat_to_record
from backup_tool.errors import NewerFormat
from backup_tool.model.chat import Chat
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.system import durable, jsontext

_FORMAT = 1
"""The version of both of a tool's files. The one in JSON carries it."""
NO_OUTLINE = OutlineRef.to(Outline())
"""The outline of a chat that is only remembered."""


class LeftOutChats:
    """Keeps two files for each tool in a folder. With no folder, it remembers only while it lives."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._chats: dict[str, dict[str, Chat]] = {}
        self._loaded: set[str] = set()

    def chats(self, tool: str) -> dict[str, Chat]:
        """Return the chats that have been left out, by id. Add to them with `note`."""
        if tool not in self._chats:
            self._chats[tool] = self._load(tool)
        return self._chats[tool]

    def is_missing(self, tool: str) -> bool:
        """Say whether a tool's list was absent or damaged."""
        self.chats(tool)
        return tool not in self._loaded

    def has_titles_in_paths(self, tool: str) -> bool:
        """Say whether a chat that is left out is in a file that is named after it."""
        return any(not chat.store.path for chat in self.chats(tool).values())

    def note(self, tool: str, chats: Iterable[Chat]) -> None:
        note_versions(self.chats(tool), map(_without_words, chats))

    def note_unread(self, tool: str, chats: Iterable[Chat]) -> None:
        """Add the chats that are not known yet, without a fingerprint, so that they are still read."""
        known = self.chats(tool)
        self.note(tool, [replace(chat, fingerprint="") for chat in chats if chat.id not in known])

    def forget(self, stored: Iterable[Chat]) -> None:
        """Drop the chats that a snapshot now holds with a project, as the one that is noted may be old."""
        placed = (chat for chat in stored if chat.project)
        for tool in {chat.tool for chat in placed if self.chats(chat.tool).pop(chat.id, None)}:
            self.save(tool)

    def uses(self, tool: str) -> bytes:
        """Return the encoded `Uses` that were saved last, or nothing."""
        self.chats(tool)  # which refuses a newer format
        return self._read(f"{tool}.uses")

    def save(self, tool: str, uses: bytes | None = None) -> None:
        if uses is not None:
            self._write(f"{tool}.uses", uses)
        records = [chat_to_record(chat, None) for chat in self.chats(tool).values()]
        self._write(f"{tool}.json", jsontext.dumps({"format": _FORMAT, "chats": records}))

    def _load(self, tool: str) -> dict[str, Chat]:
        name = f"{tool}.json"
        with suppress(ValueError, LookupError, TypeError):
            fields = jsontext.loads(self._read(name))
            if self._folder and fields["format"] > _FORMAT:
                raise NewerFormat(self._folder / name, fields["format"], _FORMAT)
            chats = {record["id"]: chat_from_record(record, NO_OUTLINE) for record in fields["chats"]}
            self._loaded.add(tool)
            return chats
        return {}

    def _read(self, name: str) -> bytes:
        with suppress(OSError):
            return (self._folder / name).read_bytes() if self._folder else b""
        return b""

    def _write(self, name: str, data: bytes) -> None:
        if self._folder and data != self._read(name):
            durable.make_folders(self._folder)
            durable.write_file(self._folder / name, data)


def note_versions(by_id: dict[str, Chat], later: Iterable[Chat]) -> None:
    """Put in some chats' later versions. One that has lost its project, as an unlisted one may, keeps it."""
    for chat in later:
        has_lost_it = not chat.project and chat.id in by_id
        by_id[chat.id] = replace(chat, project=by_id[chat.id].project) if has_lost_it else chat


def _without_words(chat: Chat) -> Chat:
    bare = replace(chat, title="", branch=None, damage=None, outline=NO_OUTLINE)
    if chat.title and any(chat.title in text for text in (chat.store.path, chat.place, chat.fingerprint)):
        return replace(bare, store=chat.store._replace(path=""), place="", fingerprint="")
    return bare
