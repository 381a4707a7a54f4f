"""The pages that we read from a live database are those that SQLite's backup API gives."""

import pytest

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.live import ways_to_read
from backup_tool.sqlite.vfs import backup_pages
from tests.sqlite.test_filtering import assembled

APP = """
import apsw, contextlib, itertools, random, sys
database, chance = apsw.Connection(sys.argv[1]), random.Random(int(sys.argv[2]))
database.execute('''PRAGMA page_size = 1024; PRAGMA auto_vacuum = 2; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 5;
    CREATE TABLE notes (id INTEGER PRIMARY KEY, text)''').fetchall()
WRITE = "REPLACE INTO notes VALUES (abs(random() % 40), randomblob(abs(random() % 9000)))"
STEPS = [
    *[WRITE] * 5,
    "DELETE FROM notes WHERE id % 3 = abs(random() % 3); PRAGMA incremental_vacuum",
    f"BEGIN; {WRITE}; {WRITE}; {WRITE}; ROLLBACK",  # leaves frames after the last commit
    "VACUUM",
    *(f"PRAGMA wal_checkpoint({mode})" for mode in ("PASSIVE", "PASSIVE", "RESTART", "TRUNCATE")),
]

def step():
    with contextlib.suppress(apsw.BusyError):
        database.execute(chance.choice(STEPS)).fetchall()

print(flush=True)
while sys.argv[3] == "freely":
    step()
for line in sys.stdin:
    for _ in range(chance.randrange(6)):
        step()
    print(flush=True)
"""


def comparable(pages):
    """The backup API gives its copy its own counters and version."""
    first = bytearray(pages[0])
    for start, end in ((24, 28), (40, 44), (92, 100)):
        first[start:end] = bytes(end - start)
    return [bytes(first), *pages[1:]]


@pytest.mark.parametrize("pace", ["in turns", "freely"])
@pytest.mark.parametrize("rounds", [50, pytest.param(2000, marks=pytest.mark.soak)])
def test_under_commits_checkpoints_and_vacuums(tmp_path, spawn, pace, rounds):
    app, frames = spawn(APP, path := tmp_path / "live.db", rounds, pace), set()

    def let_it_work():
        if pace == "in turns":
            app.stdin.write(b"\n")
            app.stdin.flush()
            assert app.stdout.readline()

    for _ in range(rounds):
        let_it_work()
        with ways_to_read(path, None, at_rest=False)[0] as source:
            let_it_work()
            image = Image.of_connection(source.connection, source.wal_frames)
            let_it_work()
            ours = assembled(image.runs())
            assert comparable(ours) == comparable(assembled(backup_pages(source.connection)))
            frames.add(source.wal_frames)
    assert app.poll() is None
    if pace == "in turns":
        assert 0 in frames, "the file alone was read"
        assert len(frames) > 10, "so was the WAL"
