"""Runs real VS Code as code-server, and shows it in Chromium.

Call `conda.install("code-server")` first, outside the namespaces of `sandbox.py`, which have no network.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

from tests.clients import conda
from tests.clients.client import wait_until

SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoUpdate": False,
    "extensions.autoCheckUpdates": False,
    "workbench.startupEditor": "none",
    "workbench.enableExperiments": False,
    "workbench.reduceMotion": "on",
    "editor.cursorBlinking": "solid",
}
SWITCHES = "--auth none --disable-telemetry --disable-update-check --disable-workspace-trust"
BROWSER_SWITCHES = "--disable-gpu --disable-background-networking --disable-component-update"
PATIENCE = 180  # in seconds; a busy machine takes a minute to show the workbench


class CodeServer:
    """One installation. `env` is all of its environment, and must name a temporary HOME."""

    def __init__(self, env, data=None, settings=None):
        self.env, self.data = env, data or Path(env["HOME"], ".local/share/code-server")
        prefix = conda.prefix_of("code-server")
        # conda's own launcher takes `node` from PATH, and installs extensions into the shared prefix.
        entry = prefix / "share/code-server/out/node/entry.js"
        self.program = [prefix / "bin/node", entry, "--user-data-dir", self.data]
        (self.data / "User").mkdir(parents=True, exist_ok=True)
        (self.data / "User/settings.json").write_text(json.dumps(SETTINGS | (settings or {})))

    def install_extension(self, vsix):
        command = [*self.program, "--install-extension", vsix]
        subprocess.run(command, check=True, env=self.env, stdout=sys.stderr)

    @contextmanager
    def serving(self, *switches, port=8400):
        """Yield the server's address. The server and its extension hosts end with the block."""
        command = [*self.program, *SWITCHES.split(), "--bind-addr", f"127.0.0.1:{port}", *switches]
        with subprocess.Popen(command, env=self.env, stdout=sys.stderr, start_new_session=True) as server:
            try:
                wait_until(lambda: is_listening(port))
                yield f"http://127.0.0.1:{port}"
            finally:
                os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def browser(profile, env):
    """Yield Playwright's context of a Chromium that keeps its data, such as VS Code's state, in `profile`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            profile,
            executable_path=shutil.which("chromium"),
            env=env,
            viewport={"width": 1000, "height": 620},
            args=BROWSER_SWITCHES.split(),
            timeout=PATIENCE * 1000,
        )
        context.set_default_timeout(PATIENCE * 1000)
        with context:
            yield context


def pack_extension(folder, vsix):
    """A .vsix is a zip file, in which VS Code needs nothing but `extension/`."""
    with zipfile.ZipFile(vsix, "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"extension/{path.name}")
    return vsix


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
