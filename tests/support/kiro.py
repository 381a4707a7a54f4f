"""Writes chats as Kiro does, in each of its formats."""

import base64
import hashlib
import json
import shutil
import uuid

from tests.support.world import sql, write

PROJECT = "/home/dev/app"
BUCKET = "720d8948da0bcc78"
START = 1_780_000_000_000
AGENT_FOLDERS = {
    "linux": ".config/Kiro",
    "macos": "Library/Application Support/Kiro",
    "windows": "AppData/Roaming/Kiro",
    "remote": ".kiro-server/data",
}
CLI_FOLDERS = {"linux": ".local/share", "macos": "Library/Application Support", "windows": "AppData/Local"}


def id_for(name):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def hashed(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def read(path):
    return json.loads(path.read_bytes())


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def write_lines(path, records):
    return write(path, "".join(json.dumps(record) + "\n" for record in records))


class CurrentHome:
    """Kiro 1.0 and later."""

    def __init__(self, home, bucket=BUCKET):
        self.root, self.bucket = home / ".kiro", bucket
        self.index = self.root / f"session-index/{bucket}.jsonl"

    def folder(self, session):
        return self.root / "sessions" / self.bucket / session

    def transcript(self, session):
        return self.folder(session) / "messages.jsonl"

    def chat(self, name, *texts, session=None, **fields):
        session = session or f"sess_{id_for(name)}"
        facts = {"id": session, "title": f"About {name}", "workspacePaths": [PROJECT]}
        facts |= {"createdAt": "2026-07-01T10:00:00.000Z"} | fields
        write(self.folder(session) / "session.json", facts)
        self.rewrite(session, *texts)
        self.log("add", session)
        return session

    def rewrite(self, session, *texts):
        lines = [{"id": "start", "payload": {"type": "session_start"}}]
        for number, text in enumerate(texts):
            kind = {"type": "assistant", "operationType": "Say"} if number % 2 else {"type": "user"}
            line = {"id": hashed(f"{number}{text}"), "timestamp": f"2026-07-01T10:00:{number:02}Z"}
            lines.append(line | {"payload": kind | {"content": text}})
        write_lines(self.transcript(session), lines)

    def log(self, operation, session):
        line = {"op": operation, "sessionPath": f"{self.bucket}/{session}", "at": START}
        write_lines(self.index, [*read_lines(self.index), line])

    def delete(self, session):
        shutil.rmtree(self.folder(session))
        self.log("remove", session)

    def listed(self):
        last = {line["sessionPath"].split("/")[1]: line["op"] for line in read_lines(self.index)}
        return {s for s, op in last.items() if op == "add" and (self.folder(s) / "session.json").exists()}

    def plant_credentials(self, secret):
        for name in ("settings/mcp.json", "workspace-roots/a/permissions.json", "secrets.json"):
            write(self.root / name, secret)


class OldHome:
    """The IDE before 1.0."""

    def __init__(self, home, layout="linux", project=PROJECT):
        self.root, self.project = home / AGENT_FOLDERS[layout] / "User/globalStorage/kiro.kiroagent", project
        self.folder = (
            self.root / "workspace-sessions" / base64.b64encode(project.encode()).decode().replace("=", "_")
        )
        self.index = self.folder / "sessions.json"
        self.execution_list = self.root / hashed(project) / "f62de366d0006e17ea00a01f6624aabf"

    def transcript(self, session):
        return self.folder / f"{session}.json"

    def execution(self, session, number):
        return self.execution_list.with_name("414d1636299d2b9e4ce7e17fb11f63e9") / hashed(
            f"{session}-{number}"
        )

    def chat(self, name, *texts):
        session = id_for(name)
        self.rewrite(session, *texts)
        entry = {"sessionId": session, "title": f"About {name}", "dateCreated": str(START)}
        write(self.index, [*self.entries().values(), entry | {"workspaceDirectory": self.project}])
        return session

    def rewrite(self, session, *texts, gap=0):
        """With a `gap`, the turns after the first get executions of their own, as they do after a rewind."""
        history = []
        for number, text in enumerate(texts):
            message = {
                "id": hashed(f"{number}{text}"),
                "role": "user",
                "content": [{"type": "text", "text": text}],
            }
            if not number % 2:
                history.append({"message": message})
                continue
            run = number + gap if number > 1 else number
            name = f"{session}-{run}"
            history.append(
                {"message": message | {"role": "assistant", "content": "On it."}, "executionId": name}
            )
            actions = [
                {"actionId": "a", "actionType": "model"},
                {
                    "actionId": "b",
                    "actionType": "say",
                    "emittedAt": START + number,
                    "output": {"message": text},
                },
            ]
            write(
                self.execution(session, run),
                {"executionId": name, "actions": actions, "chatSessionId": session},
            )
            self._list_executions(self.executions() | {name})
        document = {
            "history": history,
            "sessionId": session,
            "title": "Chat",
            "workspaceDirectory": self.project,
        }
        write(self.transcript(session), document)

    def entries(self):
        return {entry["sessionId"]: entry for entry in read(self.index)} if self.index.exists() else {}

    def executions(self):
        entries = read(self.execution_list)["executions"] if self.execution_list.exists() else []
        return {entry["executionId"] for entry in entries}

    def delete(self, session):
        self.transcript(session).unlink()
        write(self.index, [entry for other, entry in self.entries().items() if other != session])
        for number in range(10):
            self.execution(session, number).unlink(missing_ok=True)
        self._list_executions({name for name in self.executions() if not name.startswith(session)})

    def listed(self):
        return {
            s
            for s, entry in self.entries().items()
            if not entry.get("hidden") and self.transcript(s).exists()
        }

    def plant_credentials(self, secret):
        for name in (
            "profile.json",
            "config.json",
            "dev_data/tokens.jsonl",
            f"{hashed(PROJECT)}/abc/def/.env",
        ):
            write(self.root / name, secret)

    def _list_executions(self, names):
        entries = [{"executionId": name, "status": "succeed"} for name in sorted(names)]
        write(self.execution_list, {"executions": entries, "version": "2.0.0"})


class CliHome:
    """The CLI 2.x."""

    plant_credentials = CurrentHome.plant_credentials

    def __init__(self, home):
        self.root = home / ".kiro"
        self.folder = self.root / "sessions/cli"

    def transcript(self, session):
        return self.folder / f"{session}.jsonl"

    def chat(self, name, *texts):
        session = id_for(name)
        write(
            self.folder / f"{session}.json", {"session_id": session, "cwd": PROJECT, "title": f"About {name}"}
        )
        self.rewrite(session, *texts)
        return session

    def rewrite(self, session, *texts):
        lines = (
            {
                "kind": "AssistantMessage" if number % 2 else "Prompt",
                "data": {
                    "message_id": hashed(f"{number}{text}"),
                    "content": [{"kind": "text", "data": text}],
                },
            }
            for number, text in enumerate(texts)
        )
        write_lines(self.transcript(session), lines)

    def delete(self, session):
        for path in self.folder.glob(f"{session}.*"):
            path.unlink()

    def listed(self):
        return {path.stem for path in self.folder.glob("*.json")}


class CliDatabaseHome:
    """The CLI before 2.0."""

    def __init__(self, home, layout="linux"):
        self.database = home / CLI_FOLDERS[layout] / "kiro-cli/data.sqlite3"
        self.database.parent.mkdir(parents=True)
        sql(
            self.database,
            """CREATE TABLE auth_kv (key TEXT PRIMARY KEY, value TEXT);
            CREATE TABLE migrations (id INTEGER PRIMARY KEY, version INTEGER NOT NULL);
            INSERT INTO migrations VALUES (1, 0);
            CREATE TABLE conversations (key TEXT PRIMARY KEY, value TEXT);
            CREATE TABLE conversations_v2 (key TEXT NOT NULL, conversation_id TEXT NOT NULL,
                value TEXT NOT NULL, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL,
                PRIMARY KEY (key, conversation_id))""",
        )

    def chat(self, name, *texts):
        self.rewrite(id_for(name), *texts)
        return id_for(name)

    def rewrite(self, session, *texts):
        row = (PROJECT, session, self.value(session, *texts), START, START)
        sql(self.database, "REPLACE INTO conversations_v2 VALUES (?, ?, ?, ?, ?)", *row)

    def value(self, session, *texts):
        history = [
            {
                "user": {"content": {"Prompt": {"prompt": prompt}}},
                "assistant": {"Response": {"content": reply}},
            }
            for prompt, reply in zip(texts[::2], texts[1::2], strict=True)
        ]
        return json.dumps({"conversation_id": session, "history": history})

    def delete(self, session):
        sql(self.database, "DELETE FROM conversations_v2 WHERE conversation_id = ?", session)

    def listed(self):
        return {session for (session,) in sql(self.database, "SELECT conversation_id FROM conversations_v2")}

    def plant_credentials(self, secret):
        sql(self.database, "REPLACE INTO auth_kv VALUES ('kirocli:odic:token', ?)", secret)
