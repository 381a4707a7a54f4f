"""Writes chats as OpenCode does, in the columns that matter."""

import json
from contextlib import closing
from itertools import count

import apsw

from tests.support.world import sql, write

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE account (id text PRIMARY KEY, access_token text NOT NULL);
CREATE TABLE project (id text PRIMARY KEY, worktree text NOT NULL);
CREATE TABLE message (id text PRIMARY KEY, session_id text NOT NULL REFERENCES session ON DELETE CASCADE,
    time_created integer NOT NULL, time_updated integer NOT NULL, data text NOT NULL);
CREATE TABLE part (id text PRIMARY KEY, message_id text NOT NULL REFERENCES message ON DELETE CASCADE,
    session_id text NOT NULL, time_updated integer NOT NULL, data text NOT NULL);
CREATE TABLE session (id text PRIMARY KEY, project_id text NOT NULL REFERENCES project, parent_id text,
    directory text NOT NULL, title text NOT NULL, time_created integer NOT NULL, time_archived integer,
    time_updated integer);
CREATE TABLE session_share (session_id text PRIMARY KEY, secret text NOT NULL);
CREATE TABLE migration (id TEXT PRIMARY KEY, time_completed INTEGER NOT NULL);
CREATE INDEX message_session ON message (session_id, time_created, id);
CREATE INDEX part_message ON part (message_id, id);
CREATE INDEX part_session ON part (session_id);
INSERT INTO migration VALUES ('first', 1);
INSERT INTO project VALUES ('global', '/');
"""


class OpenCodeHome:
    def __init__(self, home):
        self.root = home / ".local/share/opencode"
        self.database = self.root / "opencode.db"
        self._times = count(1_780_000_000_000)

    def chat(self, name, *texts):
        if not self.database.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            sql(self.database, SCHEMA)
        row = (f"ses_{name}", f"About {name}", next(self._times))
        values = "?, 'global', NULL, '/work/café', ?, ?, NULL, NULL"
        sql(self.database, f"INSERT INTO session VALUES ({values})", *row)
        self.say(row[0], *(texts or (name, "Done.")))
        return row[0]

    def say(self, chat, *texts):
        with closing(apsw.Connection(str(self.database))) as database:
            database.execute("PRAGMA synchronous = OFF; BEGIN")
            for number, text in enumerate(texts):
                time, head = next(self._times), json.dumps({"role": ("user", "assistant")[number % 2]})
                message, part = f"msg_{time}", json.dumps({"type": "text", "text": text})
                database.execute(
                    "INSERT INTO message VALUES (?, ?, ?, ?, ?)", (message, chat, time, time, head)
                )
                database.execute(
                    "INSERT INTO part VALUES (?, ?, ?, ?, ?)", (f"prt_{time}", message, chat, time, part)
                )
                database.execute("UPDATE session SET time_updated = ? WHERE id = ?", (time, chat))
            database.execute("COMMIT")

    def delete(self, chat):
        sql(self.database, "PRAGMA foreign_keys = ON; DELETE FROM session WHERE id = ?", chat)

    def listed(self):
        assert sql(self.database, "SELECT id FROM migration") == [("first",)]
        return {
            chat
            for (chat,) in sql(
                self.database, "SELECT s.id FROM session s JOIN project p ON project_id = p.id"
            )
        }

    def plant_credentials(self, secret):
        sql(self.database, "REPLACE INTO account VALUES ('me', ?)", secret)
        sql(self.database, "REPLACE INTO session_share VALUES ('ses_c', ?)", secret)
        for name in ("auth.json", "mcp-auth.json", "storage/session_share/ses_c.json"):
            write(self.root / name, secret)
