"""`threads.db`, in which each row holds one whole thread."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import apsw
from xxhash import xxh3_64_hexdigest

from backup_tool.apps.zed import thread_json
from backup_tool.apps.zed.sidebar import Listing, Sidebar, folders_in
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, Message, Outline, OutlineRef, Spending, Tally, as_title
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text, row_digest, table_names
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.bombs import most_unpacked
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.fields import count_at, list_at, object_at, objects_at, text_at
from backup_tool.toolkit.refill import refill_by_position

DATABASE, TABLE = "threads/threads.db", "threads"
COLUMNS = ("id", "summary", "updated_at", "data_type", "data")
"""Those that every version has."""

MAX_THREAD = 256 << 20
"""A thread's JSON has to be unpacked whole, so a larger one is stored and restored but not read."""

_LATER_COLUMNS = ("parent_id", "folder_paths", "created_at")
_UNREAD = "whatever it holds"
_REMOTE = "remote://"
"""Marks a folder on another machine, which is not missing for not being here."""


@dataclass(frozen=True)
class Content:
    thread: Json = field(default_factory=dict)
    damage: str | None = None
    may_be_sound: bool = False
    """Zed may well be able to read what chatbak cannot."""

    def outline(self, tally: Tally) -> Outline:
        """One message stands for any that Zed can read and we cannot, so that no restore replaces them."""
        return Outline.of([_UNREAD] if self.may_be_sound else tally.ids, tally=tally)


_UNKNOWN_FORMAT = Content(damage="it is in a format that this chatbak does not know", may_be_sound=True)
_TOO_LARGE = Content(damage="it is too large to read once it is unpacked", may_be_sound=True)


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    if DATABASE not in tree.files:
        earlier_stores = (path for path in tree.under("threads") if path.endswith("/data.mdb"))
        reading.not_understood += (str(tree.root.path / path) for path in earlier_stores)
        return
    sidebar = Sidebar(tree)
    with suppress(Unreadable), tree.database(DATABASE) as connection:
        if not set(COLUMNS) <= set(Table(connection, TABLE).columns):
            if table_names(connection):
                reading.not_understood.append(str(tree.root.path / DATABASE))
            return
        for row in _rows(connection):
            if chat := _read_chat(tree, row, sidebar.listing(row), reading):
                yield chat


def read_messages(tree: Tree, thread_id: str) -> Iterator[Message]:
    yield from thread_json.messages(_thread(tree, thread_id))


def spending(tree: Tree, thread_id: str) -> Spending:
    usage = object_at(_thread(tree, thread_id), "cumulative_token_usage")
    cached = sum(count_at(usage, f"cache_{use}_input_tokens") for use in ("read", "creation"))
    return Spending(count_at(usage, "input_tokens"), count_at(usage, "output_tokens"), cached)


def refilled(live: Row, saved: Row) -> Row | None:
    """Return the live row with the text that was blanked or cut in it put back. None if none was."""
    now, then = _unpack(live).thread, _unpack(saved).thread
    messages = refill_by_position(list_at(now, "messages"), list_at(then, "messages"))
    if messages == list_at(now, "messages"):
        return None
    import zstandard

    data = jsontext.dumps(now | {"messages": messages})
    if text_in(live, "data_type").lower() == "zstd":
        data = zstandard.compress(data)
    return {**live, "data": Text(data) if isinstance(live["data"], Text) else data}


def _thread(tree: Tree, thread_id: str) -> Json:
    with tree.database(DATABASE) as connection:
        contents = [_unpack(row) for row in _rows(connection, "id = CAST(? AS TEXT)", Text.of(thread_id))]
    return contents[0].thread if contents else {}


def _rows(connection: apsw.Connection, condition: str = "id NOT NULL", *values: bytes) -> Iterator[Row]:
    """Every value as bytes. `data` is None if it is too large to load."""
    present = Table(connection, TABLE).columns
    names = [name for name in (*COLUMNS[:-1], *_LATER_COLUMNS) if name in present]
    cells = ", ".join(f"CAST({name} AS BLOB)" for name in names)
    data = f"iif(octet_length(data) > {MAX_THREAD}, NULL, ifnull(CAST(data AS BLOB), x''))"
    for found in connection.execute(f"SELECT {cells}, {data} FROM {TABLE} WHERE {condition}", values):
        yield dict(zip((*names, "data"), found, strict=True))


def _read_chat(tree: Tree, row: Row, listing: Listing, reading: Reading) -> Chat | None:
    chat_id, store = text_in(row, "id"), tree.store(DATABASE)
    fingerprint = row_digest(row) + xxh3_64_hexdigest(ascii(listing).encode())
    if (known := reading.known.get(chat_id)) and (known.store, known.fingerprint) == (store, fingerprint):
        return known
    content = _unpack(row)
    tally = Tally.of(thread_json.messages(content.thread))
    if not tally.ids and not content.damage:
        if not content.thread["messages"]:
            return None
        content = _UNKNOWN_FORMAT
    folders, parent = listing.folders or folders_in(row), text_in(row, "parent_id") or None
    worktrees = objects_at(content.thread, "initial_project_snapshot", "worktree_snapshots")
    began_in = next(iter(worktrees), None)
    project = folders[0] if folders else text_at(began_in, "worktree_path")
    return Chat(
        tool=tree.root.tool,
        id=chat_id,
        store=store,
        outline=OutlineRef.to(content.outline(tally)),
        title=as_title(listing.title or text_in(row, "summary")) or tally.first_prompt,
        project=(_REMOTE * listing.is_remote + project) if project else None,
        branch=text_at(began_in, "git_state", "current_branch") or None,
        created=instant_in(row, "created_at"),
        updated=instant_in(row, "updated_at"),
        prompts=tally.prompts,
        messages=len(tally.ids),
        parent=parent,
        relation="subagent" if parent else None,
        listed=listing.listed,
        archived=listing.archived,
        place="\n".join((store.root, *folders)),
        damage=content.damage,
        has_unread_content=content is _UNKNOWN_FORMAT,
        fingerprint=fingerprint,
    )


def _unpack(row: Row) -> Content:
    encoding, data = text_in(row, "data_type").lower(), row["data"]
    if encoding not in ("json", "zstd"):
        return Content(damage="it is in an encoding that this chatbak does not know", may_be_sound=True)
    if isinstance(data, bytes) and encoding == "zstd":
        data = _decompress(data)
    if not isinstance(data, bytes):
        return _TOO_LARGE
    thread = jsontext.parse_object(data)
    if thread is None:
        return Content(damage="its content cannot be read")
    if not isinstance(thread.get("messages"), list):
        return _UNKNOWN_FORMAT
    return Content(thread)


def _decompress(data: bytes) -> bytes | None:
    """None if it is too large. Zed's frames need not state their size, so they are read as a stream."""
    import zstandard

    unpacked, most = io.BytesIO(), min(MAX_THREAD, most_unpacked(len(data)))
    try:
        with zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True) as stream:
            while block := stream.read(1 << 20):
                unpacked.write(block)
                if unpacked.tell() > most:
                    return None
    except zstandard.ZstdError:
        return b""
    return unpacked.getvalue()
