"""Writes chats as the apps that are built on `toolkit/chat_log.py` do. The shapes are the real clients'."""

import json
import re
import shutil
import uuid

from tests.support.world import write

THEN = "2026-01-05T10:00:00.000Z"


def id_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def records_in(path):
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


class LogHome:
    """A home for the contract. A subclass gives what `PiHome` does."""

    project = "/work/Café shop"
    record_id, record_parent = "id", "parentId"

    def __init__(self, home):
        self.root = home / self.folder

    def chat(self, name, *texts):
        chat = id_of(name)
        self.begin(chat, f"About {name}")
        self.say(chat, *texts)
        return chat

    def say(self, chat, *texts, parent=None):
        for number, text in enumerate(texts):
            self.append(chat, self.turn(chat, ("user", "assistant")[number % 2], text), text, parent)
            parent = None

    def append(self, chat, record, name, parent=None):
        """Add a record whose id is made from `name`, after the last one or the one of the name `parent`."""
        path = self.file(chat)
        last = records_in(path)[-1]
        parent = id_of(parent) if parent else last[self.record_id] if self.record_parent in last else None
        place = {self.record_id: id_of(name), self.record_parent: parent, "timestamp": THEN}
        with path.open("a", encoding="utf-8", newline="") as file:
            file.write(json.dumps(place | record) + "\n")

    def start(self, path, record):
        write(self.root / path, json.dumps(record | {"timestamp": THEN}) + "\n")

    def file(self, chat):
        (path,) = self.root.glob(self.logs.replace("ID", chat))
        return path

    def delete(self, chat):
        self.file(chat).unlink()

    def listed(self):
        paths = self.root.glob(self.logs.replace("ID", "????????-????-????-????-????????????"))
        return {self.listed_id(path, records_in(path)[0]) for path in paths if path.stat().st_size} - {None}

    def plant_credentials(self, secret):
        for name in self.logins:
            write(self.root / name, {"key": secret})


class CopilotCliHome(LogHome):
    folder, logs = ".copilot", "session-state/ID/events.jsonl"
    logins = ("config.json", "mcp-config.json", "mcp-oauth-config/a.tokens.json", "mcp-secrets/a")

    def begin(self, chat, title):
        data = {"sessionId": chat, "version": 1, "context": {"cwd": self.project}}
        start = {"type": "session.start", "data": data, "id": id_of(chat), "parentId": None}
        self.start(self.logs.replace("ID", chat), start)
        write(self.workspace(chat), f"id: {chat}\ncwd: {self.project}\nname: {title}\nuser_named: true\n")

    def workspace(self, chat):
        return self.file(chat).with_name("workspace.yaml")

    def turn(self, chat, role, text):
        return {"type": f"{role}.message", "data": {"content": text}}

    def delete(self, chat):
        shutil.rmtree(self.file(chat).parent)

    def listed_id(self, path, first):
        chat = path.parent.name
        is_its_own = first["data"].get("sessionId") == chat and chat in self.workspace(chat).read_text(
            "utf-8"
        )
        return chat if is_its_own else None


class PiHome(LogHome):
    folder, logs = ".pi/agent", "sessions/*/*_ID.jsonl"
    logins = ("auth.json", "models.json", "settings.json")

    def begin(self, chat, title):
        path = f"sessions/-{self.project.replace('/', '-')}--/2026-01-05T10-00-00-000Z_{chat}.jsonl"
        self.start(path, {"type": "session", "version": 3, "id": chat, "cwd": self.project})
        self.append(chat, {"type": "session_info", "name": title}, title)

    def turn(self, chat, role, text):
        return {"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}}

    def listed_id(self, path, first):
        name = re.sub(r"[/\\:]", "-", first.get("cwd", "").removeprefix("/"))
        return first["id"] if path.parent.name == f"--{name}--" else None


class QwenHome(LogHome):
    folder, logs = ".qwen", "projects/*/chats/ID.jsonl"
    logins = ("settings.json", "oauth_creds.json", "mcp-oauth-tokens.json", ".env")
    record_id, record_parent = "uuid", "parentUuid"

    def begin(self, chat, title):
        start = {
            "uuid": id_of(chat),
            "parentUuid": None,
            "sessionId": chat,
            "cwd": self.project,
            "type": "system",
        }
        start |= {"subtype": "custom_title", "systemPayload": {"customTitle": title}}
        self.start(f"projects/{re.sub('[^a-zA-Z]', '-', self.project)}/chats/{chat}.jsonl", start)

    def turn(self, chat, role, text):
        message = {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
        return {"sessionId": chat, "cwd": self.project, "type": role, "message": message}

    def listed_id(self, path, first):
        is_in_place = path.parts[-3].lower() == re.sub("[^a-z0-9]", "-", first["cwd"].lower())
        return path.stem if is_in_place and first["sessionId"] == path.stem else None
