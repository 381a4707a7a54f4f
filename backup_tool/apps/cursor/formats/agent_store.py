"""Chats that have a small database of blobs to themselves.

The CLI stores every chat so. From Cursor 3.29 on, the editor's agent host does too, and its store may
become the only copy of a chat.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from backup_tool.apps.cursor.formats import blobs
from backup_tool.apps.cursor.formats.state_db import BLOB, StateDb, blob_bytes
from backup_tool.apps.cursor.layout import HOST_SESSIONS
from backup_tool.model.chat import Chat
from backup_tool.model.message import ContentIds, Message, Tally
from backup_tool.model.outline import Outline
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.unread import is_real_content, prose_in

META_ROW: Row = {"key": Text(b"0")}
"""The row of the CLI's table `meta` that names the chat and its state."""
_STATE_PART = "the state"
"""Its hash is in stored outlines, so it never changes."""


@dataclass(frozen=True)
class AgentStore:
    """One chat's open database."""

    root_id: str
    fetch: blobs.Fetch
    blob_ids: Collection[str]
    meta: Json
    """What Cursor notes about the chat, such as its name."""

    def messages(self) -> Iterator[Message]:
        for message_id, blob_id in self._message_blobs().items():
            record = jsontext.parse_object(self.fetch(blob_id)) or {}
            if message := blobs.read_model_message(record.get("role"), record.get("content"), message_id):
                yield message
            yield from blobs.unknown_in(record, record.get("content"))

    def describe(self, tree: Tree, path: str, chat_id: str) -> Chat:
        """Read every message, and return the chat with all that its blobs tell."""
        # The agent swaps its system prompt from turn to turn, which is no change to the chat.
        tally = Tally.of(message for message in self.messages() if message.role != "system")
        shown = set(tally.ids)
        unshown = {name: blob_id for name, blob_id in self._message_blobs().items() if name not in shown}
        state = self.fetch(self.root_id)
        needed = set(blobs.required_ids(state or b""))
        missing = {_STATE_PART} if state is None else needed.difference(self.blob_ids)
        parts = {*needed, _STATE_PART} - missing
        missing |= {blob_id for blob_id in needed.intersection(unshown.values()) if self._is_ruined(blob_id)}
        gaps = [name for name, blob_id in unshown.items() if blob_id in missing]
        # Blobs are never deleted, so a message that was rewound is still among them.
        retired = {ContentIds().next(blob_id) for blob_id in self.blob_ids} - shown
        records = (jsontext.parse_object(self.fetch(blob_id)) or {} for blob_id in unshown.values())
        outline = Outline.of(tally.ids, retired, parts, [*missing, *gaps], tally=tally)
        return replace(
            tree.chat(path, chat_id, tally, outline),
            updated=tree.files[path].modified,
            place=f"{tree.root.key}/{path.rpartition('/')[0]}",
            damage=f"{len(missing)} of the blobs that it needs are missing" if missing else None,
            has_unread_content=is_real_content(sum(prose_in(each) for each in records if "role" not in each)),
        )

    def _message_blobs(self) -> dict[str, str]:
        """Return the id of each message's blob, by the id of the message. Equal messages share a blob."""
        ids, state = ContentIds(), self.fetch(self.root_id) or b""
        return {ids.next(blob_id): blob_id for blob_id in blobs.message_ids(state, self.fetch)}

    def _is_ruined(self, blob_id: str) -> bool:
        """Say whether a message's blob is blank or garbled, and not just in a format that is new."""
        data = self.fetch(blob_id) or b""
        is_garbled = jsontext.parse_object(data) is None and not blobs.is_intact(blob_id, data)
        return is_garbled or data.strip(b"\0 \n") in (b"", b"{}")


def host_database(chat_id: str) -> str:
    return f"{HOST_SESSIONS}/{chat_id}/session.sqlite"


@contextmanager
def open_host_store(tree: Tree, chat_id: str) -> Iterator[AgentStore]:
    meta = tree.json_object(f"{HOST_SESSIONS}/{chat_id}/meta.json")
    with StateDb.open(tree, host_database(chat_id)) as database:

        def fetch(blob_id: str) -> bytes | None:
            row = database.content.row(BLOB + blob_id)
            return blob_bytes(row) if row and row["value"] is not None else None

        blob_ids = {key.removeprefix(BLOB) for key in database.content.sizes(BLOB)}
        yield AgentStore(text_at(meta, "latestRootBlobIdHex"), fetch, blob_ids, meta)


@contextmanager
def open_cli_store(tree: Tree, path: str) -> Iterator[AgentStore]:
    with tree.database(path) as connection:
        table = Table(connection, "blobs")

        def fetch(blob_id: str) -> bytes | None:
            data = (table.get({"id": Text.of(blob_id)}) or {}).get("data")
            return bytes(data) if isinstance(data, bytes) else None

        text = bytes_in(Table(connection, "meta").get(META_ROW), "value")
        with suppress(ValueError):  # it is usually hex, and sometimes plain JSON
            text = bytes.fromhex(text.decode())
        meta = jsontext.parse_object(text) or {}
        query = "SELECT CAST(id AS BLOB) FROM blobs WHERE id NOT NULL AND typeof(data) != 'null'"
        ids = {str(Text(blob_id)) for (blob_id,) in connection.execute(query)} if table.columns else set()
        yield AgentStore(text_at(meta, "latestRootBlobId"), fetch, ids, meta)
