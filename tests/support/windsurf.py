"""Writes chats as Windsurf and Devin Desktop are said to."""

import base64
import json
import os

from tests.support.antigravity import FOLDER_URI, START, proto
from tests.support.editor import SETTINGS, get_state, put_state
from tests.support.world import write

KEY = "codeium.windsurf"


class CascadeHome:
    has_turns = False

    def __init__(self, home, layout="linux"):
        self.root = home / ".codeium/windsurf"
        self.database = home / SETTINGS[layout] / "Windsurf/User/globalStorage/state.vscdb"

    def file(self, chat):
        return self.root / f"cascade/{chat}.pb"

    def chat(self, name, *_texts):
        write(self.file(name), os.urandom(3000))
        summary = proto((1, f"About {name}"), (7, proto((1, START))), (9, proto((1, FOLDER_URI))))
        self.cache(f"cachedTrajectorySummaries:{name}", proto((1, proto((1, name), (2, summary)))))
        return name

    def cache(self, name, data):
        member = {f"windsurf.state.{name}": base64.b64encode(data).decode()}
        put_state(self.database, KEY, get_state(self.database, KEY) | member)

    def delete(self, chat):
        self.file(chat).unlink()

    def listed(self):
        return {path.stem for path in self.root.glob("cascade/*.pb")}

    def plant_credentials(self, secret):
        put_state(self.database, KEY, get_state(self.database, KEY) | {"apiKey": secret})
        for key in ("windsurfAuthStatus", f"{KEY}-windsurf_auth"):
            put_state(self.database, key, secret)
        write(self.root / "mcp_config.json", secret)


class DevinHome:
    def __init__(self, home, layout="macos"):
        self.folder = home / SETTINGS[layout] / "Devin/User/acp-events"

    def chat(self, name, *texts):
        updates = [{"sessionUpdate": "session_info_update", "title": f"About {name}"}]
        for number, text in enumerate(texts):
            kind = ("user_message_chunk", "agent_message_chunk")[number % 2]
            updates += ({"sessionUpdate": kind, "content": {"text": chunk}} for chunk in (text[:2], text[2:]))
        lines = (json.dumps({"providerId": "devin", "notification": update}) + "\n" for update in updates)
        write(self.folder / f"{name}.ndjson", "".join(lines))
        return name

    def delete(self, chat):
        (self.folder / f"{chat}.ndjson").unlink()

    def listed(self):
        return {path.stem for path in self.folder.glob("*.ndjson")}

    def plant_credentials(self, secret):
        put_state(self.folder.parent / "globalStorage/state.vscdb", "secret://devin", secret)
