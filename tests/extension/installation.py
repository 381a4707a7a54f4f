"""chatbak from its built wheel and real VS Code, in a folder of their own."""

import json
import os
import shlex
import socket
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import click

from tests.clients import conda
from tests.clients.code_server import CodeServer, browser
from tests.extension.window import Window
from tests.support.programs import Programs
from tests.support.world import PROJECT, write

# Runs in each chatbak. VS Code takes its PATH from a login shell, which could bring back the real scheduler.
AT_START = """
import json, os, pathlib, sys, time
folder = pathlib.Path({folder!r})
os.environ["PATH"] = f"{{folder / 'programs'}}:/usr/bin:/bin"
with (folder / "calls").open("a") as calls:
    print(json.dumps(sys.orig_argv[4:]), file=calls)
while (folder / "hold").exists():
    time.sleep(0.1)
"""
SETTINGS = {
    "git.enabled": False,
    "terminal.integrated.gpuAcceleration": "off",
    "workbench.tips.enabled": False,
}


class Installation:
    """The chats are in a home that is not HOME, so the editors of other tests never count as open in it."""

    def __init__(self, folder, settings=None):
        self.folder, self.home, self.own = folder, folder / "Ada's hôme", folder / "own"
        self.programs, self.hold = Programs(folder / "programs"), folder / "hold"
        self.own.mkdir()
        self.env = {"HOME": str(self.own), "PATH": f"{self.programs.folder}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.env |= {"EXTENSIONS_GALLERY": "{}", "SHELL": "/bin/sh"}
        self.env |= {name: os.environ[name] for name in ("KF_RULE_CACHE_DIR",) if name in os.environ}
        conda.install("code-server")
        data = self.home / ".local/share/code-server"
        self.server = CodeServer(self.env, data, SETTINGS | (settings or {}))
        self.program("code-server", f'exec {shlex.join(map(str, self.server.program))} "$@"')
        self.python = self._install_wheel()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]

    def _install_wheel(self):
        environment, dist = self.folder / "python", self.folder / "dist"
        build = [sys.executable, "-m", "build", "--wheel", "--outdir", dist, PROJECT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        venv.create(environment, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", environment, "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, *dist.glob("*.whl")], check=True)
        (packages,) = environment.glob("lib/*/site-packages")
        write(packages / "at_start.py", AT_START.format(folder=str(self.folder)))
        write(packages / "dependencies.pth", f"{Path(click.__file__).parents[1]}\nimport at_start\n")
        return environment / "bin/python"

    def program(self, name, script):
        path = write(self.programs.folder / name, f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def chatbak(self, *args):
        command = [self.python, "-P", "-m", "backup_tool", "--json", "--home", self.home, *args]
        done = subprocess.run(command, env=self.env, capture_output=True, check=False)
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    @contextmanager
    def editor(self, project, *switches):
        """Start the editor, and yield its window. The browser keeps the editor's state for the next start."""
        with (
            self.server.serving(*switches, port=self.port) as address,
            browser(self.folder / "browser", self.env) as context,
        ):
            window = Window(context.pages[0], address, project)
            try:
                yield window
            finally:
                window.page.screenshot(path=self.folder / "last.png")
