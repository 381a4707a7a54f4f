"""Sandboxes for the clients that do not come from npm."""

import subprocess
import sys
from importlib.metadata import distributions

from tests.clients import conda
from tests.clients.sandbox import INSTALLED, NEWEST, Sandbox, install_lock
from tests.support.installed import installed

FROM_PYPI = {"Antigravity": ("google-antigravity", "0.1.22"), "CursorSdk": ("cursor-sdk", "1.1.0")}


class EditorSandbox(Sandbox):
    """An editor with a window, from conda-forge."""

    def install(self):
        for program in ("Xvfb", "openbox", "xdotool", "tesseract") if self.client == "Zed" else ("chromium",):
            installed(program)
        package = "zed" if self.client == "Zed" else "code-server"
        conda.install(package)
        return conda.version_of(package)


class PypiSandbox(Sandbox):
    """An SDK from PyPI, in a folder of its own, since its dependencies are not chatbak's."""

    def install(self):
        name, version = FROM_PYPI[self.client]
        with install_lock(self.client):
            if NEWEST or self._version() != version:
                wanted = name if NEWEST else f"{name}=={version}"
                options = ["--quiet", "--upgrade", "--target", INSTALLED / self.client]
                subprocess.run([sys.executable, "-m", "pip", "install", *options, wanted], check=True)
        return self._version()

    def _version(self):
        found = distributions(name=FROM_PYPI[self.client][0], path=[str(INSTALLED / self.client)])
        return next((each.version for each in found), None)
