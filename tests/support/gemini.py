"""Writes chats as Gemini CLI does."""

import json
import uuid

from tests.support.world import write

PROJECT, THEN = "/work/Café shop", "2026-01-05T10:00:00.000Z"


def message(text, kind="user"):
    content = [{"text": text}] if kind == "user" else text
    return {"id": f"id of {str(text)[:80]}", "timestamp": THEN, "type": kind, "content": content}


class GeminiHome:
    def __init__(self, home, suffix=".jsonl", slug="caf-shop", project=PROJECT):
        self.root, self.suffix, self.project = home / ".gemini", suffix, project
        self.folder = self.root / "tmp" / slug

    def file(self, chat):
        return self.folder / f"chats/session-2026-01-05T10-00-{chat[:8]}{self.suffix}"

    def chat(self, name, *texts, used=THEN):
        chat = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
        head = {"sessionId": chat, "projectHash": "0" * 64, "startTime": THEN, "lastUpdated": used}
        messages = [message("<session_context>\nA folder.\n</session_context>")]
        messages += (
            message(text, ("user", "gemini")[n % 2]) for n, text in enumerate(texts or (name, "Done."))
        )
        if self.project:
            write(self.folder / ".project_root", self.project)
        if self.suffix == ".json":
            write(
                self.file(chat),
                json.dumps(head | {"messages": messages, "summary": f"About {name}"}, indent=2),
            )
        else:
            write(self.file(chat), "")
            self.log(chat, head, *messages, {"$set": {"summary": f"About {name}"}})
        return chat

    def log(self, chat, *records):
        with self.file(chat).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def head(self, path):
        texts = [path.read_bytes()] if path.suffix == ".json" else path.read_bytes().splitlines()
        return {k: v for record in map(json.loads, texts) for k, v in record.get("$set", record).items()}

    def delete(self, chat):
        self.file(chat).unlink()

    def listed(self):
        assert (self.folder / ".project_root").read_text("utf-8") == self.project
        return {self.head(path)["sessionId"] for path in self.folder.glob(f"chats/session-*{self.suffix}")}

    def plant_credentials(self, secret):
        for name in (
            "oauth_creds.json",
            "google_accounts.json",
            "mcp-oauth-tokens.json",
            ".env",
            "settings.json",
        ):
            write(self.root / name, secret)
