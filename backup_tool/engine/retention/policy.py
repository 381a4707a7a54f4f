"""The calendar's part of retention. No I/O."""

import time
from collections.abc import Iterator, Sequence

from backup_tool.config import Policy
from backup_tool.engine.history.history import timeline
from backup_tool.repo.manifest import Manifest
from backup_tool.system.times import DAY_MS

_PERIODS = {"hourly": "%Y-%m-%d %H", "daily": "%Y-%m-%d", "weekly": "%G-%V", "monthly": "%Y-%m"}


def reasons_by_policy(
    manifests: Sequence[Manifest], policy: Policy, now: int
) -> Iterator[tuple[Manifest, str]]:
    """For one host's snapshots, oldest first. Only periods that have a snapshot count."""
    for newest in (*manifests[-1:], *timeline(list(manifests))[-1:]):
        yield newest, "latest"
    yield from ((manifest, "labelled") for manifest in manifests if manifest.label)
    # After a wrong clock, these would take the places of real days for years.
    yield from (
        (manifest, "dated in the future") for manifest in manifests if manifest.created > now + DAY_MS
    )
    # By tool, so that snapshots of one tool do not push out those of another.
    for tool in sorted({tool for manifest in manifests for tool in manifest.tools}):
        holding = [m for m in reversed(manifests) if tool in m.tools and m.tools[tool].files]
        yield from ((manifest, "latest") for manifest in holding[:1])
        yield from ((manifest, "last") for manifest in holding[: policy.last])
        for name, pattern in _PERIODS.items():
            by_period: dict[str, Manifest] = {}
            for manifest in (m for m in holding if m.created <= now + DAY_MS):
                by_period.setdefault(
                    time.strftime(pattern, time.localtime(manifest.created / 1000)), manifest
                )
            yield from ((manifest, name) for manifest in list(by_period.values())[: getattr(policy, name)])
