"""Drives the real clients. This runs as the first process of the namespaces that `sandbox.py` makes."""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.clients.chat_logs import CopilotCli, Pi, Qwen
from tests.clients.client import KEY, PIPES, PORT, Client, Terminal, wait_until
from tests.clients.mock_model import MockServer
from tests.clients.opencode import Kilo, OpenCode, OpenCode2

CODEX_SETTINGS = f"""
model=mock-model model_provider=mock model_providers.mock.name=mock model_providers.mock.env_key=MOCK_API_KEY
model_providers.mock.base_url=http://127.0.0.1:{PORT}/v1 sandbox_mode=danger-full-access approval_policy=never
analytics.enabled=false feedback.enabled=false check_for_update_on_startup=false features.plugins=false
features.apps=false features.daemon_auto_start=false features.daemon_updates=false
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


class ClaudeCode(Client):
    program = ("claude",)
    headless = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

    def say(self, prompt, chat=None, *flags):
        resume = ["--resume", chat] if chat else []
        options = ["-p", "--allowedTools", "Bash,Write", "--output-format", "json", *resume, *flags]
        return self.chat_id_in(self.run(*options, stdin=prompt))

    def tool_results(self, prompt, *flags):
        """What the client hands to the model after running the tools that it asked for."""
        self.where["env"]["ENABLE_TOOL_SEARCH"] = "false"  # or the model would have to ask for them first
        self.say(prompt, None, *flags)
        return [turn.text for turns in self.model.conversations for turn in turns if turn.role == "tool"]

    def type_chat(self, chat, name, prompt, *flags):
        """Hold a chat in the terminal, as only such chats are in the picker."""
        options = ["--session-id", chat, "--name", name, "--permission-mode", "acceptEdits", *flags]
        with self.terminal(*options, "--allowedTools", "Bash", "--", prompt) as terminal:
            terminal.wait_for(rf"Mockreply(to|aftertool):{re.escape(prompt.replace(' ', ''))}")
            terminal.leave()
        return chat

    def picker(self, *names):
        """Wait until `claude --resume` shows these names, and return all that it shows, without spaces."""
        with self.terminal("--resume") as terminal:
            for name in names:
                terminal.wait_for(re.escape(name.replace(" ", "")))
            terminal.read(0.5)
            return terminal.text

    def clean_up(self):
        marker = self.home / ".claude/.last-cleanup"
        marker.unlink(missing_ok=True)
        with subprocess.Popen([*self.program, *self.headless], **PIPES, **self.where):
            wait_until(marker.exists)
            time.sleep(2)

    def while_open(self, chat, repo, *commands):
        with self.terminal("--resume", chat) as terminal:
            terminal.wait_for("Mockreply")
            wait_until(
                lambda: any(chat in note.read_text() for note in self.home.glob(".claude/sessions/*.json"))
            )
            return [self.chatbak(repo, *command) for command in commands]

    def say_and_await_a_snapshot(self, repo):
        """The hook's snapshot runs in the background, and would end with these namespaces."""
        chat = self.say("one")
        wait_until(lambda: list(Path(repo).glob("snapshots/*.json")))
        return chat

    @contextmanager
    def terminal(self, *args):
        answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
        answers["projects"] = {self.where["cwd"]: {"hasTrustDialogAccepted": True}}
        (self.home / ".claude.json").write_text(json.dumps(answers))
        terminal = Terminal([*self.program, *args], self.where)
        yield terminal
        terminal.process.kill()


class Codex(Client):
    program = ("codex", *(word for setting in CODEX_SETTINGS.split() for word in ("-c", setting)))

    def say(self, prompt, chat=None):
        resume = ["resume", chat] if chat else []
        return self.chat_id_in(
            self.run("exec", "--json", "--skip-git-repo-check", *resume, "-", stdin=prompt)
        )

    def start(self, name, *prompts, **options):
        with self.server() as server:
            return server.talk(server.call("thread/start", **options), name, prompts)

    def fork(self, chat, name, *prompts):
        with self.server() as server:
            return server.talk(server.call("thread/fork", threadId=chat), name, prompts)

    def revert(self, chat, *prompts):
        """Take back the last turn, and go on."""
        with self.server() as server:
            server.call("thread/resume", threadId=chat, excludeTurns=True)
            reply = server.call("thread/revert", threadId=chat, beforeTurnId=server.turns(chat)[-1]["id"])
            server.talk(reply, None, prompts)

    def listed(self, archived=False, **options):
        """Each chat's title, from the index alone, as in the picker."""
        kinds = ["cli", "vscode", "exec", "appServer", "subAgent"]
        with self.server() as server:
            query = {"modelProviders": [], "sourceKinds": kinds, "archived": archived, "useStateDbOnly": True}
            threads = server.call("thread/list", limit=100, **query | options)["data"]
        return {thread["id"]: thread.get("name") or thread["preview"] for thread in threads}

    def shown(self, chat):
        """The prompts that a window displays, which can differ from those that the model gets."""
        with self.server() as server:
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
    def server(self):
        with subprocess.Popen([*self.program, "app-server"], **PIPES, **self.where) as process:
            server = AppServer(process)
            info = {"name": "tests", "version": "1"}
            server.call("initialize", clientInfo=info, capabilities={"experimentalApi": True})
            yield server
            process.stdin.close()
            process.stdout.read()


class Gemini(Client):
    program = ("gemini",)

    def __init__(self, *args):
        super().__init__(*args)
        self.where["env"] |= {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{PORT}"}
        self.where["env"]["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        (self.home / ".gemini").mkdir(exist_ok=True)
        if not (settings := self.home / ".gemini/settings.json").exists():
            settings.write_text(json.dumps(GEMINI_SETTINGS))

    def say(self, prompt, chat=None):
        """Each start also runs the clean-up of this project's old chats."""
        resume = ["--resume", chat] if chat else []
        return self.chat_id_in(
            self.run("--yolo", "-m", "gemini-2.5-flash", "-o", "json", *resume, stdin=prompt)
        )

    def listed(self):
        return re.findall(r"^ +\d+\. .* \[([^]]+)\]$", self.run("--list-sessions"), re.MULTILINE)

    def while_open(self, repo, *command):
        with subprocess.Popen(
            [*self.program, "-m", "gemini-2.5-flash", "--acp"], **PIPES, **self.where
        ) as client:
            result = self.chatbak(repo, *command)
            client.kill()
        return result


class AppServer:
    def __init__(self, process):
        self.process, self.events = process, []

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


CLIENTS = (ClaudeCode, Codex, CopilotCli, Gemini, Kilo, OpenCode, OpenCode2, Pi, Qwen)
SYSTEM_SETTINGS = ("claude-code", "codex", "gemini-cli", "github-copilot", "kilo", "opencode", "qwen-code")


def main():
    assert os.getpid() == 1, "only sandbox.py may start this"
    with socket.socket() as sock:  # SIOCSIFFLAGS with IFF_UP brings loopback up
        fcntl.ioctl(sock, 0x8914, struct.pack("16sH22x", b"lo", 1))
    for folder in filter(os.path.isdir, (f"/etc/{name}" for name in SYSTEM_SETTINGS)):
        subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    model = MockServer(PORT)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    name, home, project, method, args, options = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        client = {kind.__name__: kind for kind in CLIENTS}[name](home, project, scratch, model)
        print(json.dumps(getattr(client, method)(*args, **options)))


if __name__ == "__main__":
    main()
