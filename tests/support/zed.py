"""Writes Zed's stores as Zed does. It imports nothing from the code under test."""

import json
import uuid

import zstandard

from tests.support.world import sql, write

LAYOUTS = {
    "linux": ".local/share/zed",
    "flatpak": ".var/app/dev.zed.Zed/data/zed",
    "macos": "Library/Application Support/Zed",
    "windows": "AppData/Local/Zed",
    "windows-roaming": "AppData/Roaming/Zed",
}
VERSIONS = ("0.3.0", "0.2.0", "0.1.0", None)
TIME = "2026-07-19T09:00:02.123456789+00:00"
PROJECT = "/work/my shöp"

FIRST_COLUMNS = """id TEXT PRIMARY KEY, summary TEXT NOT NULL, updated_at TEXT NOT NULL,
                   data_type TEXT NOT NULL, data BLOB NOT NULL"""
LATER_COLUMNS = ", parent_id TEXT, folder_paths TEXT, folder_paths_order TEXT, created_at TEXT"
_BOTH_SIDEBARS = """agent_id TEXT, title TEXT NOT NULL, updated_at TEXT NOT NULL, created_at TEXT,
                    folder_paths TEXT, folder_paths_order TEXT"""
SIDEBARS = {
    "early": f"session_id TEXT PRIMARY KEY, {_BOTH_SIDEBARS}",
    "current": f"""thread_id BLOB PRIMARY KEY, session_id TEXT, {_BOTH_SIDEBARS}, archived INTEGER DEFAULT 0,
                   main_worktree_paths TEXT, main_worktree_paths_order TEXT, remote_connection TEXT,
                   interacted_at TEXT, title_override TEXT""",
}


def insert(path, table, row):
    """Into the columns that the table has."""
    columns = [name for (name,) in sql(path, "SELECT name FROM pragma_table_info(?)", table) if name in row]
    marks = ", ".join("?" * len(columns))
    sql(path, f"REPLACE INTO {table} ({', '.join(columns)}) VALUES ({marks})", *(row[c] for c in columns))


def streamed(data):
    """A zstd frame that does not state its size, like Zed's."""
    compressor = zstandard.ZstdCompressor().compressobj()
    return compressor.compress(data) + compressor.flush()


def message(number, text, version):
    is_user = number % 2 == 0
    if version == "0.3.0":
        if is_user:
            return {"User": {"id": str(uuid.uuid4()), "content": [{"Text": text}]}}
        return {"Agent": {"content": [{"Text": text}], "tool_results": {}}}
    words = {"segments": [{"type": "text", "text": text}]} if version else {"text": text}
    return {"id": number, "role": "user" if is_user else "assistant", **words}


class ZedHome:
    def __init__(self, home, layout="linux", version="0.3.0", sidebar="current"):
        self.data, self.version, self.sidebar_era = home / LAYOUTS[layout], version, sidebar
        self.threads, self.state = self.data / "threads/threads.db", self.data / "db/0-stable/db.sqlite"

    def start(self):
        """Create what is missing, as Zed does."""
        if not self.threads.exists():
            later = LATER_COLUMNS if self.sidebar_era else ""
            sql(write(self.threads, b""), f"CREATE TABLE threads ({FIRST_COLUMNS}{later})")
        if not self.state.exists():
            statements = ["CREATE TABLE kv_store (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT"]
            if self.sidebar_era:
                statements.append(f"CREATE TABLE sidebar_threads ({SIDEBARS[self.sidebar_era]}) STRICT")
            sql(write(self.state, b""), "PRAGMA journal_mode = WAL")
            sql(self.state, "CREATE TABLE migrations (domain TEXT, step INTEGER, migration TEXT)")
            for step, statement in enumerate(statements):
                sql(self.state, f"{statement}; INSERT INTO migrations VALUES ('db', ?, ?)", step, statement)

    def chat(self, chat_id, *texts, parent=None, folders=PROJECT, **fields):
        self.start()
        title, version = f"About {chat_id}", self.version
        messages = [message(number, text, version) for number, text in enumerate(texts)]
        thread = {
            "title" if version == "0.3.0" else "summary": title,
            "messages": messages,
            "updated_at": TIME,
        }
        data = json.dumps(thread | ({"version": version} if version else {}) | fields)
        content = ("zstd", streamed(data.encode())) if version in ("0.3.0", "0.2.0") else ("json", data)
        both = {"updated_at": TIME, "created_at": TIME, "folder_paths": folders, "folder_paths_order": "0"}
        row = {
            "id": chat_id,
            "summary": title,
            "data_type": content[0],
            "data": content[1],
            "parent_id": parent,
        }
        insert(self.threads, "threads", row | both)
        if self.sidebar_era and not parent:
            entry = {"thread_id": uuid.uuid5(uuid.NAMESPACE_OID, chat_id).bytes, "session_id": chat_id}
            insert(
                self.state, "sidebar_threads", entry | both | {"title": title, "main_worktree_paths": folders}
            )
        return chat_id

    def delete(self, chat_id):
        sql(self.threads, "DELETE FROM threads WHERE id = ?", chat_id)
        if self.sidebar_era:
            sql(self.threads, "DELETE FROM threads WHERE parent_id = ?", chat_id)
            self.unlist(chat_id)

    def unlist(self, chat_id):
        sql(self.state, "DELETE FROM sidebar_threads WHERE session_id = ?", chat_id)

    def edit_entry(self, chat_id, column, value):
        sql(self.state, f"UPDATE sidebar_threads SET {column} = ? WHERE session_id = ?", value, chat_id)

    def listed(self):
        stored = {chat_id for (chat_id,) in sql(self.threads, "SELECT id FROM threads")}
        if not self.sidebar_era:
            return stored
        entries = {chat_id for (chat_id,) in sql(self.state, "SELECT session_id FROM sidebar_threads")}
        assert entries <= stored
        return entries

    def plant_credentials(self, secret):
        self.start()
        sql(self.state, "REPLACE INTO kv_store VALUES ('token', ?)", secret)
        for name in ("settings.json", "copilot/hosts.json", "logs/Zed.log"):
            write(self.data / name, secret)


def text_thread(folder, title, *texts, thread_id=None, version="0.4.0", number=1):
    """Zed ends one with an empty message, for the user to type in."""
    starts = [len("".join(f"{text}\n" for text in texts[:n]).encode()) for n in range(len(texts) + 1)]
    roles = [{"role": ("user", "assistant")[n % 2], "status": "Done"} for n in range(len(starts))]
    fields = {"id": thread_id, "zed": "context", "version": version, "text": "".join(f"{t}\n" for t in texts)}
    if version == "0.4.0":
        fields["messages"] = [
            {"id": {"replica_id": 0, "value": n}, "start": start, "metadata": roles[n]}
            for n, start in enumerate(starts)
        ]
    else:
        fields["messages"] = [{"id": n, "start": start} for n, start in enumerate(starts)]
        fields["message_metadata"] = dict(enumerate(roles))
    return write(folder / f"conversations/{title} - {number}.zed.json", fields | {"summary": title})
