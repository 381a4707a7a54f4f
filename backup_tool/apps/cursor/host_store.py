"""The per-chat store of Cursor 3.29 and later. It may become the only copy of a chat."""

from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

from backup_tool.apps.cursor.agent_store import AgentStore
from backup_tool.apps.cursor.state_db import BLOB, StateDb, blob_bytes
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, OutlineRef, as_title
from backup_tool.model.view import Tree
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import text_at

SESSIONS = "User/globalStorage/anysphere.cursor-agent-host/sessions"


def database_of(chat_id: str) -> str:
    return f"{SESSIONS}/{chat_id}/session.sqlite"


@contextmanager
def open_store(tree: Tree, chat_id: str) -> Iterator[AgentStore]:
    root_id = text_at(tree.json_object(f"{SESSIONS}/{chat_id}/meta.json"), "latestRootBlobIdHex")
    with StateDb.open(tree, database_of(chat_id)) as database:

        def fetch(blob_id: str) -> bytes | None:
            row = database.content.row(BLOB + blob_id)
            return blob_bytes(row) if row and row["value"] is not None else None

        yield AgentStore(root_id, fetch, {key.removeprefix(BLOB) for key in database.content.sizes(BLOB)})


def read_chats(tree: Tree, reading: Reading, skip: Container[str]) -> Iterator[Chat]:
    """The chats that are only here."""
    for path in tree.under(SESSIONS):
        chat_id = path.removeprefix(SESSIONS).split("/")[1]
        if path == database_of(chat_id) and chat_id not in skip:
            with suppress(Unreadable):
                if chat := _read(tree, chat_id, reading.known.get(chat_id)):
                    yield chat


def _read(tree: Tree, chat_id: str, known: Chat | None) -> Chat | None:
    store, folder = tree.store(database_of(chat_id)), f"{SESSIONS}/{chat_id}"
    fingerprint = " ".join(tree.files[path].mark for path in tree.under(folder))
    if known and (known.store, known.fingerprint) == (store, fingerprint):
        return known
    with open_store(tree, chat_id) as blobs:
        if not blobs.blob_ids:
            return None
        tally, outline, damage = blobs.examine()
        has_unread = blobs.has_unread_content(tally)
    meta = tree.json_object(f"{folder}/meta.json")
    return Chat(
        tool=tree.root.tool,
        id=chat_id,
        store=store,
        outline=OutlineRef.to(outline),
        title=as_title(meta.get("name")) or tally.first_prompt,
        created=parse_instant(meta.get("createdAtMs")),
        updated=tree.files[store.path].modified_ns // 1_000_000,
        prompts=tally.prompts,
        messages=len(tally.ids),
        archived=meta.get("isArchived") is True,
        place=f"{store.root}/{folder}",
        # A chat that began in the global database cannot be opened without its rows there.
        remnant=meta.get("origin") != "host-native",
        damage=damage,
        has_unread_content=has_unread,
        fingerprint=fingerprint,
    )
