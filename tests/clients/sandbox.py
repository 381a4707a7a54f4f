"""Runs one function of `inside.py` beside a mock model, in new user, network, mount and PID namespaces.

The client has no network, an empty environment and a made-up key, and every process ends with the call.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.world import PROJECT

NEWEST = bool(os.environ.get("NEWEST_CLIENTS"))
"""Whether to test each client's newest release instead of the pinned one."""
INSTALLED = PROJECT / (".clients/newest" if NEWEST else ".clients")
CPU = "arm64" if platform.machine() == "aarch64" else "x64"
PACKAGES = {
    "ClaudeCode": ("@anthropic-ai/claude-code", "2.1.358"),
    "ClineClassic": ("cline", "2.18.0"),
    "Codex": ("@openai/codex", "0.177.3"),
    "CopilotCli": ("@github/copilot", "1.0.102"),
    "Gemini": ("@google/gemini-cli", "0.72.0"),
    "OpenCode": ("opencode-ai", "1.19.5"),
    "Pi": ("@mariozechner/pi-coding-agent", "0.73.1"),
    "Qwen": ("@qwen-code/qwen-code", "0.24.4"),
    # These are the programs alone. The usual packages install every build, and one of them as `opencode`.
    "Cline": (f"@cline/cli-linux-{CPU}", "3.0.76"),
    "OpenCode2": (f"@opencode/cli-linux-{CPU}", "2.2.5"),
    "Kilo": (f"@kilocode/cli-linux-{CPU}", "7.7.9"),
}
if NEWEST:  # Pi goes on under another name, and needs Node 22 there
    PACKAGES["Pi"] = ("@earendil-works/pi-coding-agent", "latest")
SUPERSEDED = {"ClineClassic"}
"""The last releases that write a format. They stay pinned."""
UNSHARE = "unshare --map-root-user --net --mount --uts --ipc --pid --mount-proc --kill-child"


@contextmanager
def install_lock(name):
    """Let only one of the processes that run tests install a client."""
    import fcntl

    INSTALLED.mkdir(parents=True, exist_ok=True)
    with (INSTALLED / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def install(client):
    """Install a client and return its version. There is no skip: one that cannot be had fails its tests."""
    name, version = PACKAGES[client]
    version = "latest" if NEWEST and client not in SUPERSEDED else version
    prefix = INSTALLED / client  # in a shared one, npm would move the files of a client that is running
    manifest = prefix / "node_modules" / name / "package.json"
    with install_lock(client):
        if not manifest.exists() or json.loads(manifest.read_bytes())["version"] != version:
            options = ["--prefix", prefix, "--no-fund", "--no-audit", "--save-exact"]
            # An install script may start its client, which then makes its folders in the home.
            with tempfile.TemporaryDirectory() as home:
                env = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")}
                command = ["npm", "install", *options, f"{name}@{version}"]
                subprocess.run(command, check=True, env=env | {"HOME": home})
    return json.loads(manifest.read_bytes())["version"]


class Sandbox:
    """`Sandbox("Codex", home, project).say("hi")` calls that method of the driver `Codex`."""

    def __init__(self, client, home, project):
        self.client, self.home, self.project = client, home, project
        self.version = self.install()
        project.mkdir(parents=True, exist_ok=True)

    def install(self):
        return install(self.client)

    def __getattr__(self, method):
        def call(*args, **options):
            request = [self.client, str(self.home), str(self.project), method, args, options]
            node = Path(shutil.which("node")).resolve().parent
            modules = INSTALLED / self.client / "node_modules"
            programs = modules / ".bin"
            if self.client in PACKAGES and (package := PACKAGES[self.client][0]).endswith(CPU):
                programs = modules / package / "bin"
            done = subprocess.run(
                [*UNSHARE.split(), sys.executable, "-B", "-m", "tests.clients.inside", json.dumps(request)],
                env={"PATH": f"{programs}:{node}:/usr/bin:/bin", "PYTHONUTF8": "1"}
                | {"NEWEST_CLIENTS": "1" if NEWEST else ""},
                cwd=PROJECT,
                capture_output=True,
                encoding="utf-8",
                timeout=900,
                check=False,
            )
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        return call
