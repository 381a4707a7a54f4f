"""Writes Cursor's files as Cursor does, and imports nothing from the code under test."""

import base64
import hashlib
import json
import re
import shutil
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import apsw

from tests.support.editor import uri_of
from tests.support.world import sql, write

SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL; PRAGMA user_version = 1; PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE IF NOT EXISTS cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
"""
HEADERS = """
CREATE TABLE IF NOT EXISTS composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER,
  lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER,
  subagentTypeName TEXT, value TEXT);
CREATE INDEX IF NOT EXISTS idx_composerHeaders_1 ON composerHeaders (recency, composerId);
"""
TABS = "workbench.panel.aichat.view.aichat.chatdata"
LAYOUTS = {"linux": ".config", "macos": "Library/Application Support", "windows": "AppData/Roaming"}
TOKEN = "made-up-login-token"
ONE_MORE_ROW = "INSERT INTO cursorDiskKV VALUES ('composer.late', '1')"
SYSTEM_PROMPT = {"role": "system", "content": "You are a coding agent."}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def field(number, payload):
    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    return varint(number << 3 | 2) + varint(len(payload)) + payload


def workspace_id(project):
    return hashlib.md5(project.encode()).hexdigest()


def line(role, text):
    text = f"<user_query>\n{text}\n</user_query>" if role == "user" else text
    return compact({"role": role, "message": {"content": [{"type": "text", "text": text}]}}) + "\n"


def roles(texts):
    return [("assistant" if position % 2 else "user", text) for position, text in enumerate(texts)]


class CursorHome:
    """`era` is where the list of chats is kept: A, B, C or D."""

    def __init__(self, home, era="D", layout="linux", data=None):
        self.home, self.era, self.clock = home, era, 1_780_000_000_000
        self.data = data or home / LAYOUTS[layout] / "Cursor"
        self.database = self.data / "User/globalStorage/state.vscdb"
        self.chats = {}

    def install(self, era=None):
        self.era = era or self.era
        self.database.parent.mkdir(parents=True, exist_ok=True)
        sql(self.database, SCHEMA + (HEADERS if self.era == "D" else ""))
        self.put("cursorAuth/accessToken", TOKEN, "ItemTable")
        if self.era == "D":
            self.put("composer.composerHeaders.migratedToTable", "1")
        if self.era == "C":
            self.put("composer.composerHeaders", {"allComposers": []}, "ItemTable")
        return self

    def reinstall(self, era):
        shutil.rmtree(self.data)
        self.chats.clear()
        return self.install(era)

    def sql(self, statement, *values):
        return sql(self.database, statement, *values)

    def put(self, key, value, table="cursorDiskKV", database=None):
        value = value if value is None or isinstance(value, str | bytes) else compact(value)
        sql(database or self.database, f"INSERT INTO {table} VALUES (?, ?)", key, value)

    def get(self, key, table="cursorDiskKV", database=None):
        rows = sql(database or self.database, f"SELECT value FROM {table} WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def keys(self, pattern):
        return {key for (key,) in self.sql("SELECT key FROM cursorDiskKV WHERE key GLOB ?", pattern)}

    def remove(self, pattern):
        self.sql("DELETE FROM cursorDiskKV WHERE key GLOB ?", pattern)

    @contextmanager
    def editing(self, key, table="cursorDiskKV", database=None, default=None):
        value = self.get(key, table, database) or default
        yield value
        self.put(key, value, table, database)

    def blob(self, data):
        digest = hashlib.sha256(data)
        self.put(f"agentKv:blob:{digest.hexdigest()}", data)
        return digest.digest()

    def workspace(self, project):
        """The path of the project's workspace database."""
        folder = self.data / "User/workspaceStorage" / workspace_id(project)
        if not (folder / "state.vscdb").exists():
            write(folder / "workspace.json", {"folder": uri_of(project)})
            sql(folder / "state.vscdb", SCHEMA)
        return folder / "state.vscdb"

    def transcript(self, chat_id, project="/p/api"):
        slug = re.sub("[^A-Za-z0-9]+", "-", project).strip("-")
        return self.home / f".cursor/projects/{slug}/agent-transcripts/{chat_id}/{chat_id}.jsonl"

    def chat(self, chat_id, *texts, project="/p/api", listed=True, transcript=True, chunked=False, **root):
        """Start a chat. The texts alternate between the user and the assistant."""
        if not self.database.exists():
            self.install()
        self.workspace(project)
        self.clock += 60_000
        root = {"name": f"About {chat_id}", "createdAt": self.clock} | root
        self.chats[chat_id] = {"messages": [], "project": project, "listed": listed, "root": root}
        self.chats[chat_id] |= {"transcript": transcript, "chunked": chunked}
        return self.say(chat_id, *(texts or (f"question {chat_id}", f"answer {chat_id}")))

    def say(self, chat_id, *texts, after=None, **root):
        """Go on with a chat, from its end or from `after` messages, and save it."""
        chat = self.chats[chat_id]
        chat["root"] |= root
        chat["messages"] = chat["messages"][:after]
        for text in texts:
            self.clock += 1000
            chat["messages"].append((f"b{self.clock // 1000}", text))
        if self.era == "A":
            self._save_tab(chat_id)
        else:
            self._save_rows(chat_id)
            if chat["listed"]:
                self.list(chat_id)
        if chat["transcript"] and self.era != "A":
            lines = (line(*message) for message in roles(text for _, text in chat["messages"]))
            write(self.transcript(chat_id, chat["project"]), "".join(lines))
        return chat_id

    def _save_tab(self, chat_id):
        chat = self.chats[chat_id]
        bubbles = [
            {"type": role.replace("assistant", "ai"), "text": t}
            for role, t in roles(t for _, t in chat["messages"])
        ]
        tab = {
            "tabId": chat_id,
            "chatTitle": chat["root"]["name"],
            "lastSendTime": self.clock,
            "bubbles": bubbles,
        }
        with self.editing(TABS, "ItemTable", self.workspace(chat["project"]), {"tabs": []}) as document:
            document["tabs"] = [other for other in document["tabs"] if other["tabId"] != chat_id] + [tab]

    def _save_rows(self, chat_id):
        chat, rows, order = self.chats[chat_id], {}, []

        def blob(data):
            rows[f"agentKv:blob:{hashlib.sha256(data).hexdigest()}"] = data
            return hashlib.sha256(data).digest()

        state = field(1, blob(compact(SYSTEM_PROMPT).encode()))
        for position, (bubble_id, text) in enumerate(chat["messages"]):
            order.append({"bubbleId": bubble_id, "type": 1 + position % 2})
            created = datetime.fromtimestamp(int(bubble_id[1:]), UTC).isoformat()
            rows[f"bubbleId:{chat_id}:{bubble_id}"] = compact(
                {"_v": 3, **order[-1], "text": text, "createdAt": created}
            )
            state += field(
                1, blob(compact({"role": ("user", "assistant")[position % 2], "content": text}).encode())
            )
            if position % 2 == 0:
                state += field(8, blob(field(1, field(1, blob(field(1, compact(text).encode()))))))
        root = {
            "_v": 16,
            "composerId": chat_id,
            "lastUpdatedAt": self.clock,
            "fullConversationHeadersOnly": order,
        }
        root["conversationState"] = "~" + base64.b64encode(state).decode()
        if chat["chunked"]:
            chunks = [order[start : start + 2] for start in range(0, len(order), 2)]
            rows |= {
                f"composerConvHeaders:{chat_id}:{n:06}": compact(chunk) for n, chunk in enumerate(chunks)
            }
            root["headerLog"] = {"chunkSize": 256, "chunkCount": len(chunks), "count": len(order)}
            root["fullConversationHeadersOnly"] = []
        rows[f"composerData:{chat_id}"] = compact(root | chat["root"])
        with closing(apsw.Connection(str(self.database))) as database:
            database.pragma("synchronous", "OFF")
            with database:
                upsert = "INSERT INTO cursorDiskKV VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2"
                database.executemany(upsert, rows.items())

    def list(self, chat_id):
        chat = self.chats[chat_id]
        project, root = chat["project"], chat["root"]
        head = {"type": "head", "composerId": chat_id, "lastUpdatedAt": self.clock}
        head |= {
            name: root[name] for name in ("name", "createdAt", "isArchived", "subagentInfo") if name in root
        }
        if self.era != "B":
            uri = {
                "$mid": 1,
                "fsPath": project,
                "external": uri_of(project),
                "path": project,
                "scheme": "file",
            }
            head["workspaceIdentifier"] = {"id": workspace_id(project), "uri": uri}
        if self.era == "D":
            values = (
                chat_id,
                workspace_id(project),
                root["createdAt"],
                self.clock,
                root.get("isArchived", False),
            )
            self.sql(
                "INSERT OR REPLACE INTO composerHeaders VALUES (?, ?, ?, ?, ?, ?, ?, NULL, '', ?)",
                *values, "subagentInfo" in root, self.clock, compact(head),
            )  # fmt: skip
        else:
            self._edit_list(chat_id, [head])

    def unlist(self, chat_id):
        if self.era == "D":
            self.sql("DELETE FROM composerHeaders WHERE composerId = ?", chat_id)
        else:
            self._edit_list(chat_id, [])

    def _edit_list(self, chat_id, heads):
        with self.editing(
            *self._list_place(self.chats[chat_id]["project"]), {"allComposers": []}
        ) as document:
            document["allComposers"] = [
                h for h in document["allComposers"] if h["composerId"] != chat_id
            ] + heads

    def _list_place(self, project):
        if self.era == "B":
            return "composer.composerData", "ItemTable", self.workspace(project)
        return "composer.composerHeaders", "ItemTable", self.database

    def sidebar(self, project="/p/api"):
        """The heads that a window on the project would list, by chat id."""
        if self.era == "A":
            return {tab["tabId"]: tab for tab in self.get(TABS, "ItemTable", self.workspace(project))["tabs"]}
        if self.era == "D":
            query = "SELECT value FROM composerHeaders WHERE workspaceId = ? AND typeof(value) = 'text'"
            heads = [json.loads(value) for (value,) in self.sql(query, workspace_id(project))]
        else:
            heads = (self.get(*self._list_place(project)) or {}).get("allComposers", [])
        own = (
            head
            for head in heads
            if self.era == "B" or head["workspaceIdentifier"]["id"] == workspace_id(project)
        )
        return {
            head["composerId"]: head
            for head in own
            if isinstance(head["name"], str) and None not in head.values()
        }

    def listed(self):
        return set(self.sidebar())

    def delete(self, chat_id):
        """Remove all of a chat, and the blobs that no other chat uses."""
        project = self.chats[chat_id]["project"]
        if self.era == "A":
            with self.editing(TABS, "ItemTable", self.workspace(project)) as document:
                document["tabs"] = [tab for tab in document["tabs"] if tab["tabId"] != chat_id]
            return
        self.unlist(chat_id)
        self.sql("DELETE FROM cursorDiskKV WHERE key GLOB ? OR key GLOB ?", f"*:{chat_id}", f"*:{chat_id}:*")
        shutil.rmtree(self.transcript(chat_id, project).parent, ignore_errors=True)
        roots = (self.get(key) for key in self.keys("composerData:*"))
        reachable = b"".join(base64.b64decode(root.get("conversationState", "~")[1:]) for root in roots)
        unused = {
            key[13:]: data
            for key, data in self.sql("SELECT * FROM cursorDiskKV WHERE key GLOB 'agentKv:blob:*'")
        }
        while used := [name for name in unused if bytes.fromhex(name) in reachable]:
            reachable = b"".join(unused.pop(name) for name in used)
        self.sql(
            "DELETE FROM cursorDiskKV WHERE substr(key, 14) IN (SELECT value FROM json_each(?))",
            compact(list(unused)),
        )

    def cli_chat(self, chat_id, *texts, project="/p/api", name="New Agent"):
        """Write, or go on with, a chat of the command-line agent. Returns its database."""
        folder = self.home / ".cursor/chats" / workspace_id(project) / chat_id
        write(
            folder / "meta.json", {"schemaVersion": 1, "cwd": project, "updatedAtMs": self.clock + len(texts)}
        )
        store = folder / "store.db"
        sql(
            store,
            "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS blobs (id TEXT PRIMARY KEY, data BLOB)",
        )
        sql(store, "CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT)")

        def blob(data):
            sql(store, "INSERT OR IGNORE INTO blobs VALUES (?, ?)", hashlib.sha256(data).hexdigest(), data)
            return hashlib.sha256(data).digest()

        messages = [SYSTEM_PROMPT, {"role": "user", "content": "<user_info>Linux</user_info>"}]
        messages += [json.loads(line(*message))["message"] | {"role": message[0]} for message in roles(texts)]
        ids = [blob(compact(message).encode()) for message in reversed(messages)][::-1]
        root = blob(b"".join(field(1, blob_id) for blob_id in ids))
        meta = {"agentId": chat_id, "latestRootBlobId": root.hex(), "name": name, "createdAt": self.clock}
        sql(store, "INSERT OR REPLACE INTO meta VALUES ('0', ?)", compact(meta).encode().hex())
        return store


class CursorCliHome:
    """The command-line agent's chats, with the methods that the other apps' homes have."""

    def __init__(self, home):
        self.files, self.folder = CursorHome(home), home / ".cursor/chats" / workspace_id("/p/api")

    def chat(self, chat_id, *texts):
        shutil.rmtree(self.folder / chat_id, ignore_errors=True)
        self.files.cli_chat(chat_id, *texts, name=f"About {chat_id}")
        return chat_id

    def listed(self):
        metas = (sql(store, "SELECT value FROM meta")[0][0] for store in self.folder.glob("*/store.db"))
        return {json.loads(bytes.fromhex(meta))["agentId"] for meta in metas}
