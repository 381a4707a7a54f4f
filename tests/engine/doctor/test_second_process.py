"""With no snapshot, a second process reads the largest app. That changes no finding."""

import pytest

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views import read_ahead
from tests.support.cline import ClassicHome
from tests.support.world import overwrite, sql

pytestmark = pytest.mark.slow


@pytest.fixture
def diagnose(world, monkeypatch, files_have_settled):
    """Return what `doctor` finds and the apps that this process read, if one process finds the same."""
    read, real = set(), Survey._chats
    monkeypatch.setattr(
        Survey, "_chats", lambda self, app, *args: read.add(app.name) or real(self, app, *args)
    )

    def run():
        alone = world.json("doctor", code=None)
        read.clear()
        monkeypatch.setattr(read_ahead, "WORTH_IT_FROM", 1)
        assert world.json("doctor", code=None) == alone
        return [finding["kind"] for finding in alone["findings"]], read

    return run


def test_the_largest_app_is_read_there(cursor, claude, diagnose):
    cursor.chat("shown", "one", "two")
    cursor.chat("hidden", "one", "two", listed=False)
    claude.chat("c", "one", "two")
    kinds, read_here = diagnose()
    assert (kinds, read_here & {"cursor", "claude-code"}) == (["unlisted"], {"claude-code"})


def test_damage_that_no_reader_meets_is_still_found(cursor, diagnose):
    cursor.chat("c", "one", "two")
    cursor.sql("CREATE TABLE other (value)")
    ((page,),) = sql(cursor.database, "SELECT rootpage FROM sqlite_schema WHERE name = 'other'")
    overwrite(cursor.database, (page - 1) * 4096, bytes(4096))
    assert diagnose()[0] == ["corrupt"]


@pytest.mark.parametrize("is_there", [True, False])
def test_an_excluded_file_is_not_taken_for_a_missing_one(world, claude, diagnose, is_there):
    cline = ClassicHome(world.home)
    sent = cline.sent(cline.chat("c", "one" * 9000, "two"))
    claude.chat("c", "one", "two")
    if not is_there:
        sent.unlink()
    world.run("config", "set", "exclude", sent.name)
    kinds, read_here = diagnose()
    assert (kinds, "cline" in read_here) == ([], True)
