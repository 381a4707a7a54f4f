"""Calls one method of a driver. This runs as the first process of the namespaces that `sandbox.py` makes."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading

from tests.clients.antigravity import Antigravity
from tests.clients.chat_logs import CopilotCli, Pi, Qwen
from tests.clients.claude_code import ClaudeCode
from tests.clients.client import PORT
from tests.clients.cline import Cline, ClineClassic
from tests.clients.codex import Codex
from tests.clients.cursor_sdk import CursorSdk
from tests.clients.gemini import Gemini
from tests.clients.mock_model import MockServer
from tests.clients.opencode import Kilo, OpenCode, OpenCode2
from tests.clients.vs_code import InBrowser, VsCode
from tests.clients.zed import Zed

CLIENTS = (ClaudeCode, Codex, CopilotCli, Gemini, Kilo, OpenCode, OpenCode2, Pi, Qwen)
CLIENTS += (Antigravity, Cline, ClineClassic, CursorSdk, InBrowser, VsCode, Zed)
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
