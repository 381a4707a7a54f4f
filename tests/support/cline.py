"""Writes chats as Cline does, in both of its formats."""

import json
import shutil
from itertools import count

from tests.support.world import sql, write

EXTENSION = "globalStorage/saoudrizwan.claude-dev"
CLASSIC_FOLDERS = {
    "linux": f".config/Code/User/{EXTENSION}",
    "macos": f"Library/Application Support/Code - Insiders/User/{EXTENSION}",
    "windows": f"AppData/Roaming/Code/User/{EXTENSION}",
    "cursor": f".config/Cursor/User/{EXTENSION}",
    "flatpak": f".var/app/com.visualstudio.code/config/Code/User/{EXTENSION}",
    "remote": f".vscode-server/data/User/{EXTENSION}",
    "code-server": f".local/share/code-server/User/{EXTENSION}",
    "jetbrains": f"AppData/Roaming/JetBrains/PyCharm2026.2/{EXTENSION}",
    "shared": ".cline/data",
}
PROJECT = "/home/dev/Café app"
START = 1_780_000_000_000
SESSIONS_TABLE = """CREATE TABLE IF NOT EXISTS sessions (session_id TEXT PRIMARY KEY, status TEXT NOT NULL,
    cwd TEXT NOT NULL, parent_session_id TEXT, is_subagent INTEGER NOT NULL DEFAULT 0, metadata_json TEXT,
    messages_path TEXT, prompt TEXT)"""


def read(path):
    return json.loads(path.read_bytes())


def say(time, kind, text="", **more):
    return {"ts": time, "type": "say", "say": kind, "text": text, **more}


class ClassicHome:
    def __init__(self, home, layout="linux"):
        self.root = home / CLASSIC_FOLDERS[layout]
        self.index = self.root / "state/taskHistory.json"
        self._times = count(START, 1_000_000)

    def transcript(self, task):
        return self.root / "tasks" / task / "ui_messages.json"

    def sent(self, task):
        return self.root / "tasks" / task / "api_conversation_history.json"

    def chat(self, name, *texts):
        task = str(next(self._times))
        self.rewrite(task, *(texts or (name, "Done.")), title=f"About {name}")
        return task

    def rewrite(self, task, *texts, title=None, gap=10):
        """A message's time is its identity, so another `gap` makes all but the first into other messages."""
        shown, sent = [], []
        for number, text in enumerate(texts):
            time, is_reply = int(task) + number * gap, number % 2
            shown.append(say(time, "text" if is_reply else "user_feedback" if number else "task", text))
            if is_reply:
                sent.append({"role": "assistant", "content": text})
                continue
            shown.append(say(time + 1, "api_req_started", '{"tokensIn":100,"tokensOut":10,"cost":0.5}'))
            tag = "feedback" if number else "task"
            blocks = [f"<{tag}>\n{text}\n</{tag}>", f"# Current Working Directory ({PROJECT}) Files\na.py"]
            sent.append({"role": "user", "content": [{"type": "text", "text": block} for block in blocks]})
        write(self.transcript(task), shown)
        write(self.sent(task), sent)
        write(self.transcript(task).with_name("task_metadata.json"), {"files_in_context": []})
        entry = self.entries().get(task) or {"id": task, "task": title, "ulid": f"U{task}"}
        entry |= {"ts": shown[-1]["ts"], "cwdOnTaskInitialization": PROJECT}
        write(self.index, list((self.entries() | {task: entry}).values()))

    def entries(self):
        return {entry["id"]: entry for entry in read(self.index)} if self.index.exists() else {}

    def unlist(self, *tasks):
        write(self.index, [entry for task, entry in self.entries().items() if task not in tasks])

    def delete(self, task):
        self.unlist(task)
        shutil.rmtree(self.transcript(task).parent)

    def listed(self):
        return {
            task for task, e in self.entries().items() if e["ts"] and e["task"] and self.sent(task).exists()
        }

    def plant_credentials(self, secret):
        names = "secrets.json globalState.json settings/providers.json settings/cline_mcp_settings.json"
        for name in (*names.split(), "db/connectors.db", "locks/hub/production.json", "state/other.json"):
            write(self.root / name, secret)


class SdkHome:
    plant_credentials = ClassicHome.plant_credentials

    def __init__(self, home, sessions=None, database=None):
        self.root = home / ".cline/data"
        self.sessions, self.database = (
            sessions or self.root / "sessions",
            database or self.root / "db/sessions.db",
        )
        self._times = count(START, 1_000_000)

    def manifest(self, session):
        return self.sessions / session / f"{session}.json"

    def transcript(self, session, agent=None):
        return self.sessions / session / f"{agent or session}.messages.json"

    def chat(self, name, *texts, session=None):
        session, texts = session or f"{next(self._times)}_abcde", texts or (name, "Done.")
        self.rewrite(session, *texts)
        manifest = {"version": 1, "session_id": session, "started_at": "2026-05-28T20:26:40.000Z"}
        manifest |= {"cwd": PROJECT, "workspace_root": PROJECT, "prompt": texts[0], "status": "completed"}
        manifest |= {"metadata": {"title": f"About {name}"}, "messages_path": str(self.transcript(session))}
        write(self.manifest(session), json.dumps(manifest, indent=2))
        self._add_row(session, None, self.transcript(session), texts[0])
        return session

    def subagent(self, session, agent, *texts):
        self.rewrite(session, *texts, agent=agent)
        self._add_row(f"{session}__{agent}", session, self.transcript(session, agent))
        return f"{session}__{agent}"

    def rewrite(self, session, *texts, agent=None):
        messages = [
            {
                "id": f"msg_{number}_{text[:80]}",
                "role": "assistant" if number % 2 else "user",
                "content": [
                    {
                        "type": "text",
                        "text": text if number % 2 else f'<user_input mode="act">{text}</user_input>',
                    }
                ],
                "ts": START + 500_000 + number,
            }
            for number, text in enumerate(texts)
        ]
        document = {"version": 1, "origin": {"source": "cli"}, "messages": messages, "system_prompt": "Help."}
        write(self.transcript(session, agent), document)

    def delete(self, session):
        shutil.rmtree(self.sessions / session)
        sql(self.database, "DELETE FROM sessions WHERE ?1 IN (session_id, parent_session_id)", session)

    def rows(self):
        return dict(sql(self.database, "SELECT session_id, messages_path FROM sessions"))

    def listed(self):
        """Those that would resume with their history."""
        found = {folder.name for folder in self.sessions.iterdir() if self.manifest(folder.name).exists()}
        return {
            session
            for session in found
            if read(self.manifest(session))["messages_path"]
            == self.rows()[session]
            == str(self.transcript(session))
        }

    def _add_row(self, session, parent, transcript, prompt=None):
        self.database.parent.mkdir(parents=True, exist_ok=True)
        sql(self.database, SESSIONS_TABLE)
        values = (session, PROJECT, parent, parent is not None, str(transcript), prompt)
        sql(self.database, "INSERT INTO sessions VALUES (?, 'completed', ?, ?, ?, '{}', ?, ?)", *values)
