"""Writes chats as OpenCode 1, OpenCode 2 and Kilo 7 do, in the columns that matter."""

import hashlib
import json
import shutil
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
CREATE TABLE credential (id text PRIMARY KEY, value text NOT NULL);
CREATE TABLE migration (id TEXT PRIMARY KEY, time_completed INTEGER NOT NULL);
CREATE INDEX message_session ON message (session_id, time_created, id);
CREATE INDEX part_message ON part (message_id, id);
CREATE INDEX part_session ON part (session_id);
INSERT INTO migration VALUES ('first', 1);
INSERT INTO project VALUES ('global', '/');
"""
KILO_TABLES = """
CREATE TABLE kilo_board (root_session_id text PRIMARY KEY REFERENCES session ON DELETE CASCADE,
    objective text);
CREATE TABLE kilo_board_message (id text PRIMARY KEY, body text NOT NULL,
    board_root_session_id text NOT NULL REFERENCES kilo_board ON DELETE CASCADE);
CREATE TABLE event (id text PRIMARY KEY, aggregate_id text NOT NULL, type text NOT NULL, data text NOT NULL);
"""
VERSION_2_TABLES = """
CREATE TABLE kv (key text PRIMARY KEY, value text NOT NULL, time_updated integer NOT NULL);
CREATE TABLE event_sequence (aggregate_id text PRIMARY KEY, seq integer NOT NULL);
CREATE TABLE session_v2 (id text PRIMARY KEY, project_id text NOT NULL REFERENCES project, parent_id text,
    directory text NOT NULL, title text, time_created integer NOT NULL, time_archived integer,
    time_updated integer, time_idle integer);
CREATE TABLE session_message (id text PRIMARY KEY,
    session_id text NOT NULL REFERENCES session_v2 ON DELETE CASCADE,
    type text NOT NULL, seq integer NOT NULL, time_created integer NOT NULL, time_updated integer NOT NULL,
    data text NOT NULL);
CREATE UNIQUE INDEX session_message_seq ON session_message (session_id, seq);
CREATE TABLE session_part (message_id text NOT NULL REFERENCES session_message ON DELETE CASCADE,
    session_id text NOT NULL, ordinal integer NOT NULL, time_updated integer NOT NULL, data text NOT NULL,
    PRIMARY KEY (message_id, ordinal));
CREATE TABLE session_inbox (id text PRIMARY KEY,
    session_id text NOT NULL REFERENCES session_v2 ON DELETE CASCADE,
    type text NOT NULL, payload text NOT NULL);
CREATE TABLE blob (hash text PRIMARY KEY, data blob NOT NULL);
CREATE TABLE blob_ref (session_id text NOT NULL REFERENCES session_v2 ON DELETE CASCADE, hash text NOT NULL,
    PRIMARY KEY (session_id, hash));
CREATE TABLE schedule (id text PRIMARY KEY, session_id text REFERENCES session_v2 ON DELETE CASCADE,
    action text);
"""
FOLDER = "/work/café"


def project_id(folder):
    return hashlib.sha1(f"directory:{folder}".encode()).hexdigest()


class OpenCodeHome:
    name, schema = "opencode", SCHEMA

    def __init__(self, home):
        self.root = home / ".local/share" / self.name
        self.database = self.root / f"{self.name}.db"
        self._times = count(1_780_000_000_000)

    def create(self):
        if not self.database.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            sql(self.database, self.schema)

    def chat(self, name, *texts):
        self.create()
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
        sql(self.database, "REPLACE INTO credential VALUES ('mine', ?)", secret)
        sql(self.database, "REPLACE INTO session_share VALUES ('ses_c', ?)", secret)
        for name in ("auth.json", "mcp-auth.json", "storage/session_share/ses_c.json"):
            write(self.root / name, secret)


class Kilo7Home(OpenCodeHome):
    name, schema = "kilo", SCHEMA + KILO_TABLES


class OpenCode2Home(OpenCodeHome):
    """A home that never had version 1. It keeps the table of shares, for the sake of `plant_credentials`."""

    schema = f"{SCHEMA} {VERSION_2_TABLES} DROP TABLE part; DROP TABLE message; DROP TABLE session"

    def chat(self, name, *texts):
        self.create()
        self._add_session(chat := f"ses_{name}", f"About {name}", next(self._times))
        self.say(chat, *(texts or (name, "Done.")))
        return chat

    def say(self, chat, *texts):
        """Each reply ends a turn. The numbers leave the gaps that events without a row do."""
        for number, text in enumerate(texts):
            if number % 2:
                self.add(
                    chat, "assistant", {"content": [{"type": "text", "text": text}], "time": {"streamed": 1}}
                )
                self.add(chat, "idle", {"outcome": "succeeded"}, events=5)
            else:
                self.add(chat, "user", {"text": text}, events=3)

    def add(self, chat, kind, data, events=1, message=None):
        time = next(self._times)
        statements = """BEGIN;
            INSERT INTO event_sequence VALUES (:chat, :events - 1)
                ON CONFLICT DO UPDATE SET seq = seq + :events;
            INSERT INTO session_message SELECT :id, :chat, :kind, seq, :time, :time, :data
                FROM event_sequence WHERE aggregate_id = :chat;
            UPDATE session_v2 SET time_updated = :time, time_idle = :time WHERE id = :chat AND :is_new;
            COMMIT"""
        values = {"chat": chat, "kind": kind, "events": events, "time": time, "data": json.dumps(data)}
        with closing(apsw.Connection(str(self.database))) as database:
            database.pragma("synchronous", "OFF")
            database.execute(statements, values | {"id": message or f"msg_{time}", "is_new": not message})
        return message or f"msg_{time}"

    def delete(self, chat):
        sql(self.database, "PRAGMA foreign_keys = ON; DELETE FROM session_v2 WHERE id = ?", chat)
        sql(self.database, "DELETE FROM event_sequence WHERE aggregate_id = ?", chat)

    def listed(self):
        """Those that it can also go on with."""
        assert sql(self.database, "SELECT id FROM migration") == [("first",)]
        query = """SELECT s.id, project_id, directory FROM session_v2 s JOIN project p ON project_id = p.id
                   JOIN event_sequence ON aggregate_id = s.id
                   WHERE seq >= (SELECT max(seq) FROM session_message WHERE session_id = s.id)"""
        return {chat for chat, project, folder in sql(self.database, query) if project == project_id(folder)}

    def _add_session(self, chat, title, time, updated=None):
        sql(self.database, "REPLACE INTO project VALUES (?, ?)", project_id(FOLDER), FOLDER)
        row = chat, project_id(FOLDER), FOLDER, title, time, updated
        sql(self.database, "INSERT INTO session_v2 VALUES (?, ?, NULL, ?, ?, ?, NULL, ?, NULL)", *row)


class UpgradedHome(OpenCode2Home):
    """Each chat is begun in version 1 and then converted, so it has frozen rows."""

    schema = SCHEMA

    def __init__(self, home):
        super().__init__(home)
        self.version_1 = OpenCodeHome(home)
        self.version_1._times = self._times

    def chat(self, name, *texts):
        chat = self.version_1.chat(name, *texts)
        self.upgrade(chat)
        return chat

    def upgrade(self, *chats):
        if not sql(self.database, "SELECT 1 FROM sqlite_schema WHERE name = 'kv'"):
            sql(self.database, VERSION_2_TABLES)
        for chat in chats:
            query = "SELECT title, time_created, time_updated FROM session WHERE id = ?"
            self._add_session(chat, *sql(self.database, query, chat)[0])
            query = """SELECT m.id, m.data ->> 'role', group_concat(p.data ->> 'text', char(10, 10))
                       FROM message m JOIN part p ON message_id = m.id
                       WHERE m.session_id = ? AND p.data ->> 'ignored' IS NULL GROUP BY m.id"""
            for message, role, text in sql(self.database, query, chat):
                data = {"text": text} if role == "user" else {"content": [{"type": "text", "text": text}]}
                self.add(chat, role, data, message=message)
        self.set_progress({"phase": "completed"})

    def set_progress(self, value):
        sql(
            self.database,
            "REPLACE INTO kv VALUES ('migration.v1-v2', ?, ?)",
            json.dumps(value),
            next(self._times),
        )

    def listed(self):
        """Without this row, it would convert the frozen rows again, over all that was said since."""
        assert sql(self.database, "SELECT value ->> 'phase' FROM kv") == [("completed",)]
        return super().listed()


class JsonFilesHome(OpenCodeHome):
    """From before the database."""

    def chat(self, name, *texts):
        chat, time = f"ses_{name}", next(self._times)
        info = {"id": chat, "title": f"About {name}", "directory": FOLDER, "time": {"created": time}}
        write(self.root / "storage/project/global.json", {"id": "global", "worktree": "/"})
        write(self.root / f"storage/session/global/{chat}.json", info)
        self.say(chat, *(texts or (name, "Done.")))
        return chat

    def say(self, chat, *texts):
        for number, text in enumerate(texts):
            time, role = next(self._times), ("user", "assistant")[number % 2]
            head = {"id": f"msg_{time}", "sessionID": chat, "role": role, "time": {"created": time}}
            write(self.root / f"storage/message/{chat}/msg_{time}.json", head)
            write(self.root / f"storage/part/msg_{time}/prt_{time}.json", {"type": "text", "text": text})

    def delete(self, chat):
        for message in (self.root / "storage/message" / chat).iterdir():
            shutil.rmtree(self.root / "storage/part" / message.stem)
        shutil.rmtree(self.root / "storage/message" / chat)
        (self.root / f"storage/session/global/{chat}.json").unlink()

    def listed(self):
        return {path.stem for path in self.root.glob("storage/session/*/*.json")}

    def plant_credentials(self, secret):
        for name in ("auth.json", "mcp-auth.json", "storage/session_share/ses_c.json"):
            write(self.root / name, secret)
