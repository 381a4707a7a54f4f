from collections import Counter

import pytest

from backup_tool.config import DEFAULT_POLICY, Policy
from backup_tool.engine.retention.policy import reasons_by_policy
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Host, Manifest, ToolRecord
from tests.support.clock import Clock

START, HOUR = int(Clock()() * 1000), 3_600_000


def kept(hours, policy, now=None, tools=lambda _: "a"):
    """The reasons, by the hour of each snapshot that stays."""
    record = ToolRecord("closed", files=Blob(0, "", b""))
    manifests = [
        Manifest(str(hour), START + hour * HOUR, n, Host("", "", "", ""), dict.fromkeys(tools(hour), record))
        for n, hour in enumerate(hours)
    ]
    reasons = {}
    for manifest, reason in reasons_by_policy(manifests, policy, START + (now or hours[-1]) * HOUR):
        reasons.setdefault(int(manifest.id), set()).add(reason)
    return reasons


def test_the_default_over_two_years():
    reasons = Counter(reason for found in kept(range(2 * 8760), DEFAULT_POLICY).values() for reason in found)
    assert reasons == {"latest": 1, "hourly": 24, "daily": 14, "weekly": 8, "monthly": 12}


@pytest.mark.parametrize(
    ("policy", "hours"),
    [
        (Policy(last=2), {170, 5000}),
        (Policy(daily=4), {1, 24, 170, 5000}),
        (Policy(weekly=3), {24, 170, 5000}),
    ],
)
def test_the_last_of_each_period_that_has_one(policy, hours):
    assert kept([0, 1, 24, 170, 5000], policy).keys() == hours


def test_a_snapshot_from_the_future_stays_and_takes_nobodys_place():
    assert kept([0, 90_000, 24, 48], Policy(daily=3)) == {
        0: {"daily"},
        90_000: {"dated in the future"},
        24: {"daily"},
        48: {"daily", "latest"},
    }


def test_snapshots_of_one_tool_do_not_push_out_another():
    assert kept(range(6), Policy(last=2), tools=lambda hour: "ab" if hour < 3 else "a").keys() == {1, 2, 4, 5}
