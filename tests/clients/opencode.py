"""Drives OpenCode 1, OpenCode 2 and Kilo 7, by their command lines and by the server behind their windows."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from tests.clients.client import KEY, PIPES, PORT, PROBE, Client, wait_until

SWITCHES = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD"
SERVER_PORT, PASSWORD = 8400, "made-up-password"
MODEL = {"providerID": "mock", "modelID": "mock-model"}
PICTURE = {
    "mime": "image/png",
    "url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
}


class OpenCode(Client):
    program = ("opencode",)
    alone = ("--pure",)
    """What keeps it from loading plugins, or from starting a server in the background."""
    experimental = ()

    def __init__(self, *args):
        super().__init__(*args)
        options = {"baseURL": f"http://127.0.0.1:{PORT}/v1", "apiKey": KEY}
        model = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock-model": model}}
        settings = {"model": "mock/mock-model", "provider": {"mock": provider}, "permission": "allow"}
        settings |= {"compaction": {"prune": True}, "experimental": dict.fromkeys(self.experimental, True)}
        prefix, env = self.program[0].upper(), self.where["env"]
        env |= {f"{prefix}_DISABLE_{name}": "1" for name in SWITCHES.split()}
        env |= {f"{prefix}_CONFIG_CONTENT": json.dumps(settings), f"{prefix}_SERVER_PASSWORD": PASSWORD}
        env |= {"KILO_TELEMETRY_LEVEL": "off", "DO_NOT_TRACK": "1"}

    def say(self, prompt, chat=None):
        resume = ["--session", chat] if chat else []
        return self.chat_id_in(
            self.run("run", *self.alone, "--auto", "--format", "json", *resume, stdin=prompt)
        )

    def listed(self):
        output = self.run("session", "list", *self.alone, "--format", "json")
        return [session["id"] for session in json.loads(output or "[]")]

    def delete(self, chat):
        self.run("session", "delete", *self.alone, chat)

    def while_open(self, repo, *command):
        return self.visit(("chatbak", repo, *command))[0]

    @contextmanager
    def started(self):
        is_new = isinstance(self, OpenCode2)
        command = [*self.program, "serve", "--port", str(SERVER_PORT), *(() if is_new else self.alone)]
        with subprocess.Popen(command, **PIPES, **self.where) as process:
            try:
                while "listening" not in (line := process.stdout.readline()):
                    assert line, "the server has ended"
                yield (NewServer if is_new else OldServer)(self)
            finally:
                process.kill()


class OpenCode2(OpenCode):
    alone = ("--standalone",)
    experimental = ("media_blob",)  # it then keeps attachments in a table of their own


class Kilo(OpenCode):
    program = ("kilo",)


class Server:
    """A chat is named by its id, or by the title with which this run started it."""

    def __init__(self, client):
        self.client, self.model, self.ids = client, client.model, {}
        self.chatbak = client.chatbak

    def call(self, method, path, body=None):
        login = base64.b64encode(f"{self.client.program[0]}:{PASSWORD}".encode()).decode()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {login}"}
        data = None if body is None else json.dumps(body).encode()
        try:
            with urlopen(
                Request(f"http://127.0.0.1:{SERVER_PORT}{path}", data, headers, method=method)
            ) as reply:
                return json.loads(reply.read() or "null")
        except HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read()}") from error

    def path(self, chat):
        return f"{self.prefix}/session/{self.ids.get(chat, chat)}"

    def start(self, title, *prompts):
        self.ids[title] = self.create(title)
        for prompt in prompts:
            self.say(title, prompt)
        return self.ids[title]

    def say(self, chat, prompt):
        """With [picture] and [file] in it, the prompt has an attachment."""
        files = [PICTURE | {"name": "dot.png"}] if "[picture]" in prompt else []
        if "[file]" in prompt:
            (notes := Path(self.client.where["cwd"], "notes.txt")).write_text("Some notes.")
            files.append({"mime": "text/plain", "url": notes.as_uri(), "name": notes.name})
        self.send(chat, prompt, files)
        self.wait(chat)

    def halt(self, chat, prompt):
        """Say a [slow] or [flaky] prompt, and return in the middle of the reply."""
        self.model.halted.clear()
        self.model.go_on.clear()
        self.send(chat, prompt, [])
        wait_until(lambda: self.model.halted.is_set() and self.is_replying(chat))

    def go_on(self, chat):
        self.model.go_on.set()
        self.wait(chat)

    def delete(self, chat):
        self.call("DELETE", self.path(chat))

    def hold(self, *prompts):
        return self.start(prompts[0], *prompts)

    def carry_on(self, chat, prompt=PROBE):
        self.model.conversations.clear()
        self.say(chat, prompt)
        return self.model.turns_before(prompt)

    def shows(self, chats):
        return [chat for chat in self.in_the_picker() if chat in chats]

    def last_request(self):
        """Return all that the model was last sent, with what the client adds by itself."""
        return self.model.last_request


class OldServer(Server):
    prefix = ""

    def create(self, title):
        return self.call("POST", "/session", {"title": title})["id"]

    def send(self, chat, prompt, files):
        parts = [{"type": "file", "mime": f["mime"], "url": f["url"], "filename": f["name"]} for f in files]
        body = {"model": MODEL, "parts": [{"type": "text", "text": prompt}, *parts]}
        self._last = self._messages(chat)[-1:]
        self.call("POST", f"{self.path(chat)}/prompt_async", body)

    def wait(self, chat):
        def is_done():
            last = self._messages(chat)[-1:]
            is_new = [m["info"]["id"] for m in last] != [m["info"]["id"] for m in self._last]
            has_ended = is_new and last and last[0]["info"]["time"].get("completed")
            return has_ended and self.ids.get(chat, chat) not in self.call("GET", "/session/status")

        wait_until(is_done, lambda: json.dumps(self._messages(chat)[-1:]))

    def is_replying(self, chat):
        last = self._messages(chat)[-1]
        return last["info"]["role"] == "assistant" and any(part["type"] == "text" for part in last["parts"])

    def revert(self, chat):
        """Take back the last turn. It is deleted with the next prompt."""
        prompts = [m["info"]["id"] for m in self._messages(chat) if m["info"]["role"] == "user"]
        self.call("POST", f"{self.path(chat)}/revert", {"messageID": prompts[-1]})

    def compact(self, chat):
        self.call("POST", f"{self.path(chat)}/summarize", MODEL)

    def listed(self):
        return [session["id"] for session in self.call("GET", "/session?roots=true")]

    def in_the_picker(self):
        place = self.call("GET", "/path")
        query = {"roots": "true", "path": os.path.relpath(place["directory"], place["worktree"]).strip(".")}
        route = "/session"
        if isinstance(self.client, Kilo):
            route = "/experimental/session"
            query = {"roots": "true", "worktrees": "true", "current": "true", "directory": place["directory"]}
        return [session["id"] for session in self.call("GET", f"{route}?{urlencode(query)}")]

    def _messages(self, chat):
        return self.call("GET", f"{self.path(chat)}/message")


class NewServer(Server):
    prefix = "/api"

    def __init__(self, client):
        super().__init__(client)
        wait_until(lambda: self.call("GET", "/api/experimental/migration/v1")["status"] == "completed")

    def create(self, title):
        body = {"title": title, "location": {"directory": self.client.where["cwd"]}}
        return self.call("POST", "/api/session", body)["data"]["id"]

    def send(self, chat, prompt, files):
        body = {"text": prompt, "files": [{"uri": file["url"], "name": file["name"]} for file in files]}
        self.call("POST", f"{self.path(chat)}/prompt", body)

    def wait(self, chat):
        self.call("POST", f"/api/experimental/session/{self.ids.get(chat, chat)}/wait")

    def is_replying(self, chat):
        last = self._messages(chat)[-1]
        return last["type"] == "assistant" and last["content"]

    def revert(self, chat):
        prompts = [message["id"] for message in self._messages(chat) if message["type"] == "user"]
        self.call("POST", f"{self.path(chat)}/revert/stage", {"messageID": prompts[-1]})

    def compact(self, chat):
        self.call("POST", f"{self.path(chat)}/compact", {})
        self.wait(chat)

    def listed(self):
        return [
            session["id"] for session in self.call("GET", "/api/session")["data"] if "parentID" not in session
        ]

    def in_the_picker(self):
        place = self.call("GET", "/api/location")
        place = place.get("data", place)
        below = os.path.relpath(place["directory"], place["project"]["directory"]).strip(".")
        query = urlencode({"project": place["project"]["id"], "subpath": below, "parentID": "null"})
        return [session["id"] for session in self.call("GET", f"/api/session?{query}")["data"]]

    def _messages(self, chat):
        return self.call("GET", f"{self.path(chat)}/message?order=asc&limit=200")["data"]
