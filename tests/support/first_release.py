"""Runs the real release 0.1.0, which it takes from this repository's history, in a second process."""

import json
import subprocess
import sys

import pytest

from tests.support.world import PROJECT

COMMIT = "6e3493a"
_SERVER = """
import json, os, sys
from pathlib import Path
from backup_tool import Chatbak, ChatbakError
from backup_tool.system.machine import Machine
assert not hasattr(Chatbak, "erase"), "this is a later release"
for line in sys.stdin:
    (system, home, identity, name, now), paths, variables, method, options = json.loads(line)
    os.environ.update(variables)
    machine = Machine(system, Path(home), identity, name, clock=lambda: now, processes=list)
    try:
        getattr(Chatbak(**paths, machine=machine), method)(**options)
        print(flush=True)
    except ChatbakError as error:
        print(error.code, flush=True)
"""


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """A function that calls a method of its API on a `Computer`, and returns the error's code if any."""
    folder = tmp_path_factory.mktemp("first-release")
    source = subprocess.run(["git", "archive", COMMIT, "backup_tool"], cwd=PROJECT, capture_output=True)
    if source.returncode:
        pytest.skip(f"needs the commit {COMMIT}, which a shallow clone lacks")
    subprocess.run(["tar", "-x"], cwd=folder, input=source.stdout, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", _SERVER], cwd=folder, env={"HOME": folder}, **pipes
    ) as server:

        def call(computer, method, **options):
            machine = computer.machine()
            facts = machine.os, machine.home, machine.id, machine.name, machine.clock()
            paths = {"repo": computer.repo, "config": computer.config, "cache": computer.folder / "cache"}
            request = facts, paths, computer.variables(), method, options
            print(json.dumps(request, default=str), file=server.stdin, flush=True)
            answer = server.stdout.readline()
            assert answer, f"0.1.0 crashed in `{method}`"
            return answer.strip() or None

        yield call
