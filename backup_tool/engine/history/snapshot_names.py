"""Finds the snapshot or the host that a user has named."""

import re

from backup_tool.errors import Ambiguous, NotFound
from backup_tool.repo.manifest import Manifest
from backup_tool.system.times import parse_period

LIST_HINT = "`chatbak snapshots` lists them."


def regular_snapshots(manifests: list[Manifest]) -> list[Manifest]:
    """Return the snapshots that `latest` and dates count among.

    Imports, quick and safety snapshots count only where there are no others.
    """
    return [m for m in manifests if not (m.is_imported or m.is_quick or m.is_safety_snapshot)] or manifests


def is_called(prefix: str, manifest: Manifest) -> bool:
    """Say whether any id that a snapshot has had starts like this."""
    return any(each.startswith(prefix.lower()) for each in manifest.ids)


def pick(name: str, candidates: list[Manifest]) -> Manifest:
    """Return the candidate with this name: an id or its prefix, `latest`, `latest~2` or a date."""
    manifests = regular_snapshots(candidates)
    if match := re.fullmatch(r"latest(?:~([0-9]{1,9}))?", name.lower()):
        back = int(match[1] or 0)
        if back >= len(manifests):
            raise NotFound(f"There is no {name}: this host has only {len(manifests)} snapshots.", LIST_HINT)
        return manifests[-1 - back]
    matches = [manifest for manifest in candidates if name and is_called(name, manifest)]
    if len(matches) > 1:
        raise Ambiguous(f"Several snapshots start with {name}.", f"Give more of the id. {LIST_HINT}")
    if matches:
        return matches[0]
    if (period := parse_period(name)) is not None:
        if earlier := [manifest for manifest in manifests if manifest.created <= period[1]]:
            return earlier[-1]
        raise NotFound(f"No snapshot was taken on or before {name}.", LIST_HINT)
    raise NotFound(
        f"There is no snapshot {name}.",
        f"Use an id, `latest`, `latest~2` or a date like 2026-03-31. {LIST_HINT} For a chat, use --chat.",
    )


def of_host(name: str, manifests: list[Manifest], rather_not: str | None) -> list[Manifest]:
    """Return the snapshots of the host with this name or prefix of its id. `rather_not` is a host's id."""
    hosts = {m.host.id: m.host for m in manifests}.values()
    matches = [host for host in hosts if host.name.lower() == name.lower()]
    matches = matches or [host for host in hosts if name and host.id.startswith(name.lower())]
    if len(matches) > 1 and rather_not:  # a new computer often gets the name of the old one
        matches = [host for host in matches if host.id != rather_not]
    if len(matches) > 1:
        choices = ", ".join(f"{host.id[:8]} ({host.home})" for host in matches)
        raise Ambiguous(f"Several hosts are called {name}.", f"Use one of their ids: {choices}.")
    if not matches:
        raise NotFound(f"No snapshot is from a host called {name}.", LIST_HINT)
    return [manifest for manifest in manifests if manifest.host.id == matches[0].id]
