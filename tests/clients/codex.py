"""Drives Codex, by its command line and by the server behind its windows."""

import json
import subprocess
import sys
from contextlib import contextmanager

from tests.clients.client import PIPES, PORT, Client

CODEX_SETTINGS = f"""
model=mock-model model_providers.mock.name=mock model_providers.mock.env_key=MOCK_API_KEY
model_providers.mock.base_url=http://127.0.0.1:{PORT}/v1 sandbox_mode=danger-full-access approval_policy=never
analytics.enabled=false feedback.enabled=false check_for_update_on_startup=false features.plugins=false
features.apps=false features.daemon_auto_start=false features.daemon_updates=false
"""


class Codex(Client):
    program = ("codex", *(word for setting in CODEX_SETTINGS.split() for word in ("-c", setting)))

    def __init__(self, *args):
        super().__init__(*args)
        (self.home / ".codex").mkdir(exist_ok=True)
        if not (settings := self.home / ".codex/config.toml").exists():  # chatbak reads the provider there
            settings.write_text('model_provider = "mock"\n')

    def say(self, prompt, chat=None):
        resume = ["resume", chat] if chat else []
        return self.chat_id_in(
            self.run("exec", "--json", "--skip-git-repo-check", *resume, "-", stdin=prompt)
        )

    def start(self, name, *prompts, **options):
        with self.started() as server:
            return server.talk(server.call("thread/start", **options), name, prompts)

    def fork(self, chat, name, *prompts):
        with self.started() as server:
            return server.talk(server.call("thread/fork", threadId=chat), name, prompts)

    def revert(self, chat, *prompts):
        """Take back the last turn, and go on."""
        with self.started() as server:
            server.call("thread/resume", threadId=chat, excludeTurns=True)
            reply = server.call("thread/revert", threadId=chat, beforeTurnId=server.turns(chat)[-1]["id"])
            server.talk(reply, None, prompts)

    def listed(self, archived=False, **options):
        """Each chat's title, from the index alone, as in the picker."""
        kinds = ["cli", "vscode", "exec", "appServer", "subAgent"]
        with self.started() as server:
            query = {"modelProviders": [], "sourceKinds": kinds, "archived": archived, "useStateDbOnly": True}
            threads = server.call("thread/list", limit=100, **query | options)["data"]
        return {thread["id"]: thread.get("name") or thread["preview"] for thread in threads}

    def shown(self, chat):
        """The prompts that a window displays, which can differ from those that the model gets."""
        with self.started() as server:
            server.call("thread/resume", threadId=chat, excludeTurns=True)
            items = [item for turn in server.turns(chat) for item in turn["items"]]
        return [item["content"][0]["text"] for item in items if item["type"] == "userMessage"]

    def around_the_daemon(self, repo, *command):
        """Run chatbak while the daemon is up, and again after the advice to stop it."""
        subprocess.run(
            ["codex", "app-server", "daemon", "start"], check=True, stdout=sys.stderr, **self.where
        )
        first = self.chatbak(repo, *command)
        subprocess.run(["codex", "app-server", "daemon", "stop"], check=True, stdout=sys.stderr, **self.where)
        return first, self.chatbak(repo, *command)

    @contextmanager
    def started(self):
        with subprocess.Popen([*self.program, "app-server"], **PIPES, **self.where) as process:
            server = AppServer(self, process)
            info = {"name": "tests", "version": "1"}
            server.call("initialize", clientInfo=info, capabilities={"experimentalApi": True})
            yield server
            process.stdin.close()
            process.stdout.read()


class AppServer:
    """The server behind Codex's terminal interface, editor extension and desktop app."""

    def __init__(self, client, process):
        self.client, self.process, self.events = client, process, []

    def hold(self, *prompts):
        return self.talk(self.call("thread/start"), prompts[0], prompts)

    def carry_on(self, chat, prompt):
        self.talk(self.call("thread/resume", threadId=chat, excludeTurns=True), None, [prompt])
        return self.client.model.turns_before(prompt)

    def delete(self, chat):
        self.call("thread/delete", threadId=chat)

    def shows(self, chats):
        """Ask as the picker does: for this folder, from the index, and with no other filter changed."""
        threads = self.call("thread/list", limit=100, cwd=self.client.where["cwd"], useStateDbOnly=True)
        return [thread["id"] for thread in threads["data"] if thread["id"] in chats]

    def call(self, method, **params):
        print(json.dumps({"id": 1, "method": method, "params": params}), file=self.process.stdin, flush=True)
        while "method" in (reply := json.loads(self.process.stdout.readline())):
            self.events.append(reply)
        assert "result" in reply, reply
        return reply["result"]

    def talk(self, opened, name, prompts):
        chat = opened["thread"]["id"]
        for prompt in prompts:
            self.events.clear()
            self.call("turn/start", threadId=chat, input=[{"type": "text", "text": prompt}])
            while self.count("turn/completed") < (2 if "[agent]" in prompt else 1):
                self.events.append(json.loads(self.process.stdout.readline()))
        if name:
            self.call("thread/name/set", threadId=chat, name=name)
        return chat

    def count(self, method):
        return sum(event["method"] == method for event in self.events)

    def turns(self, chat):
        return self.call(
            "thread/turns/list", threadId=chat, limit=100, sortDirection="asc", itemsView="full"
        )["data"]
