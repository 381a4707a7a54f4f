#!/usr/bin/env python3
"""Run a command in the project's own environment, which is set up first if need be.

python3 scripts/run.py chatbak setup
python3 scripts/run.py pytest
"""

# To make the lock file:
# uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
#   --no-header --no-annotate -o requirements.lock

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
ENVIRONMENT = PROJECT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LOCK = PROJECT / "requirements.lock"
EXTRAS = {
    "tui": {"browse"},
    "mcp": {"mcp"},
    "semantic": {"--semantic"},
    "remote": {"push", "--push", "pull", "sync", "--remote", "--encrypt", "import"},
}
"""The product's optional parts, each with the words of a command line that call for it."""
DEVELOPMENT = "dev"


def parts_for(arguments: list[str]) -> set[str]:
    if arguments[0] != "chatbak":
        return {DEVELOPMENT}
    words = {argument.partition("=")[0] for argument in arguments}
    return {extra for extra, triggers in EXTRAS.items() if words & triggers}


def read_marker(text: str) -> tuple[str, list[str]]:
    """Return the digest of what the environment was made from, and its optional parts."""
    digest, space, parts = text.partition(" ")
    # Release 0.1.0 wrote only a digest, and installed all of these. Its scheduled pushes need `remote`.
    return digest, parts.split() if space or not digest else ["mcp", "remote", "tui"]


def set_up(needed: set[str]) -> None:
    """Install the product with these parts, and keep those it has, as a schedule may rely on them."""
    inputs = os.fsencode(PROJECT) + LOCK.read_bytes() + (PROJECT / "pyproject.toml").read_bytes()
    wanted, marker = hashlib.sha256(inputs).hexdigest(), ENVIRONMENT / "installed-from"
    installed, parts = read_marker(marker.read_text() if marker.exists() else "")
    if installed == wanted and (DEVELOPMENT in parts or needed.issubset(parts)):
        return
    needed = needed.union(parts)
    print(f"Setting up {ENVIRONMENT} (needed once)...", file=sys.stderr)
    try:
        if installed != wanted:
            venv.create(ENVIRONMENT, with_pip=True, clear=True, symlinks=os.name != "nt")
    except subprocess.CalledProcessError:
        sys.exit("This Python cannot install pip. On Debian and Ubuntu, install python3-venv.")
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    extras = ",".join(sorted(needed - {DEVELOPMENT}))
    pip += ["--requirement" if DEVELOPMENT in needed else "--constraint", LOCK.name]
    if subprocess.call(
        [*pip, "--editable", f".[{extras}]" if extras else "."], cwd=PROJECT, stdout=sys.stderr
    ):
        sys.exit("Installing the dependencies failed; pip's message is above.")
    marker.write_text(f"{wanted} {' '.join(sorted(needed))}")


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python meets first
        sys.exit(f"chatbak needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    set_up(parts_for(sys.argv[1:]))
    command = [str(PROGRAMS / sys.argv[1]), *sys.argv[2:]]
    try:
        if os.name != "nt":
            os.execv(command[0], command)
        return subprocess.call(command)
    except FileNotFoundError:
        sys.exit(f"There is no command {sys.argv[1]!r} in {PROGRAMS}.")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
