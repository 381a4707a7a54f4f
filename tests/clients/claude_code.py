"""Drives Claude Code, headless and in a terminal."""

import json
import re
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.clients.client import KEY, PIPES, Client, Terminal, wait_until


class ClaudeCode(Client):
    program = ("claude",)
    headless = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

    def say(self, prompt, chat=None, *flags):
        resume = ["--resume", chat] if chat else []
        options = ["-p", "--allowedTools", "Bash,Write", "--output-format", "json", *resume, *flags]
        return self.chat_id_in(self.run(*options, stdin=prompt))

    def interject(self, chat, prompt, meanwhile):
        """Say a [pause] prompt, and another while its tool runs."""
        command, project = [*self.program, *self.headless, "--allowedTools", "Bash"], Path(self.where["cwd"])
        with subprocess.Popen([*command, "--resume", chat], **PIPES, **self.where) as client:
            for text in (prompt, meanwhile):
                message = {"type": "user", "message": {"role": "user", "content": text}}
                print(json.dumps(message), file=client.stdin, flush=True)
                wait_until((project / "paused").exists)
            time.sleep(3)  # nothing tells that it has been queued
            (project / "go-on").touch()
            client.communicate()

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

    def hold(self, first, *later):
        chat = self.type_chat(str(uuid.uuid4()), first, first)
        for prompt in later:
            self.say(prompt, chat)
        return chat

    def shows(self, chats):
        with self.terminal("--resume") as terminal:
            return terminal.chats_in_list(chats, "typetosearch|Noconversations")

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
