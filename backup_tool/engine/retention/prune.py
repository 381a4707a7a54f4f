"""`prune`: decide which snapshots stay, remove the others, and give back their space."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from backup_tool.config import Policy
from backup_tool.engine.catalogue import CatalogueReader
from backup_tool.engine.context import Context
from backup_tool.engine.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals, remove_stray_marks
from backup_tool.engine.retention.only_copies import OnlyCopies
from backup_tool.engine.retention.policy import reasons_by_policy
from backup_tool.engine.stored import blobs_of
from backup_tool.errors import NoSpace, RepositoryDamaged
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repack import repack, worth_repacking
from backup_tool.repo.repository import Repository, pack_name
from backup_tool.repo.usage import Usage
from backup_tool.system.disks import human_size
from backup_tool.system.jsontext import Json
from backup_tool.system.times import DAY_MS, to_iso

_UNDO_DAYS = 30


@dataclass
class Pruning:
    dry_run: bool
    kept: list[tuple[Manifest, list[str]]] = field(default_factory=list)
    """Each with the reasons why."""
    removed: list[Manifest] = field(default_factory=list)
    expired_journals: int = 0
    freed_bytes: int = 0
    """An estimate, in a dry run."""
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        return {
            "kept": [
                {"id": m.id, "created": to_iso(m.created), "host": m.host.id, "reasons": reasons}
                for m, reasons in self.kept
            ],
            "removed": [manifest.id for manifest in self.removed],
            **{
                name: getattr(self, name)
                for name in ("freed_bytes", "expired_journals", "dry_run", "warnings")
            },
        }


def prune(
    context: Context,
    repository: Repository,
    policy: Policy,
    *,
    dry_run: bool = False,
    unattended: bool = False,
) -> Pruning:
    """Unattended, it leaves other hosts alone, and spares the stores whose last snapshot failed."""
    now, result = context.machine.now_ms(), Pruning(dry_run)
    journals, dismissals = read_journals(repository), Dismissals(repository)
    expired = _expired(journals, now)
    journals = [journal for journal in journals if journal not in expired]
    try:
        repository.require_no_doubt()
        with context.progress.stage("Working out what must stay"):
            # An import is kept, but no other snapshot goes on the strength of what it holds.
            result.kept = [(m, ["imported"]) for m in repository.manifests if m.is_imported]
            taken = [manifest for manifest in repository.manifests if not manifest.is_imported]
            for host in dict.fromkeys(manifest.host.id for manifest in taken):
                manifests = [manifest for manifest in taken if manifest.host.id == host]
                reasons: dict[str, dict[str, None]] = {manifest.id: {} for manifest in manifests}
                for manifest, reason in _outright(manifests, context, policy, journals, unattended):
                    reasons[manifest.id][reason] = None
                guard = OnlyCopies(repository, manifests, dismissals, spare_failed=unattended)
                for manifest, reason in guard.reasons([name for name, found in reasons.items() if found]):
                    reasons[manifest.id][reason] = None
                result.kept += [
                    (manifest, list(reasons[manifest.id])) for manifest in manifests if reasons[manifest.id]
                ]
                result.removed += [manifest for manifest in manifests if not reasons[manifest.id]]
            usage = _usage(repository, [manifest for manifest, _ in result.kept], journals)
    except RepositoryDamaged as error:
        error.hint = (
            "Nothing was pruned, as it cannot be known what that holds. `chatbak verify` names the files. "
            "Put them back from a copy, or move the documents that it names out of the repository."
        )
        raise

    frames = repository.reader.frames
    releases_chats = any(map(dismissals.forgotten_in, result.removed))
    packs = worth_repacking(frames, usage, thorough=releases_chats)
    result.expired_journals, result.freed_bytes = len(expired), sum(pack.waste for pack in packs)
    if not dry_run:
        going = [pack_name(pack.path) for pack in packs]
        going += [f"snapshots/{manifest.id}.json" for manifest in result.removed]
        going += [name for journal in expired for name in journal.file_names]
        noted = repository.provenance.size
        _note_pruned(repository, going)
        for journal in expired:
            journal.remove(repository)
        remove_stray_marks(repository)
        documents = repository.remove_snapshots(result.removed)
        with context.progress.stage("Giving back space", sum(pack.size for pack in packs)) as advance:
            freed = repack(frames, usage, packs, repository.staging, advance)
        _note_pruned(repository, going)
        result.freed_bytes = max(0, documents + freed.size - (repository.provenance.size - noted))
        if freed.needs_space:
            result.warnings.append(
                f"The disk is too full to rewrite the packs that are partly in use. Free about "
                f"{human_size(2 * freed.needs_space)} and run `chatbak prune` again to get more back."
            )
    return result


def _expired(journals: list[Journal], now: int) -> list[Journal]:
    """A host whose last change is unfinished keeps all of its own, however old."""
    last = {journal.fields["host"]: journal for journal in journals if "undone" not in journal.marks}
    waiting = {host for host, journal in last.items() if journal.was_interrupted}
    return [j for j in journals if j.created + _UNDO_DAYS * DAY_MS < now and j.fields["host"] not in waiting]


def _note_pruned(repository: Repository, names: list[str]) -> None:
    """Tried before the files go, in case of a crash, and after, in case the disk was full."""
    with suppress(NoSpace):
        repository.provenance.note(pruned=names)


def _outright(
    manifests: list[Manifest], context: Context, policy: Policy, journals: list[Journal], unattended: bool
) -> Iterator[tuple[Manifest, str]]:
    if unattended and manifests[0].host.id != context.machine.host_id:
        yield from ((manifest, "of another host") for manifest in manifests)
    yield from reasons_by_policy(manifests, policy, context.machine.now_ms())
    safety = {journal.fields["safety_snapshot"] for journal in journals}
    yield from ((manifest, "needed by undo") for manifest in manifests if manifest.id in safety)


def _usage(repository: Repository, manifests: list[Manifest], journals: list[Journal]) -> Usage:
    usage, catalogues = Usage(), CatalogueReader(repository.reader)
    for manifest in manifests:
        usage.add(blobs_of(repository, manifest, catalogues))
    for journal in journals:
        usage.add(journal.blobs(repository.reader))
    return usage
