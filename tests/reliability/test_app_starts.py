"""The app starts in the middle of a restore."""

from contextlib import ExitStack, closing
from functools import partial

import apsw
import pytest

from tests.reliability.scenes.changes import Exact, Merge, MergeAfterAWipe, MergeInRollbackMode
from tests.reliability.system_calls import needs_seccomp, supervise
from tests.support.cursor import SCHEMA
from tests.support.effort import rounds

pytestmark = [needs_seccomp, pytest.mark.slow]


class Editor:
    """A process that looks like Cursor, and a connection that it keeps open and saves through."""

    def __init__(self, scene, start_cursor):
        self._path, self._start_process = scene.cursor.database, start_cursor
        self._running, self._database, self.saved = ExitStack(), None, set()

    def start(self):
        self._running.callback((process := self._start_process()).wait)
        self._running.callback(process.kill)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._database = self._running.enter_context(closing(apsw.Connection(str(self._path))))
        self._save("at.start")

    def quit(self):
        with self._running:
            self._save("at.exit")

    def _save(self, key):
        try:
            self._database.execute(f"{SCHEMA} INSERT INTO cursorDiskKV VALUES ('editor.{key}', 1)").fetchall()
            self.saved.add(f"editor.{key}")
        except (apsw.BusyError, apsw.ProtocolError):  # chatbak is held in a transaction, or a WAL's recovery
            pass


def start_at(moment, editor, calls, call):
    if len(calls) == moment:
        editor.start()
    calls.append(call)


@pytest.mark.parametrize("kind", [Merge, MergeAfterAWipe, Exact, MergeInRollbackMode])
def test_nothing_that_it_saves_is_lost_and_the_user_is_told(stage, world, start_cursor, kind):
    scene, calls = stage(kind, sees_processes=True), []
    command = partial(world.run, *scene.command, code=None)
    supervise(command, calls.append)
    in_home = [n for n, call in enumerate(calls) if call.paths[0].is_relative_to(world.home)]
    # No program gets from its start to its database between the last look for it and the renames that follow.
    swaps = {n for n in in_home if calls[n].kind == "rename" and "vscdb" in str(calls[n])}
    moments = [
        n for n in range(in_home[0] - 1, in_home[-1] + 1) if n not in swaps and calls[n] != calls[n - 1]
    ]
    for moment in moments[:: rounds(len(moments) // 2, 1)]:
        scene.reset()
        editor = Editor(scene, start_cursor)
        result = supervise(command, partial(start_at, moment, editor, []))
        editor.quit()
        told = result.out + result.err
        assert result.code in (1, 3, 12), (calls[moment], result)
        assert any(words in told for words in ("is open", "has changed", "changed after", "Another program"))
        assert scene.cursor.keys("editor.*") == editor.saved != set(), calls[moment]
        assert scene.cursor.sql("PRAGMA integrity_check") == [("ok",)]
        world.run(*scene.command)
        assert (world.texts("lost"), scene.leftovers()) == (["about lost"], [])
    print(f"{len(moments)} moments")
