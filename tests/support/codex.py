"""Writes Codex's files as it does, and imports nothing from the code under test."""

import json
import uuid
from datetime import UTC, datetime

from tests.support.claude_code import append
from tests.support.world import sql, write

MIGRATIONS = """
PRAGMA journal_mode = WAL;
CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, checksum BLOB NOT NULL);
INSERT INTO _sqlx_migrations VALUES (1, x'00');
"""
STATE = """
CREATE TABLE threads (id TEXT PRIMARY KEY, rollout_path TEXT NOT NULL, created_at INTEGER NOT NULL,
  cwd TEXT NOT NULL, archived INTEGER NOT NULL DEFAULT 0, archived_at INTEGER, created_at_ms INTEGER,
  name TEXT, thread_section_id TEXT REFERENCES thread_sections (id));
CREATE TRIGGER fill_ms AFTER INSERT ON threads WHEN NEW.created_at_ms IS NULL
  BEGIN UPDATE threads SET created_at_ms = NEW.created_at * 1000 WHERE id = NEW.id; END;
CREATE TABLE thread_sections (id TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE remote_control_enrollments (server_id TEXT PRIMARY KEY);
"""
HISTORY = """
CREATE TABLE thread_items (thread_id TEXT, item_id TEXT, item_json TEXT, PRIMARY KEY (thread_id, item_id));
CREATE TABLE thread_history_projection_state (thread_id TEXT PRIMARY KEY, next_rollout_byte_offset INTEGER);
"""


class CodexHome:
    def __init__(self, home, mode="paginated", root=".codex", databases=None):
        self.root, self.mode, self.clock = home / root, mode, 1_780_000_000
        folder = databases or self.root
        self.state, self.history = folder / "state_5.sqlite", folder / "thread_history_1.sqlite"
        self.paths, self.bases = {}, {}

    def new_id(self):
        self.clock += 1
        return str(uuid.UUID(int=self.clock << 96))

    def chat(self, name, *texts, day="2026/05/28", fork_of=None, **meta):
        """Start a chat. The texts alternate between the user and the assistant."""
        if not self.state.exists():
            self.state.parent.mkdir(parents=True, exist_ok=True)
            sql(self.state, MIGRATIONS + STATE)
            sql(self.history, MIGRATIONS + HISTORY)
        chat_id = self.new_id()
        path = self.root / f"sessions/{day}/rollout-{day.replace('/', '-')}T20-26-40-{chat_id}.jsonl"
        if fork_of:
            meta |= {"forked_from_id": fork_of, "history_base": self.end_of(fork_of)}
        self.begin(chat_id, path, meta)
        row = (chat_id, str(path), self.clock, f"About {name}")
        sql(
            self.state,
            "INSERT INTO threads (id, rollout_path, created_at, cwd, name) VALUES (?, ?, ?, '/p', ?)",
            *row,
        )
        append(self.root / "session_index.jsonl", {"id": chat_id, "thread_name": f"About {name}"})
        return self.say(chat_id, *(texts or (f"question {name}", f"answer {name}")))

    def begin(self, chat_id, path, meta):
        self.paths[chat_id], self.bases[path] = (
            path,
            meta.get("history_base", {}).get("end_ordinal_exclusive", 0),
        )
        meta = {"id": chat_id, "session_id": chat_id, "cwd": "/p", "history_mode": self.mode} | meta
        self.record(chat_id, "session_meta", meta)

    def end_of(self, chat_id):
        path = self.paths[chat_id]
        ends = {"end_ordinal_exclusive": self.next_ordinal(path), "end_byte_offset": path.stat().st_size}
        return {"thread_id": path.stem[-36:], **ends}

    def next_ordinal(self, path):
        return self.bases[path] + (path.read_bytes().count(b"\n") if path.exists() else 0)

    def record(self, chat_id, kind, payload):
        self.clock += 1
        path = self.paths[chat_id]
        record = {"timestamp": datetime.fromtimestamp(self.clock, UTC).isoformat(), "type": kind}
        record |= {"ordinal": self.next_ordinal(path)} if self.mode == "paginated" else {}
        append(path, record | {"payload": payload})

    def say(self, chat_id, *texts):
        path = self.paths[chat_id]
        for position, text in enumerate(texts):
            speaker, content = ("User", "Agent")[position % 2], [{"type": "text", "text": text}]
            role = ("user", "assistant")[position % 2]
            self.record(chat_id, "response_item", {"type": "message", "role": role, "content": content})
            if self.mode == "legacy":
                self.record(chat_id, "event_msg", {"type": f"{speaker.lower()}_message", "message": text})
                continue
            item = {"type": f"{speaker}Message", "content": content}
            self.record(chat_id, "event_msg", {"type": "item_completed", "thread_id": chat_id, "item": item})
            if not self.history.exists():  # Codex makes it anew
                sql(self.history, MIGRATIONS + HISTORY)
            sql(
                self.history,
                "INSERT INTO thread_items VALUES (?, ?, ?)",
                path.stem[-36:],
                self.clock,
                json.dumps(item),
            )
            progress = "INSERT OR REPLACE INTO thread_history_projection_state VALUES (?, ?)"
            sql(self.history, progress, path.stem[-36:], path.stat().st_size)
        return chat_id

    def revert(self, chat_id, end):
        """Go back to an earlier `end_of`, in a new file."""
        path = self.paths[chat_id].with_name(f"rollout-2026-05-28T21-00-00-{chat_id}_{self.new_id()}.jsonl")
        self.begin(chat_id, path, {"history_base": end})
        self.update(chat_id, rollout_path=str(path))

    def archive(self, chat_id):
        (self.root / "archived_sessions").mkdir(exist_ok=True)
        path = self.paths[chat_id].rename(self.root / "archived_sessions" / self.paths[chat_id].name)
        self.paths[chat_id] = path
        self.update(chat_id, rollout_path=str(path), archived=1, archived_at=self.clock)

    def update(self, chat_id, **columns):
        for column, value in columns.items():
            sql(self.state, f"UPDATE threads SET {column} = ? WHERE id = ?", value, chat_id)

    def delete(self, chat_id):
        for path in list(self.root.rglob(f"rollout-*{chat_id}*")):
            path.unlink()
            for table in ("thread_items", "thread_history_projection_state"):
                sql(self.history, f"DELETE FROM {table} WHERE thread_id = ?", path.name.split(".")[0][-36:])
        sql(self.state, "DELETE FROM threads WHERE id = ?", chat_id)
        names = self.root / "session_index.jsonl"
        write(
            names,
            b"".join(line for line in names.read_bytes().splitlines(True) if chat_id.encode() not in line),
        )

    def listed(self):
        rows = sql(self.state, "SELECT id, rollout_path FROM threads WHERE name NOT NULL")
        return {chat_id for chat_id, path in rows if path in map(str, self.root.rglob("*.jsonl"))}

    def plant_credentials(self, secret):
        for name in ("auth.json", ".credentials.json", ".env", "config.toml", "shell_snapshots/s.sh"):
            write(self.root / name, secret)
        sql(self.state, "INSERT INTO remote_control_enrollments VALUES (?)", secret)
