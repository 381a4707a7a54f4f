"""What the drivers of all real clients share. They run inside the namespaces that `sandbox.py` makes."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

PORT, KEY, PROBE = 8399, "made-up-key-for-the-mock-model", "Resume probe"
SWITCHES = (
    "DISABLE_TELEMETRY DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}


class Client:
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
        done = subprocess.run(
            [*self.program, *args], input=stdin, capture_output=True, text=True, **self.where
        )
        assert done.returncode == 0, done.stderr[-1500:] + done.stdout[-1500:]
        return done.stdout

    def chat_id_in(self, output):
        return re.search(r'"(?:session_id|thread_id|sessionID)": ?"([^"]+)"', output)[1]

    def resume(self, chat):
        """The earlier prompts that the model is told of. This adds a turn."""
        assert self.say(PROBE, chat) == chat
        probed = [turns for turns in self.model.conversations if turns and turns[-1].text == PROBE]
        return [turn.text for turn in max(probed, key=len)[:-1] if turn.role == "user"]

    def chatbak(self, repo, *args):
        """Run chatbak where it can see the client's processes."""
        command = [sys.executable, "-m", "backup_tool", "--json", "--repo", repo, *args]
        env = self.where["env"] | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}  # this checkout
        done = subprocess.run(command, capture_output=True, **self.where | {"env": env})
        return {"code": done.returncode, **json.loads(done.stdout)}


class Terminal:
    def __init__(self, command, where):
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

    def leave(self):
        self.read(0.5)
        self.process.terminate()
        wait_until(lambda: self.read() or self.process.poll() is not None)


def wait_until(condition, explain=str):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
