"""Writes chats for Acme, the made-up app of docs/internals/adding-an-app.md."""

import json
import re
import uuid

from tests.support.world import write

PROJECT, THEN = "/work/Café shop", "2026-01-05T10:00:00.000Z"


class AcmeHome:
    def __init__(self, home):
        self.root = home / ".acme"

    def chat(self, name, *texts):
        chat = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
        start = {"type": "start", "id": "start", "title": f"About {name}", "context": {"cwd": PROJECT}}
        write(self.folder(PROJECT) / f"{chat}.jsonl", json.dumps(start | {"session": chat}) + "\n")
        self.say(chat, *texts)
        return chat

    def say(self, chat, *texts, parent=None):
        parent = parent or self.records(chat)[-1]["id"]
        with self.file(chat).open("a", encoding="utf-8") as file:
            for number, text in enumerate(texts):
                record = {"type": ("prompt", "reply")[number % 2], "id": f"id of {text}", "parent": parent}
                file.write(json.dumps(record | {"session": chat, "timestamp": THEN, "text": text}) + "\n")
                parent = record["id"]

    def folder(self, project):
        return self.root / "chats" / re.sub(r"\W", "-", project)

    def file(self, chat):
        (path,) = self.root.glob(f"chats/*/{chat}.jsonl")
        return path

    def records(self, chat):
        lines = self.file(chat).read_text("utf-8-sig").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def delete(self, chat):
        self.file(chat).unlink()

    def listed(self):
        """Acme finds a chat only in its project's folder, and under its own id."""
        starts = {path: self.records(path.stem)[0] for path in self.root.glob("chats/*/*.jsonl")}
        return {
            start["session"]
            for path, start in starts.items()
            if path == self.folder(start["context"]["cwd"]) / f"{start['session']}.jsonl"
        }

    def plant_credentials(self, secret):
        write(self.root / "settings.json", secret)
