"""`prune`: decide which snapshots stay, remove the others, and give back their space."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from backup_tool.config import Policy
from backup_tool.engine.catalogue import CatalogueReader, outline_blob
from backup_tool.engine.context import Context
from backup_tool.engine.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals
from backup_tool.engine.retention.only_copies import OnlyCopies
from backup_tool.engine.retention.policy import reasons_by_policy
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repack import repack, worth_repacking
from backup_tool.repo.repository import Repository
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
    expired = [j for j in journals if j.created + _UNDO_DAYS * DAY_MS < now and not j.was_interrupted]
    journals = [journal for journal in journals if journal not in expired]
    try:
        repository.require_no_doubt()
        with context.progress.stage("Working out what must stay"):
            for host in dict.fromkeys(manifest.host.id for manifest in repository.manifests):
                manifests = [manifest for manifest in repository.manifests if manifest.host.id == host]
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
        for journal in expired:
            journal.remove(repository)
        documents = repository.remove_snapshots(result.removed)
        with context.progress.stage("Giving back space", sum(pack.size for pack in packs)) as advance:
            freed = repack(frames, usage, packs, repository.staging, advance)
        result.freed_bytes = documents + freed.size
        if freed.needs_space:
            result.warnings.append(
                f"The disk is too full to rewrite the packs that are partly in use. Free about "
                f"{human_size(2 * freed.needs_space)} and run `chatbak prune` again to get more back."
            )
    return result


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

    def blobs_of(manifest: Manifest) -> Iterator[Blob]:
        for record in manifest.tools.values():
            yield from filter(None, (record.files, record.catalogue))
            yield from (entry.blob for entry in repository.files(record))
            yield from map(outline_blob, catalogues.read(record.catalogue) if record.catalogue else ())

    for manifest in manifests:
        usage.add(blobs_of(manifest))
    for journal in journals:
        usage.add(journal.blobs(repository.reader))
    return usage
