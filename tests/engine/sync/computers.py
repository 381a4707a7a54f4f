"""Several computers that share a destination, and apps that go on with whatever chats they find on disk."""

import json
import os
import re
import time
from itertools import count
from unittest import mock
from urllib.request import url2pathname

from backup_tool import Chatbak
from backup_tool.system.machine import Machine
from tests.support.chat_logs import PiHome, id_of, records_in
from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.gemini import GeminiHome, message
from tests.support.opencode import OpenCode2Home
from tests.support.world import World, sql, write

HOMES = {"linux": "home/ada", "macos": "Users/Ada Lovelace", "windows": "Users/adá"}
_SECONDS = count(1_780_000_000, 100)
"""The builders make ids from their clocks, so all computers go by one."""


class Computer(World):
    """One home with its own repository. Each app below is an attribute, such as `claude`."""

    clock, seconds, has_cursor_transcripts = staticmethod(time.time), _SECONDS, True

    def __init__(self, folder, system):
        self.folder, self.system = folder / system, system
        self.home, self.repo = self.folder / HOMES[system], self.folder / "repo"
        self.config, self.destination = self.folder / "config.toml", folder / "shared drive"
        self.project, self.processes = self.home / "code/shop", []
        self.any_layout = False
        self.project.mkdir(parents=True)
        self.apps = self.open_apps(self.project)
        vars(self).update(self.apps)

    def open_apps(self, project):
        """Return the apps by name, each ready to start chats in this project."""
        kinds = (Claude, Codex, Cursor, Gemini, OpenCode, Pi)
        return {kind.__name__.lower(): kind(self, project) for kind in kinds}

    def machine(self):
        facts = self.system, self.home, self.system, f"the {self.system} box", {}, self.any_layout
        return Machine(*facts, clock=self.clock, processes=lambda: self.processes)

    def variables(self):
        """Return the environment variables under which chatbak starts here."""
        return {}

    def api(self):
        with mock.patch.dict(os.environ, self.variables()):
            return Chatbak(self.repo, config=self.config, cache=self.folder / "cache", machine=self.machine())

    def sync(self, **options):
        return self.api().sync(self.destination, **{"encrypt": False} | options)

    def merged(self, **options):
        """Sync, and return what was done to each chat."""
        return {outcome.chat.id: outcome.action for outcome in self.sync(**options).plan.chats}

    def clone(self, path, url):
        write(self.home / path / ".git/config", f'[core]\n\tbare = false\n[remote "origin"]\n\turl = {url}\n')
        return self.home / path


class Claude:
    """Each app has these methods. `chats` gives the texts that it shows, by id."""

    def __init__(self, computer, project):
        self.files, self.project, self.seconds = ClaudeHome(computer.home), project, computer.seconds

    def start(self, *texts, project=None):
        self.files.clock = next(self.seconds)
        return self.files.chat(id_of(texts[0]), *texts, project=str(project or self.project))

    def say(self, chat, *texts, after=None):
        self._open(chat).say(chat, *texts, after=after)

    def delete(self, chat):
        self._open(chat).delete(chat)

    def chats(self):
        return {chat: [_text(each["message"]) for each in self._branch(chat)] for chat in self.files.listed()}

    def project_of(self, chat):
        (project,) = {record["cwd"] for record in self._branch(chat)}
        assert self._path(chat).parent.name == re.sub("[^A-Za-z0-9]", "-", project)
        return project

    def _path(self, chat):
        """An interrupted move leaves a chat in two folders, and the app opens the one for this home."""
        home = re.sub("[^A-Za-z0-9]", "-", str(self.files.root.parent))
        return max(
            self.files.root.glob(f"projects/*/{chat}.jsonl"), key=lambda path: home in path.parent.name
        )

    def _branch(self, chat):
        records = {record["uuid"]: record for record in records_in(self._path(chat)) if "uuid" in record}
        branch = [*records.values()][-1:]
        while parent := branch[0]["parentUuid"]:
            branch.insert(0, records[parent])
        return branch

    def _open(self, chat):
        files, branch = self.files, self._branch(chat)
        files.clock, files.paths[chat] = next(self.seconds), self._path(chat)
        files.uuids[chat] = [record["uuid"] for record in branch]
        files.common[chat] = {"cwd": branch[0]["cwd"], "sessionId": chat}
        return files


class Codex:
    def __init__(self, computer, project):
        self.files, self.project, self.seconds = CodexHome(computer.home), project, computer.seconds

    def start(self, *texts, **meta):
        self.files.clock = next(self.seconds)
        chat = self.files.chat(texts[0], *texts, cwd=str(self.project), **meta)
        self.files.update(chat, cwd=str(self.project))
        return chat

    def say(self, chat, *texts):
        files, path = self.files, self._path(chat)
        files.clock, files.paths[chat] = next(self.seconds), path
        files.bases[path] = records_in(path)[0]["ordinal"]
        files.say(chat, *texts)

    def delete(self, chat):
        self.files.delete(chat)

    def chats(self):
        ids = self.files.listed() if self.files.state.exists() else ()
        return {
            chat: [_text(r["payload"]) for r in records_in(self._path(chat)) if r["type"] == "response_item"]
            for chat in ids
        }

    def project_of(self, chat):
        return records_in(self._path(chat))[0]["payload"]["cwd"]

    def _path(self, chat):
        (path,) = self.files.root.rglob(f"rollout-*{chat}.jsonl")
        return path


class Cursor:
    def __init__(self, computer, project):
        self.files = CursorHome(computer.home, layout=computer.system)
        self.project, self.seconds = project, computer.seconds
        self.transcript = computer.has_cursor_transcripts

    def start(self, *texts):
        self.files.clock = next(self.seconds) * 1000
        return self.files.chat(id_of(texts[0]), *texts, project=str(self.project), transcript=self.transcript)

    def say(self, chat, *texts, after=None):
        self._open(chat).say(chat, *texts, after=after)

    def delete(self, chat):
        self._open(chat).delete(chat)

    def chats(self):
        return {chat: [text for _, text in self._messages(chat)] for chat in self._heads()}

    def project_of(self, chat):
        records = (self._heads()[chat], self.files.get(f"composerData:{chat}"))
        (uri,) = {r["workspaceIdentifier"]["uri"]["external"] for r in records if "workspaceIdentifier" in r}
        return url2pathname(uri.removeprefix("file://").replace("%3A", ":", 1))

    def _heads(self):
        query = "SELECT composerId, value FROM composerHeaders"
        return (
            {c: json.loads(head) for c, head in self.files.sql(query)} if self.files.database.exists() else {}
        )

    def _messages(self, chat):
        ids = [
            each["bubbleId"] for each in self.files.get(f"composerData:{chat}")["fullConversationHeadersOnly"]
        ]
        return [(each, self.files.get(f"bubbleId:{chat}:{each}")["text"]) for each in ids]

    def _open(self, chat):
        head = self._heads()[chat]
        root = {name: head[name] for name in ("name", "createdAt", "workspaceIdentifier")}
        state = {"messages": self._messages(chat), "project": self.project_of(chat), "root": root}
        self.files.chats[chat] = state | {"listed": True, "transcript": self.transcript, "chunked": False}
        self.files.clock = next(self.seconds) * 1000
        return self.files


class Gemini:
    def __init__(self, computer, project):
        self.files = GeminiHome(computer.home, slug=project.name, project=str(project))

    def start(self, *texts):
        return self.files.chat(texts[0], *texts)

    def say(self, chat, *texts):
        with self._path(chat).open("a", encoding="utf-8") as file:
            for number, text in enumerate(texts):
                file.write(json.dumps(message(text, ("user", "gemini")[number % 2])) + "\n")

    def delete(self, chat):
        self._path(chat).unlink()

    def chats(self):
        logs = map(records_in, self.files.root.glob("tmp/*/chats/*.jsonl"))
        return {log[0]["sessionId"]: [_text(each) for each in log if "content" in each][1:] for log in logs}

    def project_of(self, chat):
        return (self._path(chat).parents[1] / ".project_root").read_text("utf-8")

    def _path(self, chat):
        (path,) = self.files.root.glob(f"tmp/*/chats/*{chat[:8]}.jsonl")
        return path


class OpenCode:
    def __init__(self, computer, project):
        self.files, self.project, self.seconds = OpenCode2Home(computer.home), str(project), computer.seconds

    def start(self, *texts):
        self.files._times = count(next(self.seconds) * 1000)
        chat = self.files.chat(id_of(texts[0]).replace("-", ""), *texts)
        sql(self.files.database, "UPDATE session_v2 SET directory = ? WHERE id = ?", self.project, chat)
        return chat

    def say(self, chat, *texts):
        self.files._times = count(next(self.seconds) * 1000)
        self.files.say(chat, *texts)

    def delete(self, chat):
        self.files.delete(chat)

    def chats(self):
        query = """SELECT session_id, coalesce(data ->> 'text', data ->> '$.content[0].text')
                   FROM session_message WHERE type != 'idle' ORDER BY seq"""
        found = {}
        for chat, text in sql(self.files.database, query) if self.files.database.exists() else ():
            found.setdefault(chat, []).append(text)
        return found

    def project_of(self, chat):
        return sql(self.files.database, "SELECT directory FROM session_v2 WHERE id = ?", chat)[0][0]


class Pi:
    def __init__(self, computer, project):
        self.files = PiHome(computer.home)
        self.files.project = str(project)
        self.say, self.delete = self.files.say, self.files.delete

    def start(self, *texts):
        return self.files.chat(f"chat on {texts[0]}", *texts)

    def chats(self):
        logs = {chat: records_in(self.files.file(chat)) for chat in self.files.listed()}
        return {chat: [_text(r["message"]) for r in log if "message" in r] for chat, log in logs.items()}

    def project_of(self, chat):
        return records_in(self.files.file(chat))[0]["cwd"]


def _text(said):
    return said["content"] if isinstance(said["content"], str) else said["content"][0]["text"]
