"""Notices documents that should be in a repository and are not, since prune would delete their data.

Nothing refers to a document, so its absence shows in two ways only.

- Its name is on record: in the cache, which knows every document that this machine has seen; in the last
  prune's list of what stayed, which also travels with a copy of the repository; or on the placeholder that
  iCloud leaves for a file that this machine has yet to download.
- There is a gap in the numbers of a host's snapshots. That needs no record, but misses the newest snapshot.

A prune on a full disk cannot record what it removes. It leaves a marker instead, which turns off the list
and the gaps until the next prune.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import DOCUMENT_FOLDERS, DOCUMENT_NAME, Repository, is_document_name
from backup_tool.system import durable

_UNRECORDED = "unrecorded-prune"
ADVICE = (
    "Put it back from a copy or with `chatbak pull`. If it was deleted on purpose, run "
    "`chatbak prune --accept-missing`. Until then nothing is pruned."
)


def missing_documents(repository: Repository) -> list[str]:
    """Return the names of the documents that are known to have been here, and that prune did not remove."""
    # Read first, as a snapshot that is being taken enters its manifest there once that exists.
    expected = repository.ledger.names()
    if not (repository.path / _UNRECORDED).exists():
        expected |= repository.provenance.staying
    for folder in DOCUMENT_FOLDERS:
        placeholders = (repository.path / folder).glob(".*.icloud")
        expected.update(f"{folder}/{m[0]}" for path in placeholders if (m := DOCUMENT_NAME.search(path.name)))
    absent = expected - repository.immutable_files().keys() - repository.provenance.pruned
    absent -= repository.replaced_documents()
    return sorted(filter(is_document_name, absent))


def require_none_missing(repository: Repository) -> None:
    """Raise `RepositoryDamaged` if a document is absent that prune did not remove."""
    if names := missing_documents(repository):
        more = f", and so are {len(names) - 1:,} more documents" if len(names) > 1 else ""
        error = RepositoryDamaged(f"{repository.path / names[0]} is gone{more}. Prune did not remove it.")
    elif count := _unexplained_gaps(repository):
        error = RepositoryDamaged(
            f"{repository.path / 'snapshots'} lacks {count:,} of the snapshots that were taken, and there is "
            "no record that prune removed them."
        )
    else:
        return
    error.hint = ADVICE
    raise error


def expect_only(repository: Repository, staying: Sequence[Manifest]) -> None:
    """Stop expecting the documents that are absent, and the snapshots that are not `staying`."""
    names = missing_documents(repository)
    repository.provenance.note(pruned=names)
    repository.ledger.drop(names)
    gaps = _gaps(staying)
    if gaps or repository.provenance.pruned or repository.provenance.gaps is not None:
        repository.provenance.note_staying((f"snapshots/{manifest.id}.json" for manifest in staying), gaps)
    durable.discard(repository.path / _UNRECORDED)


def excuse_gaps(repository: Repository, going: Manifest) -> None:
    """Mark that a prune could not record what it removes. Renaming a manifest that goes takes no room."""
    name = f"snapshots/{going.id}.json"
    if (repository.path / name).exists():
        repository.ledger.drop([name])
        durable.rename(repository.path / name, repository.path / _UNRECORDED)
        with suppress(OSError):
            os.truncate(repository.path / _UNRECORDED, 0)


def _unexplained_gaps(repository: Repository) -> int:
    """Count the gaps that no prune explains. A pulled host may have been pruned elsewhere, so skip it."""
    if (repository.path / _UNRECORDED).exists():
        return 0
    provenance, gaps = repository.provenance, _gaps(repository.manifests)
    counted = {host: count for host, count in gaps.items() if host not in provenance.guests}
    if provenance.gaps is None:
        pruned = sum(name.startswith("snapshots/") for name in provenance.pruned)
        return max(0, sum(counted.values()) - pruned)
    return sum(max(0, count - provenance.gaps.get(host, 0)) for host, count in counted.items())


def _gaps(manifests: Iterable[Manifest]) -> dict[str, int]:
    numbers: defaultdict[str, set[int]] = defaultdict(set)
    for manifest in manifests:
        if not (manifest.is_imported or manifest.is_reduced):
            numbers[manifest.host.id].add(manifest.sequence)
    return {host: max(taken) - len(taken) for host, taken in numbers.items() if max(taken) > len(taken)}
