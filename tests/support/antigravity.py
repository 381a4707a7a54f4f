"""Writes Antigravity's stores as it does. It imports nothing from the code under test."""

import base64
import hashlib
import json
import re
import shutil
import uuid
from datetime import UTC, datetime

from tests.support.editor import SETTINGS
from tests.support.world import sql, write

KEY = "antigravityUnifiedStateSync.trajectorySummaries"
FOLDER_URI = "file:///work/my%20sh%C3%B6p"
START = 1_782_641_384
UUID = re.compile(rb"\x0a\x24([0-9a-f-]{36})\x12")

# (folder, format of a conversation, lists, the editor's name)
PRODUCTS = {
    "first-ide": ("antigravity", "pb", {"editor"}, "Antigravity"),
    "ide": ("antigravity-ide", "db", {"editor"}, "Antigravity IDE"),
    "early-desktop": ("antigravity", "pb", {"agyhub"}, "Antigravity"),
    "desktop": ("antigravity", "db", {"agyhub", "table"}, "Antigravity"),
    "cli": ("antigravity-cli", "db", {"jetbox", "table"}, "Antigravity"),
    "acp": ("antigravity-acp", "db", set(), "Antigravity"),
}
_CONVERSATION = """PRAGMA journal_mode = WAL; BEGIN;
    CREATE TABLE steps (idx integer PRIMARY KEY, step_type integer NOT NULL DEFAULT 0, step_payload blob);
    CREATE TABLE trajectory_metadata_blob (id text DEFAULT "main", data blob, PRIMARY KEY (id)); COMMIT"""
_SUMMARIES = """CREATE TABLE IF NOT EXISTS conversation_summaries (conversation_id text PRIMARY KEY,
        title text NOT NULL DEFAULT "", last_modified_time datetime NOT NULL, workspace_uris text NOT NULL,
        parent_conversation_id text NOT NULL DEFAULT "", raw_summary blob);
    CREATE VIRTUAL TABLE IF NOT EXISTS conversations_fts USING fts5(title)"""


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def proto(*fields):
    """From (number, value) pairs."""
    wire = b""
    for number, value in fields:
        if isinstance(value, int):
            wire += varint(number * 8) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            wire += varint(number * 8 + 2) + varint(len(data)) + data
    return wire


def id_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def summary(title, folder=FOLDER_URI):
    """With a varint and a fixed-width field that no reader knows."""
    workspace = proto((1, folder), (2, folder), (4, "fix/räce"))
    known = proto((1, title), (3, proto((1, START + 60))), (7, proto((1, START))), (9, workspace))
    return known + proto((17, proto((18, "shop"))), (99, 7)) + varint(98 * 8 + 5) + b"\x01\x02\x03\x04"


def log_line(index, kind, content=None, time=START, **fields):
    when = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    line = {"step_index": index, "type": kind, "status": "DONE", "created_at": when, **fields}
    return json.dumps(line | ({} if content is None else {"content": content})) + "\n"


def time_of(number, text):
    """A different message at the same place was written at a different time."""
    return START + number + hashlib.sha256(text.encode()).digest()[0] % 50


class AntigravityHome:
    def __init__(self, home, product="desktop", layout="linux"):
        folder, self.format, self.lists, editor = PRODUCTS[product]
        self.gemini, self.root = home / ".gemini", home / ".gemini" / folder
        self.state = home / SETTINGS[layout] / editor / "User/globalStorage/state.vscdb"
        self.table = self.root / "conversation_summaries.db"
        self.file = self.root / f"{'jetbox' if 'jetbox' in self.lists else 'agyhub'}_summaries_proto.pb"

    def conversation(self, chat_id):
        return self.root / f"conversations/{chat_id}.{self.format}"

    def log(self, chat_id, name="transcript.jsonl"):
        return self.root / f"brain/{chat_id}/.system_generated/logs/{name}"

    def chat(self, name, *texts, log=True, listed=True, parent=""):
        chat_id, path = id_of(name), self.conversation(id_of(name))
        if self.format == "pb":
            write(path, hashlib.shake_128(repr((name, texts)).encode()).digest(600 + 100 * len(texts)))
        else:
            self._write_steps(write(path, b""), texts, f"About {name}", parent)
        if log:
            lines = (
                log_line(n, "PLANNER_RESPONSE", text, time_of(n, text))
                if n % 2
                else log_line(
                    n, "USER_INPUT", f"<USER_REQUEST>\n{text}\n</USER_REQUEST>\n<X/>", time_of(n, text)
                )
                for n, text in enumerate(texts)
            )
            write(self.log(chat_id), "".join(lines))
        write(self.gemini / "config/projects/shop.json", {"id": "shop", "name": "Shop"})
        if listed:
            self.enlist(chat_id, f"About {name}")
        return chat_id

    def _write_steps(self, path, texts, title, parent):
        steps = [
            (15, time_of(n, t), (20, proto((1, t)))) if n % 2 else (14, time_of(n, t), (19, proto((2, t))))
            for n, t in enumerate(texts)
        ]
        sql(path, _CONVERSATION)
        for index, (kind, time, body) in enumerate([*steps, (23, START, (30, proto((4, title))))]):
            payload = proto((1, kind), (4, 3), (5, proto((1, proto((1, time), (2, 5_000_000))))), body)
            sql(path, "INSERT INTO steps VALUES (?, ?, ?)", index, kind, payload)
        sql(
            path,
            "INSERT INTO trajectory_metadata_blob (data) VALUES (?)",
            proto((2, proto((1, START))), (5, parent)),
        )

    def enlist(self, chat_id, title, folder=FOLDER_URI):
        self.unlist(chat_id)
        raw = summary(title, folder)
        if "editor" in self.lists:
            entry = proto((1, chat_id), (2, proto((1, base64.b64encode(raw)))), (50, "unknown"))
            self.set_value(base64.b64encode(self.packed() + proto((1, entry))).decode())
        elif self.lists:
            write(self.file, self.packed() + proto((1, proto((1, chat_id), (2, raw), (50, "unknown")))))
        if "table" in self.lists:
            if not self.table.exists():
                sql(write(self.table, b""), f"BEGIN; {_SUMMARIES}; COMMIT")
            row = chat_id, title, "2026-06-28 10:10:44.5+00:00", json.dumps([folder]), raw
            sql(self.table, "INSERT INTO conversation_summaries VALUES (?, ?, ?, ?, '', ?)", *row)

    def unlist(self, chat_id):
        rest = b"".join(wire for other, wire in self.entries().items() if other != chat_id)
        if "editor" in self.lists:
            self.set_value(base64.b64encode(rest).decode())
        elif self.lists:
            write(self.file, rest)
        if "table" in self.lists and self.table.exists():
            sql(self.table, "DELETE FROM conversation_summaries WHERE conversation_id = ?", chat_id)

    def set_value(self, value, key=KEY):
        if not self.state.exists():
            table = "ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
            sql(write(self.state, b""), f"CREATE TABLE {table}")
        sql(self.state, "INSERT INTO ItemTable VALUES (?, ?)", key, value)

    def packed(self):
        if "editor" not in self.lists:
            return self.file.read_bytes() if self.file.exists() else b""
        rows = (
            sql(self.state, "SELECT value FROM ItemTable WHERE key = ?", KEY) if self.state.exists() else []
        )
        return base64.b64decode(rows[0][0]) if rows else b""

    def entries(self):
        """The bytes of each entry in the protobuf list, all of which must parse."""
        data, entries = self.packed(), {}
        while data:
            assert data[0] == 0x0A
            width, length = (2, data[1]) if data[1] < 128 else (3, data[1] - 128 + data[2] * 128)
            assert len(data) >= width + length
            chat_id = UUID.match(data, width)[1].decode()
            assert chat_id not in entries
            entries[chat_id], data = data[: width + length], data[width + length :]
        return entries

    def delete(self, chat_id):
        self.conversation(chat_id).unlink()
        shutil.rmtree(self.root / "brain" / chat_id, ignore_errors=True)
        self.unlist(chat_id)

    def listed(self):
        """Also checks that the lists agree, and that every entry has its conversation."""
        stored = {path.stem for path in self.root.glob(f"conversations/*.{self.format}")}
        entries = set(self.entries()) if self.lists else stored
        if "table" in self.lists:
            assert entries == {
                i for (i,) in sql(self.table, "SELECT conversation_id FROM conversation_summaries")
            }
        assert entries <= stored
        return entries

    def plant_credentials(self, secret):
        self.set_value(secret, "antigravityAuthStatus")
        for path in (
            self.gemini / "oauth_creds.json",
            self.root / "mcp_config.json",
            self.root / "daemon/ls.json",
        ):
            write(path, secret)
        write(self.gemini / "antigravity-browser-profile/Default/Cookies", secret)
