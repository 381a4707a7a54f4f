"""One of the model's computers, and all that its apps do to their own files."""

import json
import shutil
from functools import cached_property

from tests.engine.sync.computers import Computer
from tests.reliability.model.markers import markers_in, readable_in, traces_in
from tests.support.claude_code import append
from tests.support.world import sql, write

TOOLS = {"claude": "claude-code"} | {app: app for app in ("codex", "cursor", "opencode", "gemini", "pi")}
PROJECTS = ("shop", "blog", "vault")


class Workstation(Computer):
    """A chat is known as its app and id, and holds a list of markers."""

    def __init__(self, folder, system, clock, apps):
        self.clock = self.seconds = clock
        self.has_cursor_transcripts = system == "macos"  # they would make up for rows that are lost
        self.tools = [TOOLS[app] for app in apps]
        super().__init__(folder, system)
        self.projects = {name: self.clone(f"code/{name}", f"git@example.com:ada/{name}") for name in PROJECTS}
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()
        write(self.config, "reserve_mb = 0\n[alert]\ndesktop = false\n")
        self.chatbak = self.api()

    def __repr__(self):
        return self.system

    def variables(self):
        return {"XDG_STATE_HOME": str(self.folder / "state"), "TMPDIR": str(self.temporary)}

    @cached_property
    def listed(self):
        """The markers of each chat that an app would show."""
        return {
            (name, chat): markers_in(" ".join(texts).encode())
            for name, app in self.apps.items()
            for chat, texts in app.chats().items()
        }

    @cached_property
    def on_disk(self):
        return readable_in(self.home)

    def look_again(self):
        for name in ("listed", "on_disk"):
            vars(self).pop(name, None)

    def traces(self):
        """Return the markers in all that chatbak keeps on this computer."""
        return traces_in(self.repo, self.folder / "cache", self.folder / "state", self.temporary)

    def traces_at_destination(self):
        notes = (json.loads(path.read_bytes()) for path in self.folder.glob("state/**/destinations/*.json"))
        return traces_in(*(self.destination / "parts" / note["part"] for note in notes if "part" in note))

    def documents(self, folder):
        return {path.stem: json.loads(path.read_bytes()) for path in self.repo.glob(f"{folder}/*.json")}

    def snapshots(self):
        """Return the manifests, oldest first, each by the id that it had before any rewriting."""
        manifests = sorted(self.documents("snapshots").values(), key=lambda manifest: manifest["created"])
        return {[*manifest.get("replaces", ()), manifest["id"]][0]: manifest for manifest in manifests}

    # Chatting

    def start(self, app, project, texts):
        chat = app, self.open_apps(self.projects[project])[app].start(*texts)
        self._note_prompt(chat, project, texts[0])
        return chat

    def say(self, chat, project, texts):
        self.apps[chat[0]].say(chat[1], *texts)
        self._note_prompt(chat, project, texts[0])

    def _note_prompt(self, chat, project, text):
        app, chat_id = chat
        if app == "claude":
            line = {"display": text, "project": str(self.projects[project]), "sessionId": chat_id}
            append(self.claude.files.root / "history.jsonl", line | {"timestamp": self.clock() * 1000})
        elif app == "codex":
            line = {"session_id": chat_id, "ts": self.clock(), "text": text}
            append(self.codex.files.root / "history.jsonl", line)

    def log_in(self, token):
        self.claude.files.plant_credentials(token)
        if self.cursor.files.database.exists():
            self.cursor.files.put("cursorAuth/accessToken", token, "ItemTable")
        if self.codex.files.state.exists():
            self.codex.files.plant_credentials(token)
        if self.opencode.files.database.exists():
            self.opencode.files.plant_credentials(token)

    # Losing

    def delete(self, chat):
        self.apps[chat[0]].delete(chat[1])

    def damage(self, chat):
        """Take a Cursor chat off the list, cut a transcript's last turn off, or else delete the chat."""
        app, chat_id = chat
        if app == "cursor":
            self.cursor.files.unlist(chat_id)
        elif app in ("claude", "codex") and len(self.listed[chat]) > 3:
            path, prompt = self.apps[app]._path(chat_id), self.apps[app].chats()[chat_id][-2].encode()
            data = path.read_bytes()
            write(path, data[: data.rindex(b"\n", 0, data.index(prompt)) + 1])
        else:
            self.delete(chat)

    def uninstall(self, app):
        files = self.apps[app].files
        for folder in (files.data, self.home / ".cursor") if app == "cursor" else (files.root,):
            shutil.rmtree(folder, ignore_errors=True)

    # Formats that no reader knows

    def add_to_new_store(self, app, text, shape):
        """Put text into a table or file that a later version of the app might have."""
        if (database := self._database(app)) and shape != "file":
            key = " PRIMARY KEY) WITHOUT ROWID" if shape == "keyed" else ")"
            sql(database, f"CREATE TABLE IF NOT EXISTS notes_{shape} (body{key}")
            sql(database, f"REPLACE INTO notes_{shape} VALUES (?)", text)
        else:
            append(self._new_file(app), {"body": text})

    def clear_new_stores(self, app, *, drop):
        self._new_file(app).unlink(missing_ok=True)
        if database := self._database(app):
            for (table,) in sql(database, "SELECT name FROM sqlite_schema WHERE name GLOB 'notes_*'"):
                sql(database, f"DROP TABLE {table}" if drop else f"DELETE FROM {table}")

    def add_to_chat(self, chat, text):
        """Give a chat a new kind of record, or its oldest row a new field."""
        app, chat_id = chat
        if app == "claude":
            append(self.claude._path(chat_id), {"type": "aside", "sessionId": chat_id, "body": text})
        else:
            key = min(self.cursor.files.keys(f"bubbleId:{chat_id}:*"))
            edit = "UPDATE cursorDiskKV SET value = json_set(value, '$.aside', ?) WHERE key = ?"
            self.cursor.files.sql(edit, text, key)

    def vacuum(self, app):
        if database := self._database(app):
            sql(database, "VACUUM")

    def _database(self, app):
        files = self.apps[app].files
        path = getattr(files, "database", None) or getattr(files, "state", None)
        return path if path and path.exists() else None

    def _new_file(self, app):
        return (self.home / ".cursor" if app == "cursor" else self.apps[app].files.root) / "notes.jsonl"
