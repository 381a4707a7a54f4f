"""`prune`: decide which snapshots stay, remove the others, and give back their space."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from backup_tool.config import Policy
from backup_tool.engine.context import Context
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals, remove_stray_marks
from backup_tool.engine.retention.belongings import Belongings
from backup_tool.engine.retention.forgotten_prompts import drop_forgotten_prompts
from backup_tool.engine.retention.only_copies import OnlyCopies
from backup_tool.engine.retention.policy import reasons_by_policy
from backup_tool.engine.retention.reduction import Reducer, Reduction
from backup_tool.engine.views.catalogue import CatalogueReader
from backup_tool.engine.views.stored import blobs_of
from backup_tool.errors import NoSpace, RepositoryDamaged
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.missing import excuse_gaps, expect_only, require_none_missing
from backup_tool.repo.repack import Candidate, repack, worth_repacking
from backup_tool.repo.repository import Repository, pack_name
from backup_tool.repo.usage import Usage
from backup_tool.system.disks import Reserve, human_size
from backup_tool.system.jsontext import Json
from backup_tool.system.times import DAY_MS, to_iso

_UNDO_DAYS = 30
_PARTIAL = "text that no other snapshot holds"
_UNREADABLE = "damaged, so it may hold the only copy of some text"
_NO_ROOM = "no room to save the text that only it holds"


@dataclass
class Pruning:
    """What a prune did, or would do."""

    dry_run: bool
    kept: list[tuple[Manifest, list[str]]] = field(default_factory=list)
    """Each with the reasons why."""
    removed: list[Manifest] = field(default_factory=list)
    reduced: list[Manifest] = field(default_factory=list)
    """Those of `removed` whose text went into a partial snapshot."""
    added_bytes: int = 0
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
            "reduced": [manifest.id for manifest in self.reduced],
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
    accept_missing: bool = False,
) -> Pruning:
    """Remove the snapshots that no rule keeps, after saving the text that only they hold.

    Unattended, it leaves other hosts alone, and spares the stores whose last snapshot failed.
    """
    result, usage, has_dropped_prompts = Pruning(dry_run), Usage(), False
    journals, dismissals = read_journals(repository), Dismissals(repository)
    expired = _expired(journals, context.machine.now_ms())
    journals = [journal for journal in journals if journal not in expired]
    with _stopping_at_damage():
        repository.require_no_doubt()
    if not accept_missing:
        require_none_missing(repository)
    # An import is kept, but no other snapshot goes on the strength of what it holds.
    result.kept = [(manifest, ["imported"]) for manifest in repository.manifests if manifest.is_imported]
    with _stopping_at_damage(), context.progress.stage("Working out what must stay"):
        for host in dict.fromkeys(m.host.id for m in repository.manifests if not m.is_imported):
            own = [m for m in repository.manifests if m.host.id == host and not m.is_imported]
            if unattended and host != context.machine.host_id:
                result.kept += [(manifest, ["of another host"]) for manifest in own]
                continue
            whole = [manifest for manifest in own if not manifest.is_partial]
            reasons: defaultdict[str, dict[str, None]] = defaultdict(dict)
            for manifest, reason in _outright(whole, policy, journals, context.machine.now_ms()):
                reasons[manifest.id][reason] = None
            guard = OnlyCopies(repository, whole, dismissals, spare_failed=unattended)
            for manifest, reason in guard.reasons(list(reasons)):
                reasons[manifest.id][reason] = None
            kept = {name: list(found) for name, found in reasons.items()}
            reduction = _reduce(repository, own, kept, dismissals, result)
            if dry_run:
                usage.add(reduction.blobs)
            else:
                has_dropped_prompts |= _drop_prompts(repository, host, dismissals, result)
        _add_usage(usage, repository, [manifest for manifest, _ in result.kept], journals)

    releases_chats = any(m.is_partial or dismissals.forgotten_in(m) for m in result.removed)
    packs = worth_repacking(repository.reader.frames, usage, thorough=releases_chats or has_dropped_prompts)
    result.expired_journals, result.freed_bytes = len(expired), sum(pack.waste for pack in packs)
    if not dry_run:
        _remove(context, repository, expired, packs, usage, result)
    return result


@contextmanager
def _stopping_at_damage() -> Iterator[None]:
    try:
        yield
    except RepositoryDamaged as error:
        error.hint = (
            "Nothing was pruned, as it cannot be known what that holds. `chatbak verify` names the files. "
            "Put them back from a copy, or move the documents that it names out of the repository."
        )
        raise


def _reduce(
    repository: Repository,
    manifests: list[Manifest],
    reasons: dict[str, list[str]],
    dismissals: Dismissals,
    result: Pruning,
) -> Reduction:
    """Save the text of one host's snapshots that have no reason to stay, and note which can then go."""
    whole = [manifest for manifest in manifests if not manifest.is_partial]
    partials = [manifest for manifest in manifests if manifest.is_partial]
    belongings = Belongings(repository, manifests, dismissals)
    partial, is_saved = None, result.dry_run
    if not result.dry_run:
        with suppress(NoSpace), repository.writer(Reserve(0)) as writer:  # it is about to free more
            reduction = Reducer(repository, belongings, writer).reduce(whole, reasons, partials)
            partial, is_saved = reduction.as_snapshot(manifests[-1], writer), True
    if partial:  # a failure here must stop the prune, as the manifest may exist all the same
        result.added_bytes += partial.stored_bytes + repository.commit(partial)
    if result.dry_run or not is_saved:
        reduction = Reducer(repository, belongings, None).reduce(whole, reasons, partials)
    reasons |= {name: [_UNREADABLE] for name in reduction.unreadable}
    if not is_saved:
        reasons |= {name: [_NO_ROOM] for name in reduction.reduced}
        reduction = Reduction()
        result.warnings.append(
            "The disk is too full to save the text that only old snapshots hold, so those stay. "
            "Free some space and run `chatbak prune` again."
        )
    reasons |= {manifest.id: [_PARTIAL] for manifest in partials if manifest not in reduction.superseded}
    result.kept += [(manifest, reasons[manifest.id]) for manifest in manifests if manifest.id in reasons]
    result.removed += [manifest for manifest in manifests if manifest.id not in reasons]
    result.reduced += [manifest for manifest in whole if manifest.id in reduction.reduced]
    if partial:
        result.kept.append((partial, [_PARTIAL]))
    return reduction


def _drop_prompts(repository: Repository, host_id: str, dismissals: Dismissals, result: Pruning) -> bool:
    """Rewrite the snapshots that stay without the prompts of forgotten chats, and say if any had some."""
    kept = [
        manifest for manifest, _ in result.kept if manifest.host.id == host_id and not manifest.is_imported
    ]
    try:
        new = drop_forgotten_prompts(repository, kept, dismissals)
    except NoSpace:
        # Some replacements may have been committed, and the data of those must stay.
        repository.read_again()
        new = {old: each for each in repository.manifests for old in each.replaces}
        result.warnings.append("The disk is too full to take forgotten chats out of the prompt histories.")
    result.kept = [(new.get(manifest.id, manifest), reasons) for manifest, reasons in result.kept]
    return bool(new)


def _remove(
    context: Context,
    repository: Repository,
    expired: list[Journal],
    packs: list[Candidate],
    usage: Usage,
    result: Pruning,
) -> None:
    going = [pack_name(pack.path) for pack in packs]
    going += [f"snapshots/{manifest.id}.json" for manifest in result.removed]
    going += [name for journal in expired for name in journal.file_names]
    staying, noted = [manifest for manifest, _ in result.kept], repository.provenance.size
    if not _note_pruned(repository, going, staying) and result.removed:
        with suppress(NoSpace):
            excuse_gaps(repository, result.removed[0])
    for journal in expired:
        journal.remove(repository)
    remove_stray_marks(repository)
    repository.remove_replaced()
    documents = repository.remove_snapshots(result.removed)
    with context.progress.stage("Giving back space", sum(pack.size for pack in packs)) as advance:
        freed = repack(repository.reader.frames, usage, packs, repository.staging, advance)
    _note_pruned(repository, going, staying)
    added = result.added_bytes + repository.provenance.size - noted
    result.freed_bytes = max(0, documents + freed.size - added)
    if freed.needs_space:
        result.warnings.append(
            f"The disk is too full to rewrite the packs that are partly in use. Free about "
            f"{human_size(2 * freed.needs_space)} and run `chatbak prune` again to get more back."
        )


def _expired(journals: list[Journal], now: int) -> list[Journal]:
    """A host whose last change is unfinished keeps all of its own, however old."""
    last = {journal.header.host: journal for journal in journals if "undone" not in journal.marks}
    waiting = {host for host, journal in last.items() if journal.was_interrupted}
    return [j for j in journals if j.created + _UNDO_DAYS * DAY_MS < now and j.header.host not in waiting]


def _note_pruned(repository: Repository, names: list[str], staying: list[Manifest]) -> bool:
    """Tried before the files go, in case of a crash, and after, in case the disk was full."""
    with suppress(NoSpace):
        repository.provenance.note(pruned=names)
        expect_only(repository, staying)
        return True
    return False


def _outright(
    manifests: list[Manifest], policy: Policy, journals: list[Journal], now: int
) -> Iterator[tuple[Manifest, str]]:
    yield from reasons_by_policy(manifests, policy, now)
    safety = {journal.header.safety_snapshot for journal in journals}
    yield from ((manifest, "needed by undo") for manifest in manifests if safety.intersection(manifest.ids))


def _add_usage(
    usage: Usage, repository: Repository, manifests: list[Manifest], journals: list[Journal]
) -> None:
    catalogues = CatalogueReader(repository.reader)
    for manifest in manifests:
        usage.add(blobs_of(repository, manifest, catalogues))
    for journal in journals:
        usage.add(journal.blobs(repository.reader))
