import os
import time
from datetime import datetime
from itertools import pairwise

import pytest

from backup_tool.engine.schedule.schedule import Timing
from tests.support.world import posix_only

pytestmark = posix_only

# As rules, so that no time zone database is needed.
NEW_YORK, KATHMANDU, KIRITIMATI = "EST5EDT,M3.2.0,M11.1.0", "NPT-5:45", "LINT-14"
LORD_HOWE = "LHST-10:30LHDT-11,M10.1.0,M4.1.0"  # its clocks move by half an hour
CHANGES = [(NEW_YORK, "2026-03-08"), (NEW_YORK, "2026-11-01"), (KATHMANDU, "2026-03-08")]


@pytest.fixture
def zone():
    def enter(rule):
        patch.setenv("TZ", rule)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield enter
    time.tzset()


def snapshots_taken(timing, day):
    """In the five days around `day`, by a scheduler that fires whenever the wall clock shows its minute."""
    start, taken = int(datetime.fromisoformat(day).timestamp()) - 2 * 86_400, []
    for moment in range(start, start + 5 * 86_400, 60):
        last = taken[-1] * 1000 if taken else None
        if time.localtime(moment).tm_min == timing.minute and timing.is_due(last, moment * 1000 + 900):
            taken.append(moment + 1)
    return taken[1:]  # the first was overdue


@pytest.mark.parametrize("hour", [1, 2, 4])
@pytest.mark.parametrize(("rule", "day"), [*CHANGES, (LORD_HOWE, "2026-04-05"), (LORD_HOWE, "2026-10-04")])
def test_each_day_gets_one_snapshot_when_the_clocks_change(zone, rule, day, hour):
    zone(rule)
    days = [time.localtime(moment).tm_yday for moment in snapshots_taken(Timing("day", hour, 15), day)]
    assert [later - earlier for earlier, later in pairwise(days)] == [1] * 4


@pytest.mark.parametrize(("rule", "day"), CHANGES)
def test_each_hour_gets_one(zone, rule, day):
    zone(rule)
    assert {b - a for a, b in pairwise(snapshots_taken(Timing("hour", minute=15), day))} == {3600}


def test_a_journey_changes_how_times_are_shown_and_nothing_else(world, claude, clock, zone):
    claude.chat("c")
    clock.now = datetime.fromisoformat("2026-03-08T03:00Z").timestamp()
    zone(NEW_YORK)
    first = world.snapshot()
    assert "2026-03-07 22:00" in world.run("snapshots").out
    assert list(world.chats("--snapshot", "2026-03-07")) == ["c"]
    zone(KIRITIMATI)
    assert "2026-03-08 17:00" in world.run("snapshots").out
    world.run("chats", "--snapshot", "2026-03-07", code=1)
    assert (
        world.json("snapshots")["snapshots"][0]["created"] == first["created"] == "2026-03-08T03:00:00.000Z"
    )
    assert world.changes() == {}


@pytest.mark.slow
def test_after_the_clock_steps_back_the_last_snapshot_is_still_the_latest(world, claude, clock):
    claude.chat("c", "one", "two")
    world.snapshot()
    clock.wait(days=-400)
    claude.say("c", "three")
    os.utime(claude.paths["c"], (clock(), clock()))
    last = world.snapshot()["id"]
    claude.delete("c")
    assert last in [kept["id"] for kept in world.json("prune", "--keep-last", "1")["kept"]]
    assert world.texts("c", "--snapshot", "latest") == ["one", "two", "three"]
    assert world.restore() == {"c": "restore"}
    assert world.texts("c") == ["one", "two", "three"]
    clock.wait(days=-1)
    claude.say("c", "four")
    world.run("relink", "/p/api", "/p/new", "--yes")
    world.undo()
    assert world.chats()["c"]["project"] == "/p/api"


def test_backups_go_stale_though_the_last_was_dated_in_the_future(world, claude, clock):
    claude.chat("c")
    world.snapshot()
    clock.wait(days=-400)
    assert [problem["kind"] for problem in world.json("status", code=4)["problems"]] == ["stale"]
    world.snapshot()
    assert world.json("status")["ok"]
