"""`threads.db`, in which each row holds one whole thread as JSON, usually compressed with zstd."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import apsw

from backup_tool.apps.zed.layout import THREADS, THREADS_DATABASE
from backup_tool.model.refill import refill_by_position
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.bombs import most_unpacked
from backup_tool.toolkit.cells import text_in
from backup_tool.toolkit.fields import list_at

COLUMNS = ("id", "summary", "updated_at", "data_type", "data")
"""The columns that every version has."""

MAX_THREAD = 256 << 20
"""A thread's JSON has to be unpacked whole, so a larger one is stored and restored but not read."""

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)")
_LATER_COLUMNS = ("parent_id", "folder_paths", "created_at")


@dataclass(frozen=True)
class ThreadContent:
    """A thread's JSON, or why it cannot be read."""

    thread: Json = field(default_factory=dict)
    damage: str | None = None
    may_be_sound: bool = False
    """Zed may well be able to read what chatbak cannot."""


UNKNOWN_FORMAT = ThreadContent(damage="it is in a format that this chatbak does not know", may_be_sound=True)
_TOO_LARGE = ThreadContent(damage="it is too large to read once it is unpacked", may_be_sound=True)


def refilled(live: Row, saved: Row) -> Row | None:
    """Return the live row with the text that was blanked or cut in it put back. None if none was."""
    now, then = unpack(live).thread, unpack(saved).thread
    messages = refill_by_position(list_at(now, "messages"), list_at(then, "messages"))
    if messages == list_at(now, "messages"):
        return None
    return with_thread(live, now | {"messages": messages})


def retitled(row: Row, title: str) -> Row:
    """Return the row with another title. Whenever Zed saves a thread, it takes that from the content."""
    if thread := unpack(row).thread:
        row = with_thread(row, thread | {"title" if "title" in thread else "summary": title})
    return {**row, "summary": Text(title.encode("utf-8", "replace"))}


def with_thread(row: Row, thread: Json) -> Row:
    """Return the row with other content, in the encoding that it has."""
    import zstandard

    data = jsontext.dumps(thread)
    if text_in(row, "data_type").lower() == "zstd":
        data = zstandard.compress(data)
    return {**row, "data": Text(data) if isinstance(row["data"], Text) else data}


def read_thread(tree: Tree, thread_id: str) -> Json:
    with tree.database(THREADS_DATABASE) as connection:
        contents = [unpack(row) for row in read_rows(connection, "id = CAST(? AS TEXT)", Text.of(thread_id))]
    return contents[0].thread if contents else {}


def with_bad_times(connection: apsw.Connection) -> list[Row]:
    """Return the id and time of each thread whose time Zed cannot parse. One empties its history."""
    found = connection.execute(
        f"SELECT CAST(id AS BLOB), CAST(updated_at AS BLOB) FROM {THREADS} WHERE id NOT NULL"
    )
    rows = ({"id": Text(thread_id), "updated_at": time} for thread_id, time in found)
    return [row for row in rows if not _RFC_3339.fullmatch(text_in(row, "updated_at"))]


def read_rows(connection: apsw.Connection, condition: str = "id NOT NULL", *values: bytes) -> Iterator[Row]:
    """Yield the rows with every value as bytes. `data` is None if it is too large to load."""
    present = Table(connection, THREADS).columns
    names = [name for name in (*COLUMNS[:-1], *_LATER_COLUMNS) if name in present]
    cells = ", ".join(f"CAST({name} AS BLOB)" for name in names)
    data = f"iif(octet_length(data) > {MAX_THREAD}, NULL, ifnull(CAST(data AS BLOB), x''))"
    for found in connection.execute(f"SELECT {cells}, {data} FROM {THREADS} WHERE {condition}", values):
        yield dict(zip((*names, "data"), found, strict=True))


def unpack(row: Row) -> ThreadContent:
    encoding, data = text_in(row, "data_type").lower(), row["data"]
    if encoding not in ("json", "zstd"):
        return ThreadContent(damage="it is in an encoding that this chatbak does not know", may_be_sound=True)
    if isinstance(data, bytes) and encoding == "zstd":
        data = _decompress(data)
    if not isinstance(data, bytes):
        return _TOO_LARGE
    thread = jsontext.parse_object(data)
    if thread is None:
        return ThreadContent(damage="its content cannot be read")
    if not isinstance(thread.get("messages"), list):
        return UNKNOWN_FORMAT
    return ThreadContent(thread)


def _decompress(data: bytes) -> bytes | None:
    """Return None if it is too large. Zed's frames need not state their size, so this reads a stream."""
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
