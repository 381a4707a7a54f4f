"""The snapshots that the `keep` settings keep. This does no I/O."""

import time
from collections.abc import Iterator, Sequence

from backup_tool.config import Policy
from backup_tool.engine.history.snapshot_names import regular_snapshots
from backup_tool.engine.views.stored import with_files_of
from backup_tool.repo.manifest import Manifest
from backup_tool.system.times import DAY_MS

_PERIODS = {"hourly": "%Y-%m-%d %H", "daily": "%Y-%m-%d", "weekly": "%G-%V", "monthly": "%Y-%m"}


def reasons_by_policy(
    manifests: Sequence[Manifest], policy: Policy, now: int
) -> Iterator[tuple[Manifest, str]]:
    """Yield each reason to keep one of a host's snapshots, which must come oldest first.

    Only the periods that have a snapshot count.
    """
    for newest in (*manifests[-1:], *regular_snapshots(list(manifests))[-1:]):
        yield newest, "latest"
    yield from ((manifest, "labelled") for manifest in manifests if manifest.label)
    # After a wrong clock, these would take the places of real days for years, so they fill no period.
    tomorrow = now + DAY_MS
    yield from ((manifest, "dated in the future") for manifest in manifests if manifest.created > tomorrow)
    # By tool, so that snapshots of one tool do not push out those of another.
    for tool in sorted({tool for manifest in manifests for tool in manifest.tools}):
        newest_first = with_files_of(tool, manifests)[::-1]
        yield from ((manifest, "latest") for manifest in newest_first[:1])
        yield from ((manifest, "last") for manifest in newest_first[: policy.last])
        for name, pattern in _PERIODS.items():
            by_period: dict[str, Manifest] = {}
            for manifest in newest_first:
                if manifest.created <= tomorrow:
                    period = time.strftime(pattern, time.localtime(manifest.created / 1000))
                    by_period.setdefault(period, manifest)
            yield from ((manifest, name) for manifest in list(by_period.values())[: getattr(policy, name)])
