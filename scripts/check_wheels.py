#!/usr/bin/env python3
"""Check that chatbak, with every extra, installs from the lock file with no compiler on each system."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
SYSTEMS = (
    *("aarch64-apple-darwin", "x86_64-apple-darwin"),
    *("aarch64-pc-windows-msvc", "x86_64-pc-windows-msvc"),
    *("aarch64-manylinux_2_28", "x86_64-manylinux_2_28"),
)
UNSUPPORTED = {("aarch64-pc-windows-msvc", "3.11")}  # that build of Python was experimental
OLDEST_MACOS = "14.0"


def failure(target: tuple[str, str]) -> str:
    """Return why the locked versions do not resolve to wheels for a system and a Python, or nothing."""
    system, python = target
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-config", "pyproject.toml"]
    command += ["--all-extras", "--group", "dev", "--constraints", "requirements.lock"]
    command += ["--only-binary", ":all:", "--python-platform", system, "--python-version", python]
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True, check=False)
    return f"Python {python} on {system}:\n{done.stderr}" if done.returncode else ""


def main() -> None:
    targets = [target for target in product(SYSTEMS, PYTHONS) if target not in UNSUPPORTED]
    with ThreadPoolExecutor(8) as pool:  # they mostly wait for the index
        if failures := "".join(pool.map(failure, targets)):
            sys.exit(failures)
    print(f"Every package has a wheel for each of {len(targets)} systems and Pythons.")


if __name__ == "__main__":
    main()
