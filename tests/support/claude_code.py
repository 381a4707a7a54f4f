"""Writes Claude Code's files as it does, and imports nothing from the code under test."""

import json
import os
import re
import shutil
import time
import uuid
from datetime import UTC, datetime

from tests.support.world import write


def append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(json.dumps(record).encode() + b"\n" for record in records)


class ClaudeHome:
    def __init__(self, home, root=".claude"):
        self.home, self.root, self.clock = home, home / root, 1_780_000_000
        self.paths, self.uuids, self.common = {}, {}, {}

    def chat(self, chat_id, *texts, project="/p/api", folder=None, title=True, **common):
        """Start a chat. The texts alternate between the user and the assistant."""
        folder = folder or re.sub("[^A-Za-z0-9]", "-", project)
        self.paths[chat_id], self.uuids[chat_id] = self.root / f"projects/{folder}/{chat_id}.jsonl", []
        self.common[chat_id] = {"cwd": project, "sessionId": chat_id, "entrypoint": "cli"} | common
        append(self.paths[chat_id], {"type": "mode", "mode": "normal", "sessionId": chat_id})
        if title:
            append(self.paths[chat_id], {"type": "ai-title", "aiTitle": f"About {chat_id}"})
        return self.say(chat_id, *(texts or (f"question {chat_id}", f"answer {chat_id}")))

    def say(self, chat_id, *texts, after=None):
        """Go on with a chat, from its end or from `after` messages."""
        self.uuids[chat_id] = self.uuids[chat_id][:after]
        for text in texts:
            is_reply = len(self.uuids[chat_id]) % 2
            self.record(
                chat_id, *(("assistant", [{"type": "text", "text": text}]) if is_reply else ("user", text))
            )
        return chat_id

    def record(self, chat_id, role, content, **fields):
        self.clock += 1
        chain, own = self.uuids[chat_id], str(uuid.UUID(int=self.clock))
        record = {"type": role, "uuid": own, "parentUuid": chain[-1] if chain else None}
        record |= {"message": {"role": role, "content": content}}
        record |= {"timestamp": datetime.fromtimestamp(self.clock, UTC).isoformat()}
        append(self.paths[chat_id], record | self.common[chat_id] | fields)
        chain.append(own)

    def subagent(self, parent, name, *texts):
        folder = f"{self.paths[parent].parent.name}/{parent}/subagents"
        self.chat(name, *texts, folder=folder, title=False, sessionId=parent, isSidechain=True)
        write(self.paths[name].with_suffix(".meta.json"), {"description": f"About {name}"})
        return name

    def rename(self, chat_id, title):
        append(self.paths[chat_id], {"type": "custom-title", "customTitle": title, "sessionId": chat_id})

    def age(self, days):
        for path in self.root.rglob("*"):
            os.utime(path, (time.time() - days * 86_400,) * 2)

    def delete(self, chat_id):
        self.paths[chat_id].unlink()
        for folder in (self.paths[chat_id].with_suffix(""), self.root / "file-history" / chat_id):
            shutil.rmtree(folder, ignore_errors=True)

    def listed(self):
        return {path.stem for path in self.root.glob("projects/*/*.jsonl")}

    def plant_credentials(self, secret):
        write(self.home / ".claude.json", secret)
        for name in (
            *(".credentials.json", ".claude.json", "settings.json", "backups/.claude.json.backup.1"),
            *("sessions/1.abc.key", "shell-snapshots/s.sh", "session-env/c/env"),
        ):
            write(self.root / name, secret)
        for name in ("config.json", "Cookies", "claude_desktop_config.json"):
            write(self.home / ".config/Claude" / name, secret)


class AgentSessions:
    """Claude Desktop's agent sessions, as public descriptions of them have it."""

    def __init__(self, home, data="Library/Application Support/Claude", below=""):
        self.data, self._homes = home / data, {}
        self.account = self.data / "local-agent-mode-sessions/account/org" / below

    def folder(self, chat_id):
        return self.account / f"local_{chat_id}"

    def record(self, chat_id):
        return self.account / f"local_{chat_id}.json"

    def claude(self, chat_id):
        return self._homes.setdefault(chat_id, ClaudeHome(self.folder(chat_id)))

    def chat(self, chat_id, *texts):
        cwd = "/sessions/bold-brave-bohr"
        self.claude(chat_id).chat(chat_id, *texts, project=cwd, title=False, entrypoint="local-agent")
        append(self.folder(chat_id) / "audit.jsonl", {"type": "user", "message": {"content": "a prompt"}})
        fields = {"sessionId": f"local_{chat_id}", "cliSessionId": chat_id, "title": f"About {chat_id}"}
        write(self.record(chat_id), fields | {"cwd": cwd, "userSelectedFolders": []})
        return chat_id

    def edit_record(self, chat_id, **fields):
        write(self.record(chat_id), json.loads(self.record(chat_id).read_bytes()) | fields)

    def delete(self, chat_id):
        shutil.rmtree(self.folder(chat_id))
        self.record(chat_id).unlink()

    def listed(self):
        records = (json.loads(path.read_bytes()) for path in self.account.glob("local_*.json"))
        return {
            record["cliSessionId"]
            for record in records
            if any(
                self.account.glob(f"{record['sessionId']}/.claude/projects/*/{record['cliSessionId']}.jsonl")
            )
        }

    def plant_credentials(self, secret):
        for folder in filter(os.path.isdir, self.account.glob("local_*")):
            for name in (
                ".credentials.json",
                ".claude.json",
                "settings.json",
                "backups/.claude.json.backup.1",
            ):
                write(folder / ".claude" / name, secret)
            for name in (".credentials.json", ".audit-key", ".claude/shell-snapshots/s.sh"):
                write(folder / name, secret)
        for path in (self.data / "config.json", self.data / "Cookies", self.account / "cowork_settings.json"):
            write(path, secret)
