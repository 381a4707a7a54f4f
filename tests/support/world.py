"""A throw-away home and repository, and the command line run against them."""

import io
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import apsw
import pytest

from backup_tool import Chatbak
from backup_tool.cli.program import run
from backup_tool.system.machine import Machine

PROJECT = Path(__file__).resolve().parents[2]
SHARED = PROJECT.parent / "shared"
COMMAND = [sys.executable, "-m", "backup_tool"]
# It sees no processes: those of other tests would deny it access, and so count as open in its home.
UNPRIVILEGED = [
    *("setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable, "-c"),
    "import psutil; psutil.pids = list; import backup_tool.__main__",
]

# Run as a second process: opens a database, runs some SQL, and stays.
HOLD = """
import apsw, sys
database = apsw.Connection(sys.argv[1])
database.execute(sys.argv[2]).fetchall()
print(flush=True)
sys.stdin.read()
"""

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
windows_only = pytest.mark.skipif(os.name != "nt", reason="needs Windows, or tests/windows/test_wine.py")


def not_under_wine(reason):
    return pytest.mark.skipif("UNDER_WINE" in os.environ, reason=f"Wine {reason}")


def mostly_slow(cases):
    """Parameters of which only the first is in the default suite."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]


@dataclass
class Result:
    code: int
    out: str
    err: str


class World:
    def __init__(self, folder):
        self.folder = folder
        self.home, self.repo = folder / "Ada's hôme #1", folder / "my repo"
        self.config = folder / "config.toml"
        self.home.mkdir(parents=True)

    def run(self, *args, code=0):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.stdin", io.StringIO()):
            result = Result(run([str(arg) for arg in args]), out.getvalue(), err.getvalue())
        assert code is None or result.code == code, result
        return result

    def json(self, *args, code=0):
        return json.loads(self.run(*args, "--json", code=code).out)

    def run_process(self, *args, unprivileged=False, **options):
        """`unprivileged` makes permissions count even where the tests run as root."""
        if options.get("text"):
            options["encoding"] = "utf-8"  # as chatbak writes to a pipe, whatever the code page
        command = UNPRIVILEGED if unprivileged and os.geteuid() == 0 else COMMAND
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run([*command, *map(str, args)], check=False, **options)

    def api(self, **machine):
        """The API on a machine with these facts."""
        return Chatbak(self.repo, config=self.config, machine=replace(Machine.detect(self.home), **machine))

    def snapshot(self, *args, code=0):
        return self.json("snapshot", *args, code=code)

    def changes(self, *args):
        """What happened to each chat, by default since the last snapshot."""
        return {
            change["id"]: change["change"] for change in self.json("diff", *(args or ["latest"]))["changes"]
        }

    def lost(self, *args):
        return {chat["id"]: chat["change"] for chat in self.json("lost", *args)["chats"]}

    def chats(self, *args):
        return {chat["id"]: chat for chat in self.json("chats", *args)["chats"]}

    def texts(self, chat, *args):
        return [message["text"] for message in self.json("show", chat, *args)["messages"]]

    def restore(self, *args, code=0):
        return {
            chat["id"]: chat["action"] for chat in self.json("restore", "--yes", *args, code=code)["chats"]
        }

    def undo(self, code=0):
        return self.json("undo", "--yes", code=code)

    def wipe(self):
        shutil.rmtree(self.home)
        self.home.mkdir()

    def state(self, folder=None):
        """All that is in the home: each database's rows, and each other file's bytes."""
        files = tree(folder or self.home)
        return {
            name: dump((folder or self.home) / name) if data.startswith(b"SQLite format 3") else data
            for name, data in files.items()
            if not name.endswith(("-wal", "-shm", "-journal")) and ".chatbak-new-" not in name
        }


def tree(folder):
    """Every file's bytes."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sql(path, statement, *values):
    with closing(apsw.Connection(str(path))) as database:
        database.pragma("synchronous", "OFF")
        return database.execute(statement, values).fetchall()


def dump(path, *, logins=False):
    """{table: rows}, each value as its storage class and bytes.

    Cursor's login is left out unless it is asked for, as it is of every snapshot.
    """
    tables = {}
    with closing(apsw.Connection(str(path))) as database:
        for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            columns = sorted(
                column for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [name])
            )
            cells = ", ".join(f'typeof("{column}"), CAST("{column}" AS BLOB)' for column in columns)
            tables[name] = set(database.execute(f'SELECT {cells} FROM "{name}"'))
    if "ItemTable" in tables and not logins:
        tables["ItemTable"] = {row for row in tables["ItemTable"] if b"cursorAuth/accessToken" not in row}
    return tables


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def in_place(state):
    """A state without the databases that were set aside."""
    return {name: content for name, content in state.items() if ".chatbak-set-aside" not in name}


def numbers(size, seed=None):
    """JSON that compresses to about this size. It has no text, so prune may drop a version of it."""
    rng = random.Random(seed)
    return json.dumps([rng.getrandbits(256) for _ in range(size // 35 + 1)], separators=(",", ":")).encode()
