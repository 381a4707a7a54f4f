"""Writes chats as VS Code does."""

import json

from tests.support.editor import SETTINGS, get_state, put_state
from tests.support.world import write

KEY, START = "chat.ChatSessionStore.index", 1_780_000_000_000
FOLDER_URI = "file:///work/my%20sh%C3%B6p"


def request(prompt, reply):
    fields = {"requestId": f"request_{prompt[:80]}", "timestamp": START, "message": {"text": prompt}}
    return fields | {"response": [{"value": reply}], "modelId": "copilot/mock"}


class CopilotHome:
    def __init__(self, home, layout="linux", product="Code", workspace="a1", suffix=".jsonl", uri=FOLDER_URI):
        self.user, self.suffix = home / SETTINGS[layout] / product / "User", suffix
        self.storage = self.user / (f"workspaceStorage/{workspace}" if workspace else "globalStorage")
        self.folder = self.storage / ("chatSessions" if workspace else "emptyWindowChatSessions")
        self.database = self.storage / "state.vscdb"
        if workspace:
            write(self.storage / "workspace.json", {"folder": uri})

    def file(self, chat):
        return self.folder / f"{chat}{self.suffix}"

    def chat(self, name, *texts):
        texts = texts or (name, "Done.")
        state = {"version": 3, "sessionId": name, "creationDate": START, "requests": []}
        requests = [request(*pair) for pair in zip(texts[::2], texts[1::2], strict=True)]
        if self.suffix == ".json":
            write(
                self.file(name),
                json.dumps(state | {"requests": requests, "customTitle": f"About {name}"}, indent=2),
            )
        else:
            write(self.file(name), "")
            self.log(name, {"kind": 0, "v": state}, {"kind": 1, "k": ["customTitle"], "v": f"About {name}"})
            self.log(name, *({"kind": 2, "k": ["requests"], "v": [each]} for each in requests))
        entry = {"sessionId": name, "title": f"About {name}", "lastMessageDate": START, "isEmpty": False}
        entry["initialLocation"] = "panel"
        self.set_entries(self.entries() | {name: entry})
        return name

    def log(self, chat, *changes):
        with self.file(chat).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(change) + "\n" for change in changes)

    def say(self, chat, prompt, **cut):
        self.log(chat, {"kind": 2, "k": ["requests"], "v": [request(prompt, "Done.")], **cut})

    def entries(self):
        return get_state(self.database, KEY).get("entries", {})

    def set_entries(self, entries):
        put_state(self.database, KEY, {"version": 1, "entries": entries})

    def unlist(self, chat):
        self.set_entries({name: entry for name, entry in self.entries().items() if name != chat})

    def delete(self, chat):
        self.unlist(chat)
        self.file(chat).unlink()

    def listed(self):
        index, kinds = get_state(self.database, KEY), {"sessionId": str, "title": str, "lastMessageDate": int}
        entries = index["entries"] if index.get("version") == 1 else {}
        if not all(
            e and isinstance(e.get(name), kind) for e in entries.values() for name, kind in kinds.items()
        ):
            return set()
        shown = (
            n for n, e in entries.items() if (e.get("isEmpty"), e.get("initialLocation")) == (False, "panel")
        )
        return {name for name in shown if self.file(name).exists()}

    def plant_credentials(self, secret):
        put_state(self.database, 'secret://{"extensionId":"vscode.github-authentication"}', secret)
        write(self.user / "settings.json", secret)
