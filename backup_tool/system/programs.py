"""Starts other programs: a notification, a user's command, an app, or chatbak in the background."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from backup_tool.errors import NotFound
from backup_tool.system.plaintext import command_line

_TIMEOUT_SECONDS = 60
_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def run(command: Sequence[str], variables: Mapping[str, str], stdin: bytes = b"") -> str | None:
    """Run a command with no shell. Return why it failed, or None."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **variables},
            timeout=_TIMEOUT_SECONDS,
            creationflags=_NO_WINDOW,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"{command[0]} did not finish in {_TIMEOUT_SECONDS} seconds"
    except OSError as error:
        return f"{command[0]} did not start: {error.strerror}"
    except ValueError:  # a path from another system can hold half a character
        return f"{command[0]} cannot be given this text"
    return f"{command[0]} exited with {done.returncode}" if done.returncode else None


def output_of(command: Sequence[str]) -> str:
    """Run a command with no shell, and return what it prints, or nothing if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            creationflags=_NO_WINDOW,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(done.stdout)


def find_program(name: str) -> str | None:
    """Return a program's full path. Windows itself would not find npm's `.cmd` files."""
    return os.path.abspath(found) if (found := shutil.which(name)) else None


def run_in_terminal(command: Sequence[str], folder: str | None) -> int:
    """Run an interactive program in a folder, with no shell, and return its exit code."""
    if not (program := find_program(command[0])):
        raise NotFound(
            f"The chat is ready, but there is no program `{command[0]}` on the PATH.",
            f"Install it, and run `{command_line(command)}` in the chat's project.",
        )
    variables = {**os.environ, "PWD": folder} if folder else None  # some apps trust it over the real folder
    handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is now meant for that program
    try:
        return subprocess.call([program, *command[1:]], cwd=folder, env=variables)
    finally:
        signal.signal(signal.SIGINT, handler)


def start_detached(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a command at low priority, in such a way that it outlives its parent."""
    quiet, background = subprocess.DEVNULL, _NO_WINDOW
    if sys.platform == "win32":
        background |= subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.BELOW_NORMAL_PRIORITY_CLASS
    else:
        command = ["nice", "-n", "10", *command]
    return subprocess.Popen(
        command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, creationflags=background
    )
