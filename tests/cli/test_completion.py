import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installed import installed
from tests.support.world import posix_only, write

# Each asks the shell's own completion function, as Tab would, and prints what it offers.
SCRIPTS = {
    "bash": 'source "$SCRIPT"; COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); '
    '_chatbak_completion chatbak; printf "%s\\n" "${COMPREPLY[@]}"',
    "zsh": 'compdef() { :; }; compadd() { print -l -- ${(P)@[-1]}; }; source "$SCRIPT"; '
    "words=(${=LINE}); CURRENT=$#words; _chatbak_completion",
    "fish": 'source "$SCRIPT"; complete --do-complete "$LINE"',
}


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("shell", SCRIPTS)
def test_each_shell_completes_snapshots_nicknames_and_tags(world, claude, shell):
    claude.chat("c")
    snapshot = world.snapshot()["id"][:8]
    world.run("nickname", "c", "login-bug")
    world.run("tag", "add", "c", "urgent")
    env = os.environ | {"SCRIPT": str(write(world.folder / "script", world.run("completion", shell).out))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    for line, offered in {
        f"restore {snapshot[:3]}": [snapshot],
        "restore --chat lo": ["login-bug"],
        "search x --tag u": ["urgent"],
        "tag remove c u": ["urgent"],
        "show --repo nowhere lo": [],
    }.items():
        command = [installed(shell), "-c", SCRIPTS[shell]]
        done = subprocess.run(command, env=env | {"LINE": f"chatbak {line}"}, capture_output=True, text=True)
        assert (done.stdout.split(), done.stderr) == (offered, ""), line
