"""What the tests of quick snapshots share."""

import subprocess
import sys

from backup_tool.engine.backup.quick import BY_ROWS_FROM
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.sqlite.later_rows import SUFFIX


def make_large(cursor, size=BY_ROWS_FROM):
    """Give Cursor's database so many rows and bytes that a quick snapshot goes by hints."""
    cursor.sql(
        """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 300)
        INSERT INTO cursorDiskKV SELECT 'inlineDiff:' || n, zeroblob(?) FROM numbers""",
        size // 300,
    )


def quick_ids(world):
    return [
        each["id"] for each in world.json("snapshots", "--quick")["snapshots"] if each["reason"] == "quick"
    ]


def has_later_rows(world):
    """Say whether the last snapshot has a database that was stored by rows."""
    with Repository.open(world.repo, world.folder / "unused cache", Access.READ) as repository:
        records = repository.manifests[-1].tools.values()
        return any(entry.path.endswith(SUFFIX) for record in records for entry in repository.files(record))


def modules_loaded_by(*command):
    """Run a command in a process of its own, which takes every file for settled."""
    script = """
import sys
from backup_tool.system import stamps
stamps.RACY_NS = -(10**12)
from backup_tool.cli.program import run
assert run(sys.argv[1:]) == 0
print(*sys.modules)"""
    return subprocess.run(
        [sys.executable, "-c", script, *command], capture_output=True, check=True
    ).stdout.split()


def run_job(world, programs):
    """Run the command line that the scheduler was given."""
    return world.json(*programs.job_arguments())
