"""Writes tasks as Roo Code and Kilo Code do."""

import shutil
import uuid

from tests.support.cline import PROJECT, START, read, say
from tests.support.editor import SETTINGS, get_state, put_state
from tests.support.world import write


class ForkHome:
    def __init__(self, home, layout="linux", product="Code"):
        self.user = home / SETTINGS[layout] / product / "User"
        self.root, self.database = (
            self.user / "globalStorage" / self.extension,
            self.user / "globalStorage/state.vscdb",
        )

    def folder(self, task):
        return self.root / "tasks" / task

    def chat(self, name, *texts, gap=1, **facts):
        task, texts = str(uuid.uuid5(uuid.NAMESPACE_OID, name)), texts or (name, "Done.")
        shown = [
            say(START + n * gap, "user_feedback" if n and not n % 2 else "text", t)
            for n, t in enumerate(texts)
        ]
        shown.append(say(START + 90, "api_req_started", '{"tokensIn":100,"tokensOut":10,"cost":0.5}'))
        shown.append(say(START + 91, "condense_context", contextCondense={"cost": 0.25}))
        first = f"<task>{texts[0]}</task>\n# Current Workspace Directory ({PROJECT}) Files"
        write(self.folder(task) / "ui_messages.json", shown)
        write(self.folder(task) / "api_conversation_history.json", [{"role": "user", "content": first}])
        self.add(
            {"id": task, "number": 7, "ts": START, "task": f"About {name}", "workspace": PROJECT} | facts
        )
        return task

    def delete(self, task):
        self.unlist(task)
        shutil.rmtree(self.folder(task))

    def listed(self):
        return {
            task for task, entry in self.entries().items() if entry["task"] and self.folder(task).exists()
        }

    def plant_credentials(self, secret):
        write(self.root / "settings/mcp_settings.json", secret)
        put_state(self.database, "secret://roo_cline_config_api_config", secret)
        put_state(
            self.database, self.extension, get_state(self.database, self.extension) | {"headers": secret}
        )


class RooHome(ForkHome):
    extension = "rooveterinaryinc.roo-cline"

    def entries(self):
        return {path.parent.name: read(path) for path in self.root.glob("tasks/*/history_item.json")}

    def add(self, entry):
        write(self.folder(entry["id"]) / "history_item.json", entry)
        self._cache()

    def unlist(self, task):
        (self.folder(task) / "history_item.json").unlink()
        self._cache()

    def _cache(self):
        write(self.root / "tasks/_index.json", {"version": 1, "entries": list(self.entries().values())})


class KiloHome(ForkHome):
    extension = "kilocode.kilo-code"

    def entries(self):
        return {
            entry["id"]: entry for entry in get_state(self.database, self.extension).get("taskHistory", [])
        }

    def add(self, entry):
        self._save([*self.entries().values(), entry])

    def unlist(self, task):
        self._save([entry for entry in self.entries().values() if entry["id"] != task])

    def _save(self, entries):
        put_state(
            self.database, self.extension, get_state(self.database, self.extension) | {"taskHistory": entries}
        )
