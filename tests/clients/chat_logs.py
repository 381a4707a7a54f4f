"""Drives GitHub Copilot CLI, Pi and Qwen Code."""

import json
import os
import subprocess
from pathlib import Path

from tests.clients.client import KEY, PORT, Client, Terminal

URL = f"http://127.0.0.1:{PORT}/v1"


class LogClient(Client):
    def while_open(self, chat, repo, *command):
        """Run chatbak while the client shows a chat."""
        terminal = Terminal([*self.program, *self.resuming(chat)], self.where)
        terminal.wait_for("Mockreply")
        return self.chatbak(repo, *command)

    def resuming(self, chat):
        return [f"--resume={chat}"] if chat else []

    def shows(self, chats):
        """With only one chat, Copilot CLI would open that instead of its list."""
        return Terminal([*self.program, "--resume"], self.where).chats_in_list(chats, self.list_heading)

    def type_chat(self, prompt):
        """Hold a chat in the terminal, as only that fills the history behind the up arrow."""
        terminal = Terminal(self.program, self.where)
        terminal.wait_for("mock-model")
        terminal.read(1)
        os.write(terminal.master, prompt.encode())
        terminal.wait_for(prompt.replace(" ", ""))
        terminal.read(0.5)
        os.write(terminal.master, b"\r")
        terminal.wait_for("Mockreply")
        terminal.leave()


class CopilotCli(LogClient):
    program = ("copilot",)
    list_heading = "(?i)Selectasession|Sessions"

    def __init__(self, *args):
        super().__init__(*args)
        self.where["env"] |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
        self.where["env"] |= {"COPILOT_PROVIDER_BASE_URL": URL, "COPILOT_MODEL": "mock-model"}
        # It unpacks 235 MB on its first start, by default in the home.
        self.where["env"]["COPILOT_CACHE_HOME"] = str(Path(__file__).parents[2] / ".clients/copilot-cache")
        (self.home / ".copilot").mkdir(exist_ok=True)
        (self.home / ".copilot/config.json").write_text(json.dumps({"trustedFolders": [self.where["cwd"]]}))

    def say(self, prompt, chat=None):
        output = self.run("--allow-all", "--output-format", "json", *self.resuming(chat), "-p", prompt)
        return json.loads(output.splitlines()[-1])["sessionId"]


class Pi(LogClient):
    program = ("pi", "--offline", "--provider", "mock", "--model", "mock-model")
    list_heading = "ResumeSession"

    def __init__(self, *args):
        super().__init__(*args)
        mock = {"baseUrl": URL, "api": "openai-completions", "apiKey": KEY, "models": [{"id": "mock-model"}]}
        (self.home / ".pi/agent").mkdir(parents=True, exist_ok=True)
        (self.home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"mock": mock}}))

    def say(self, prompt, chat=None):
        return json.loads(self.run("--mode", "json", *self.resuming(chat), "-p", prompt).splitlines()[0])[
            "id"
        ]

    def resuming(self, chat):
        return ["--session", chat] if chat else []


class Qwen(LogClient):
    program = ("qwen", "--auth-type", "openai")

    def __init__(self, *args):
        super().__init__(*args)
        self.where["env"] |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": URL, "OPENAI_MODEL": "mock-model"}
        self.where["env"]["QWEN_USAGE_STATISTICS_ENABLED"] = "false"
        self.where["env"]["QWEN_CODE_SKIP_UPDATE_CHECK_ONCE"] = "true"

    def say(self, prompt, chat=None):
        return self.chat_id_in(self.run("--yolo", "-o", "json", *self.resuming(chat), stdin=prompt))

    def shows(self, chats):
        listed = subprocess.check_output(["qwen", "sessions", "list", "--json"], text=True, **self.where)
        return [chat for chat in chats if chat in listed]
