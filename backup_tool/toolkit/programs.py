"""Recognises a terminal client, which may run as a program of its own or as a script."""

import re
from collections.abc import Callable

from backup_tool.system.processes import Process

_RUNTIMES = {"node", "node.exe", "nodejs", "bun", "bun.exe"}


def runs_script(command: str, package: str) -> Callable[[Process], bool]:
    """Return a test for the processes of an npm package, given the command that it installs."""
    script_path = re.compile(rf"(^|/){re.escape(command)}(\.js)?$|/{re.escape(package)}/")

    def is_own(process: Process) -> bool:
        script = next((arg for arg in process.args[1:] if not arg.startswith("-")), "")
        if process.names & _RUNTIMES and script_path.search(script.replace("\\", "/")):
            return True
        # A desktop app on macOS can have the same name.
        return bool(process.names & {command, f"{command}.exe"}) and ".app/" not in process.program

    return is_own
