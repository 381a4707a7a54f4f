"""`prune`: decide which snapshots stay, remove the others, and give back their space."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

from backup_tool.config import Policy
from backup_tool.engine.context import Context
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals, remove_stray_marks
from backup_tool.engine.privacy.erasure_state import UNFINISHED, is_half_done
from backup_tool.engine.retention.forgotten_prompts import drop_forgotten_prompts
from backup_tool.engine.retention.host_snapshots import HostSnapshots
from backup_tool.engine.retention.only_copies import only_copies
from backup_tool.engine.retention.policy import reasons_by_policy
from backup_tool.engine.retention.reduction import Reducer, Reduction
from backup_tool.engine.verify.damage import find_bad_frames, stopping_at_damage
from backup_tool.engine.views.stored import SnapshotTables, with_files_of
from backup_tool.errors import BadConfig, NoSpace
from backup_tool.progress import Progress
from backup_tool.repo.blob import FrameId
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.missing import excuse_gaps, expect_only, require_none_missing
from backup_tool.repo.repack import Candidate, Usage, repack, worth_repacking
from backup_tool.repo.repository import Repository, pack_name
from backup_tool.system.disks import Reserve, human_size, sync_service
from backup_tool.system.jsontext import Json
from backup_tool.system.times import DAY_MS, to_iso

_UNDO_DAYS = 30
_PARTIAL = "text that no other snapshot holds"
_UNREADABLE = "damaged, so it may hold the only copy of some text"
_NOTHING_PRUNED = "Nothing was pruned"
_NO_ROOM = "no room to save the text that only it holds"

_Reasons = dict[str, list[str]]
"""Why each snapshot stays, by its id."""


@dataclass
class Pruning:
    """What a prune did, or would do."""

    dry_run: bool
    kept: list[tuple[Manifest, list[str]]] = field(default_factory=list)
    """The snapshots that stay, each with the reasons why."""
    removed: list[Manifest] = field(default_factory=list)
    reduced: list[Manifest] = field(default_factory=list)
    """Those of `removed` whose text went into a partial snapshot."""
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
            "freed_bytes": self.freed_bytes,
            "expired_journals": self.expired_journals,
            "dry_run": self.dry_run,
            "warnings": self.warnings,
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
    if unattended:
        _require_unshared(context, repository)
    if is_half_done(repository):
        kept = [(manifest, ["needed by an unfinished erase"]) for manifest in repository.manifests]
        return Pruning(dry_run, kept, warnings=[f"{_NOTHING_PRUNED}. {UNFINISHED}"])
    if not dry_run:
        repository.remove_replaced()
    pruner = _Pruner(context, repository, policy, dry_run=dry_run, unattended=unattended)
    with stopping_at_damage(_NOTHING_PRUNED):
        repository.require_all_documents_readable()
    if not accept_missing:
        require_none_missing(repository)
    with stopping_at_damage(_NOTHING_PRUNED), context.progress.stage("Working out what must stay"):
        pruner.choose_snapshots()
    return pruner.free_space()


def _require_unshared(context: Context, repository: Repository) -> None:
    """Refuse if another host writes here through a service. Its lock and its newest snapshots come late."""
    known = {context.machine.host_id, *repository.provenance.guests}
    others = [each.host.name for each in repository.manifests if each.host.id not in known]
    if others and (service := sync_service(repository.path)):
        raise BadConfig(
            f"It seems that {service} shares the repository with {others[-1]}, whose data a prune could "
            "delete, so none is scheduled. Give each computer a repository outside that folder.",
            "`chatbak sync` carries chats between them.",
        )


class _Pruner:
    """One run of `prune`. Nothing is deleted before `free_space`."""

    def __init__(
        self, context: Context, repository: Repository, policy: Policy, *, dry_run: bool, unattended: bool
    ) -> None:
        self._context, self._repository, self._policy = context, repository, policy
        self._dry_run, self._unattended = dry_run, unattended
        self._now = context.machine.now_ms()
        journals = read_journals(repository)
        self._expired_journals = _expired(journals, self._now)
        self._journals = [journal for journal in journals if journal not in self._expired_journals]
        self._dismissals = Dismissals(repository)
        self._result, self._usage = Pruning(dry_run), Usage()
        self._added_bytes, self._has_dropped_prompts = 0, False

    def choose_snapshots(self) -> None:
        """Decide which snapshots stay, save the text of the others, and find the data that is still used."""
        repository, result = self._repository, self._result
        # An import is kept, but no other snapshot goes on the strength of what it holds.
        result.kept += [(manifest, ["imported"]) for manifest in repository.manifests if manifest.is_imported]
        taken = [manifest for manifest in repository.manifests if not manifest.is_imported]
        for host_id in dict.fromkeys(manifest.host.id for manifest in taken):
            manifests = [manifest for manifest in taken if manifest.host.id == host_id]
            if self._unattended and host_id != self._context.machine.host_id:
                result.kept += [(manifest, ["of another host"]) for manifest in manifests]
                continue
            snapshots = HostSnapshots(repository, manifests, self._dismissals, self._context.cache_path)
            reasons = self._reasons_to_keep_whole(snapshots)
            while self._finds_damage(snapshots.frames_relied_on(reasons)):
                reasons = self._reasons_to_keep_whole(snapshots)
            self._reduce(snapshots, reasons)
            if not self._dry_run:
                self._drop_prompts(host_id)
        tables = SnapshotTables(repository)
        for manifest, _ in result.kept:
            self._usage.add(tables.blobs(manifest))
        for journal in self._journals:
            self._usage.add(journal.blobs(repository.reader))

    def free_space(self) -> Pruning:
        """Delete the snapshots and journals that go, and repack. A dry run only estimates the gain."""
        result = self._result
        releases_chats = self._has_dropped_prompts or any(
            manifest.is_reduced or self._dismissals.forgotten_in(manifest) for manifest in result.removed
        )
        packs = worth_repacking(self._repository.reader.frames, self._usage, thorough=releases_chats)
        freed = sum(pack.waste for pack in packs) if self._dry_run else self._delete(packs)
        return replace(result, expired_journals=len(self._expired_journals), freed_bytes=freed)

    def _reasons_to_keep_whole(self, snapshots: HostSnapshots) -> _Reasons:
        for_undo = {journal.header.safety_snapshot for journal in self._journals}
        found = list(reasons_by_policy(snapshots.full, self._policy, self._now))
        found += ((each, "quick, and no full snapshot has followed") for each in _not_followed(snapshots))
        found += ((each, "needed by undo") for each in snapshots.whole if for_undo.intersection(each.ids))
        found += only_copies(snapshots, {manifest.id for manifest, _ in found}, spare_failed=self._unattended)
        reasons: _Reasons = {}
        for manifest, reason in found:
            if reason not in reasons.setdefault(manifest.id, []):
                reasons[manifest.id].append(reason)
        return reasons

    def _finds_damage(self, frames: set[FrameId]) -> bool:
        """Read these frames, and say whether one is bad that was not known to be."""
        known_bad = self._repository.reader.frames.known_bad
        if not (due := frames - known_bad.keys()):
            return False
        find_bad_frames(self._repository, lambda frame: frame.id in due, Progress())
        faults = sorted(known_bad[frame] for frame in due & known_bad.keys())
        self._result.warnings += (f"{fault} No snapshot goes on the strength of that." for fault in faults)
        return bool(faults)

    def _reduce(self, snapshots: HostSnapshots, reasons: _Reasons) -> None:
        """Save the text of one host's snapshots that have no reason to stay, and note which can then go."""
        repository, result, manifests = self._repository, self._result, snapshots.manifests
        partial, has_room = None, True
        if self._dry_run:
            reduction = Reducer(snapshots, None).reduce(reasons)
            self._usage.add(reduction.blobs)
        else:
            try:
                with repository.writer(Reserve(0)) as writer:  # prune is about to free more
                    reduction = Reducer(snapshots, writer).reduce(reasons)
                    partial = reduction.as_snapshot(snapshots.host, writer)
            except NoSpace:
                reduction, partial, has_room = Reducer(snapshots, None).reduce(reasons), None, False
        if partial:  # a failure here must stop the prune, as the manifest may exist all the same
            self._added_bytes += partial.stored_bytes + repository.commit(partial)

        reasons |= {snapshot_id: [_UNREADABLE] for snapshot_id in reduction.unreadable}
        if not has_room:
            reasons |= {snapshot_id: [_NO_ROOM] for snapshot_id in reduction.reduced}
            reduction = Reduction()
            result.warnings.append(
                "The disk is too full to save the text that only old snapshots hold, so those stay. "
                "Free some space and run `chatbak prune` again."
            )
        reasons |= {m.id: [_PARTIAL] for m in snapshots.partial if m not in reduction.superseded}
        result.kept += [(manifest, reasons[manifest.id]) for manifest in manifests if manifest.id in reasons]
        result.removed += [manifest for manifest in manifests if manifest.id not in reasons]
        result.reduced += [manifest for manifest in manifests if manifest.id in reduction.reduced]
        if partial:
            result.kept.append((partial, [_PARTIAL]))

    def _drop_prompts(self, host_id: str) -> None:
        """Rewrite a host's snapshots that stay without the prompts of forgotten chats."""
        repository, result = self._repository, self._result
        kept = [m for m, _ in result.kept if m.host.id == host_id and not m.is_imported]
        try:
            replacements = drop_forgotten_prompts(repository, kept, self._dismissals)
        except NoSpace:
            # Some replacements may have been committed, and the data of those must stay.
            repository.read_again()
            replacements = {old: manifest for manifest in repository.manifests for old in manifest.replaces}
            result.warnings.append("The disk is too full to take forgotten chats out of prompt histories.")
        result.kept[:] = [(replacements.get(old.id, old), reasons) for old, reasons in result.kept]
        self._has_dropped_prompts |= bool(replacements)

    def _delete(self, packs: list[Candidate]) -> int:
        """Delete documents first and data last, and return how many bytes that has freed in all."""
        repository, removed = self._repository, self._result.removed
        going = [pack_name(pack.path) for pack in packs]
        going += [f"snapshots/{manifest.id}.json" for manifest in removed]
        going += [name for journal in self._expired_journals for name in journal.file_names]
        provenance_before = repository.provenance.size
        # This is noted before the files go, in case of a crash, and after, in case the disk was full.
        if not self._note_pruned(going) and removed:
            with suppress(NoSpace):
                excuse_gaps(repository, removed[0])
        for journal in self._expired_journals:
            journal.remove(repository)
        remove_stray_marks(repository)
        repository.remove_replaced()
        manifest_bytes = repository.remove_snapshots(removed)
        with self._context.progress.stage("Giving back space", sum(pack.size for pack in packs)) as advance:
            freed = repack(repository.reader.frames, self._usage, packs, repository.staging, advance)
        self._note_pruned(going)
        if freed.needs_space:
            self._result.warnings.append(
                f"The disk is too full to rewrite the packs that are partly in use. Free about "
                f"{human_size(2 * freed.needs_space)} and run `chatbak prune` again to get more back."
            )
        added = self._added_bytes + repository.provenance.size - provenance_before
        return max(0, manifest_bytes + freed.size - added)

    def _note_pruned(self, names: list[str]) -> bool:
        """Record that these files go on purpose, and say whether there was room to."""
        try:
            self._repository.provenance.note(pruned=names)
            expect_only(self._repository, [manifest for manifest, _ in self._result.kept])
        except NoSpace:
            return False
        return True


def _not_followed(snapshots: HostSnapshots) -> Iterator[Manifest]:
    """Yield the quick snapshots that are newer than the last full one of any of their tools."""
    for tool in snapshots.tools:
        yield from takewhile(lambda each: each.is_quick, reversed(with_files_of(tool, snapshots.whole)))


def _expired(journals: list[Journal], now: int) -> list[Journal]:
    """Return the journals that are too old for `undo`. A host whose last write is unfinished keeps all."""
    last = {journal.header.host: journal for journal in journals if "undone" not in journal.marks}
    unfinished = {host for host, journal in last.items() if journal.was_interrupted}
    old = (journal for journal in journals if journal.created + _UNDO_DAYS * DAY_MS < now)
    return [journal for journal in old if journal.header.host not in unfinished]
