"""What the drivers of all real clients share. They run inside the namespaces that `sandbox.py` makes."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path

PORT, KEY, PROBE = 8399, "made-up-key-for-the-mock-model", "Resume probe"
SWITCHES = (
    "DISABLE_TELEMETRY DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
)
PATIENCE_FOR_A_LIST = 20  # in seconds, and spent only where a chat is missing from it
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}


class Client:
    """A driver. The scenes of `test_every_client.py` use `hold`, `carry_on`, `delete` and `shows`."""

    def __init__(self, home, project, scratch, model):
        self.home, self.model = Path(home), model
        self.where = {"cwd": project, "env": {"HOME": home, "PWD": project, "PATH": os.environ["PATH"]}}
        self.where["env"] |= {
            **dict.fromkeys(SWITCHES.split(), "1"),
            **dict.fromkeys(("ANTHROPIC_API_KEY", "MOCK_API_KEY"), KEY),
            **dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), scratch),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
        }

    def run(self, *args, stdin=""):
        # A client may exit before a pipe has taken all of its output, which a file does at once.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
            streams = {"input": stdin, "stdout": file, "stderr": subprocess.PIPE}
            done = subprocess.run([*self.program, *args], text=True, **streams, **self.where)
            file.seek(0)
            output = file.read()
        assert done.returncode == 0, done.stderr[-1500:] + output[-1500:]
        return output

    def chat_id_in(self, output):
        return re.search(r'"(?:session_id|thread_id|sessionID)": ?"([^"]+)"', output)[1]

    def resume(self, chat):
        """The earlier prompts that the model is told of. This adds a turn."""
        return [turn.text for turn in self.carry_on(chat, PROBE) if turn.role == "user"]

    def visit(self, *steps):
        """Start the app once, take each step (a method's name and arguments), and return what each gives."""
        with self.started() as app:
            return [getattr(app, method)(*args) for method, *args in steps]

    def take_while_open(self, repo, source, tool):
        """Have `continue` add a chat to the running app. Return its result, the app's list and the turns."""
        with self.started() as app:
            own = app.hold("Hello")
            result = self.chatbak(repo, "continue", source, "--in", tool, "--yes")
            app.carry_on(own, "Still there?")
            return result, app.shows({result["id"]: "", own: ""}), app.carry_on(result["id"], PROBE)

    def attempt(self, *steps):
        """Do as `visit` does, but give None for a step that the app refuses."""
        results = []
        with self.started() as app:
            for method, *args in steps:
                results.append(None)
                with suppress(AssertionError):
                    results[-1] = getattr(app, method)(*args)
        return results

    def started(self):
        """Yield what takes the steps of a visit. A command line starts anew for each step."""
        return nullcontext(self)

    def hold(self, first, *later):
        """Hold a new chat that the app's list names after its first prompt, and return its id."""
        chat = self.say(first)
        for prompt in later:
            self.say(prompt, chat)
        return chat

    def carry_on(self, chat, prompt):
        """Continue a chat, and return the earlier turns that the model is told of."""
        assert self.say(prompt, chat) == chat
        return self.model.turns_before(prompt)

    def delete(self, chat):
        """Remove the files and folders that are named after a chat, for an app that has no command for it."""
        for path in sorted(self.home.rglob(f"*{chat}*"), reverse=True):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def shows(self, chats):
        """Return the ids of those of `{id: title}` that the app lists under its default filters."""
        raise NotImplementedError

    def chatbak(self, repo, *args):
        """Run chatbak where it can see the client's processes."""
        command = [sys.executable, "-m", "backup_tool", "--json", "--repo", repo, *args]
        env = self.where["env"] | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}  # this checkout
        done = subprocess.run(command, capture_output=True, **self.where | {"env": env})
        return {"code": done.returncode, **json.loads(done.stdout)}


class Terminal:
    def __init__(self, command, where):
        import pty
        import termios

        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (60, 200))
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, **where)
        self.output = b""

    @property
    def text(self):
        return re.sub(r"\x1b\[[^A-Za-z]*[A-Za-z]|\s", "", self.output.decode(errors="replace"))

    def read(self, seconds=0.05):
        while select.select([self.master], [], [], seconds)[0]:
            self.output += os.read(self.master, 65536)

    def wait_for(self, pattern):
        wait_until(lambda: self.read() or re.search(pattern, self.text), lambda: self.text[-2000:])

    def type(self, line):
        os.write(self.master, line.encode())
        self.wait_for(re.escape(line.split()[-1]))  # or the line and the Enter key would count as one paste
        self.read(0.5)
        os.write(self.master, b"\r")

    def chats_in_list(self, chats, heading):
        """Return those of `{id: title}` that a list on the screen shows, and close it."""
        self.wait_for(heading)
        deadline = time.monotonic() + PATIENCE_FOR_A_LIST
        while len(chats_named_in(self.text, chats)) < len(chats) and time.monotonic() < deadline:
            self.read(0.2)
        self.process.kill()
        return chats_named_in(self.text, chats)

    def leave(self):
        self.read(0.5)
        self.process.terminate()
        wait_until(lambda: self.read() or self.process.poll() is not None)


def chats_named_in(text, chats):
    """Return those of `{id: title}` whose titles are in a text. A copy's title does not count for another."""
    text, found = re.sub(r"\s", "", text), []
    for chat, title in sorted(chats.items(), key=lambda item: -len(item[1])):
        text, count = re.subn(re.escape(title.replace(" ", "")), "", text)
        found += [chat] if count else []
    return found


def wait_until(condition, explain=str):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
