"""Finds all the rows of the global database that one chat owns or relies on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from backup_tool.apps.cursor.formats import blobs, state_db
from backup_tool.apps.cursor.formats.state_db import BLOB, BUBBLE, CONTENT, FILE_CONTENT, ROOT
from backup_tool.sqlite.rows import Row
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.key_values import KeyValues

_OWNED_BY_WORKSPACES = ("inlineDiff", "patch-graph:")
_STATE_HOLDERS = ("composerConversationState:", "agentKv:checkpoint:", "agentKv:bubbleCheckpoint:")
_FILE_CONTENT_KEY = re.compile(re.escape(FILE_CONTENT.encode()) + rb"[0-9a-f]{64}")
_ATTACHMENT = re.compile(
    rb'(?:plans|agent-tools|terminals|assets|uploads|canvases)[/\\]+([^/\\"\n\0]{1,255})'
)
_ATTACHMENT_HINT = re.compile(rb"\.(?:cursor|plan\.md)")


def owned_keys(content: KeyValues, chat_ids: Collection[str]) -> dict[str, list[str]]:
    """Return each chat's keys, bubbles aside. New kinds keep appearing, so any that names a chat counts."""
    owned = defaultdict(list)
    for key in content.keys_except((BLOB, BUBBLE, FILE_CONTENT, *_OWNED_BY_WORKSPACES)):
        if owner := next((segment for segment in key.split(":")[1:] if segment in chat_ids), None):
            owned[owner].append(key)
    return owned


class ChatRows:
    """Walks one chat's rows. Read `owned` to its end first, as that finds the references for `shared`."""

    def __init__(self, content: KeyValues, chat_id: str, keys: list[str]) -> None:
        self._content = content
        self.keys = [*content.keys(f"{BUBBLE}{chat_id}:"), *keys]
        self._referenced: set[str] = set()
        self.mentions: set[str] = set()
        """The uuids of its images and the names of Cursor's files that it points at, as far as read."""

    def owned(self) -> Iterator[tuple[str, Row]]:
        for key in self.keys:
            if row := self._content.row(key):
                if isinstance(value := row["value"], bytes):
                    self._scan_owned(key, bytes(value))
                yield key, row

    def shared(self, target: KeyValues | None = None) -> Iterator[tuple[str, Row]]:
        """Yield the blobs and file contents that the chat refers to, directly or through other blobs.

        A blob that `target` has intact is read there and not yielded, since reading a snapshot is slower.
        """
        visited: set[str] = set()
        while waiting := self._referenced - visited:
            visited |= waiting
            self._referenced.clear()
            if target:
                for key in target.present(key for key in waiting if key.startswith(BLOB)):
                    if (row := target.row(key)) and state_db.is_sound(CONTENT, row):
                        self._scan_blob(row)
                        waiting.remove(key)
            for key in self._content.present(waiting):
                if row := self._content.row(key):
                    if key.startswith(BLOB):
                        self._scan_blob(row)
                    yield key, row

    def scan_text(self, data: bytes) -> None:
        """Note the file contents and the attachments that these bytes name."""
        if FILE_CONTENT.encode() in data:
            self._referenced.update(key.decode() for key in _FILE_CONTENT_KEY.findall(data))
        if _ATTACHMENT_HINT.search(data):
            self.mentions.update(unquote(name) for name in _ATTACHMENT.findall(data))

    def _scan_blob(self, row: Row) -> None:
        data = state_db.blob_bytes(row)
        self._follow(blobs.possible_ids(data))
        self.scan_text(data)

    def _scan_owned(self, key: str, value: bytes) -> None:
        self.scan_text(value)
        if key.startswith(_STATE_HOLDERS):
            self._follow(blobs.possible_ids_in_any_encoding(value))
        elif key.startswith((ROOT, BUBBLE)):
            record = jsontext.parse_object(value)
            if record is None:  # it is cut off, but the references in what is left still count
                self._follow(blobs.possible_ids_in_any_encoding(value))
            for holder in (record, *objects_at(record, "conversation")):
                self._follow(blobs.possible_ids(blobs.decode_state(text_at(holder, "conversationState"))))
                images = (*objects_at(holder, "images"), *objects_at(holder, "context", "selectedImages"))
                self.mentions.update(uuid for image in images if (uuid := text_at(image, "uuid")))

    def _follow(self, blob_ids: Iterator[str]) -> None:
        self._referenced.update(BLOB + blob_id for blob_id in blob_ids)
