"""Carries out the recorded erasures on all that a repository holds.

The order makes a kill harmless: new data, its check, the replacing documents, and only then deletions.
Until the last step the erasures count as unfinished, and running them again changes nothing that is done.
"""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.erase.job import Job, SweepResult
from backup_tool.engine.erase.journals import JournalEraser
from backup_tool.engine.erase.membership import Membership
from backup_tool.engine.erase.search import FinalSearch, describe_phrases, sample_phrases, stored_texts
from backup_tool.engine.erase.snapshots import SnapshotEraser
from backup_tool.engine.history import matches
from backup_tool.engine.history.history import History
from backup_tool.engine.journal import read_journals
from backup_tool.engine.privacy.encodings import CannotUnpack
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.exclusions import Erasure, Exclusions
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.verify.damage import stopping_at_damage
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.repo.blob import Blob
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.missing import require_none_missing
from backup_tool.repo.repack import Usage, repack, worth_repacking
from backup_tool.repo.repository import Repository, new_id, pack_name
from backup_tool.system import durable, jsontext, records
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import SecretMatch
from backup_tool.system.temporary import remove_leftovers

_CACHES = ("library", "bookmarks", "old outlines", "archiving")
_SECRETS_CACHE = "secrets.sqlite"


def erase_from_arrivals(context: Context) -> None:
    """Apply every known erasure to what has been pulled or imported.

    The other snapshots lose only the chats that these show to be of an erased project.
    """
    with context.repository(Access.READ) as repository:
        if not repository.provenance.erasing.unchecked:
            return
    with context.repository(Access.EXCLUSIVE) as repository:
        require_whole(repository)
        swept = Sweep(context, repository, only_arrivals=True).run()
    for message in swept.not_erased:
        context.progress.notice(f"Not erased: {message}")


def require_whole(repository: Repository) -> None:
    """Raise `RepositoryDamaged` unless every document reads, since the data of any other would be deleted."""
    with stopping_at_damage("`erase` cannot go on"):
        read_journals(repository)
        for folder in ("labels", "erasures"):
            repository.documents(folder)
        repository.require_all_documents_readable()
    require_none_missing(repository)


class Sweep:
    """Makes one run over a repository, which must be locked exclusively.

    `secrets` and `folders` are what the user has just named, since the record has only their hashes.
    """

    def __init__(
        self,
        context: Context,
        repository: Repository,
        secrets: Iterable[SecretMatch] = (),
        folders: Sequence[str] = (),
        *,
        only_arrivals: bool = False,
    ) -> None:
        self._context, self._repository, self._folders = context, repository, folders
        self._state = state = repository.provenance.erasing
        self._known, self._only_arrivals = Exclusions(repository), only_arrivals
        known = self._known.erasures
        self._due: set[str] = set()
        """The erasures that have to be applied to everything, and not just to what has arrived."""
        if not only_arrivals:
            self._due = {e.id for e in known if e.id not in state.done or e.id in state.tainted}
        self._exclusions = Exclusions(None, (e for e in known if e.id in self._due or state.unchecked))
        self.secrets = ErasedSecrets(self._exclusions, secrets)
        self._membership = Membership(repository, self._exclusions)
        self._result = SweepResult(set())
        self._witnesses: list[Manifest] = []
        """The snapshots that tell what has to go, with those that an interrupted run has replaced."""

    def run(self) -> SweepResult:
        repository = self._repository
        with stopping_at_damage("`erase` cannot go on"):
            self._record_sightings()
        self._result.chats = self._exclusions.chats & self._known.chats
        searched = {path for path in repository.reader.frames.packs if not self._covers(pack_name(path))}
        manifests = self._covered_snapshots()
        # Prune's partial snapshots go by what the whole ones tell, and imports would break a run of images.
        manifests.sort(key=lambda manifest: (manifest.is_reduced, manifest.is_imported))
        self._witnesses = list(repository.with_replaced(manifests))
        with stopping_at_damage("`erase` cannot go on"):
            phrases = sample_phrases(repository, self._witnesses, self._exclusions.chats)
            search = FinalSearch(repository, self.secrets, phrases.keys())
            with search.started_on(set(repository.reader.frames.packs) - searched, self._context.progress):
                self._replace_documents(manifests, phrases.keys())
            has_failed = bool(self._result.not_erased)
            self._replace_labels()
            self._replace_matches()
            repository.remove_replaced()
            repository.read_again()
            is_zeroed = self._zero_unused_data()
            self._clear_caches()
            tainted = self._search(search, set(repository.reader.frames.packs) - searched)
        if self._result.chats:
            self._result.checked = describe_phrases(phrases, self._result.chats)
        if is_zeroed:
            state = repository.provenance.erasing
            if has_failed:
                tainted |= {erasure.id for erasure in self._exclusions.erasures}
            tainted |= state.tainted & (state.done - self._due)
            done = state.done | self._due
            repository.provenance.note_erasing(
                replace(state, done=done, unchecked=frozenset(), tainted=frozenset(tainted))
            )
        return self._result

    def _record_sightings(self) -> None:
        """Record which chats the snapshots tie to an erased project, before those are rewritten."""
        if not (news := self._membership.news(self._covered_snapshots(), self._known)):
            return
        machine = self._context.machine
        erasure = Erasure(new_id(), machine.now_ms(), machine.host_id, sightings=tuple(news))
        # Another machine's erasure reaches the snapshots that were here only when the user runs `erase`.
        if not self._only_arrivals or all(each.id in self._state.done for each in self._known.erasures):
            self._due.add(erasure.id)
        self._known.record(self._repository, erasure)
        self._exclusions.erasures.append(erasure)

    def _covered_snapshots(self) -> list[Manifest]:
        return [m for m in self._repository.manifests if self._covers(f"snapshots/{m.id}.json")]

    def _covers(self, name: str) -> bool:
        """Say whether this run has to look at one of the repository's files."""
        return bool(self._due) or name in self._state.unchecked

    def _replace_documents(self, manifests: Sequence[Manifest], phrases: Collection[bytes]) -> None:
        context, repository, result = self._context, self._repository, self._result
        with repository.writer(context.reserve) as writer, ExitStack() as stack:
            reader, cache = repository.reader, context.cache_path
            job = Job(self._exclusions, self.secrets, self._folders, reader, writer, cache, stack, result)
            known = len(self.secrets.values)
            eraser, snapshots = self._rewritten_snapshots(job, manifests)
            if len(self.secrets.values) > known:  # what came before a value was learnt can have a part of it
                eraser, snapshots = self._rewritten_snapshots(job, manifests)
            journals = list(self._rewritten_journals(job, phrases))
            with context.progress.stage("Checking the replacements"):
                writer.flush()
                for blob in job.new_files:
                    reader.check(blob)
                eraser.check_replacements()
            writer.publish()
            writer.images.forget(self._edited_images(manifests))
        eraser.hand_on_uses(context.machine.host_id)
        for name, fields in journals:
            self._write_replacement("undo", name, fields)
        # Newest first: after a kill and a prune, the older snapshots still tell what belongs to a chat.
        for manifest in reversed(snapshots):
            repository.commit(manifest)
        repository.read_again()
        result.snapshots, result.journals = len(snapshots), len(journals)

    def _rewritten_snapshots(
        self, job: Job, manifests: Sequence[Manifest]
    ) -> tuple[SnapshotEraser, list[Manifest]]:
        withheld = Withheld.of(self._context, self._repository)
        eraser, snapshots = SnapshotEraser(job, self._repository, self._membership, withheld), []
        eraser.look_ahead(self._witnesses)
        if self._due and self._result.chats:
            eraser.look_at_disk(History(self._context, self._repository, Withheld()))
        with self._context.progress.stage("Erasing", sum(map(_size, manifests))) as advance:
            for manifest in manifests:
                if replacement := eraser.erased(manifest):
                    snapshots.append(replacement)
                advance(_size(manifest))
        return eraser, snapshots

    def _rewritten_journals(self, job: Job, phrases: Collection[bytes]) -> Iterator[tuple[str, Json]]:
        """Yield the name and the new members of each journal that held some of the text."""
        journals = [j for j in read_journals(self._repository) if self._covers(f"undo/{j.document}.json")]
        eraser = JournalEraser(job, phrases, journals)
        for journal in journals:
            try:
                if (header := eraser.erased(journal)) != journal.header:
                    yield journal.document, records.encode(header)
            except CannotUnpack as error:
                self._result.fail(f"Undo journal {journal.id}: {error}.")

    def _edited_images(self, manifests: Sequence[Manifest]) -> Iterator[Blob]:
        """Yield the old images whose page hashes are in the cache, which are each app's newest."""
        taken = (manifest for manifest in manifests if not (manifest.is_imported or manifest.is_partial))
        newest = {(m.host.id, tool): record for m in taken for tool, record in m.tools.items()}
        for (_, tool), record in newest.items():
            edited = self._result.edited
            yield from (e.blob for e in self._repository.files(record) if (tool, e.root, e.path) in edited)

    def _replace_labels(self) -> None:
        chats = self._result.chats
        for path, fields in self._repository.documents("labels"):
            kept = [edit for edit in fields["chats"] if (edit["tool"], edit["id"]) not in chats]
            kept = jsontext.loads(self.secrets.record(jsontext.dumps(kept)))
            if kept != fields["chats"]:
                self._write_replacement("labels", path.stem, fields | {"chats": kept})

    def _replace_matches(self) -> None:
        """Take out the digests of the clones, and of their remotes, in which no stored chat is left."""
        repository, tables = self._repository, SnapshotTables(self._repository)
        documents = [
            (path.stem, fields)
            for path, fields in repository.documents(matches.FOLDER)
            if fields.get("remotes") and self._covers(f"{matches.FOLDER}/{path.name}")
        ]
        if not documents:
            return
        projects = {c.project for m in repository.manifests for t in m.tools for c in tables.chats(m, t)}
        needed = matches.digests_around(filter(None, projects))
        for name, fields in documents:
            kept = {folder: remote for folder, remote in fields["remotes"].items() if folder in needed}
            if kept != fields["remotes"]:
                self._write_replacement(matches.FOLDER, name, fields | {"remotes": kept})

    def _write_replacement(self, folder: str, name: str, fields: Json) -> None:
        self._repository.write_document(
            folder, new_id(), fields | {"replaces": [*fields.get("replaces", ()), name]}
        )

    def _zero_unused_data(self) -> bool:
        """Rewrite every pack that has a byte which nothing refers to, and say whether none is left."""
        repository, usage = self._repository, Usage()
        tables = SnapshotTables(repository)
        for manifest in repository.manifests:
            usage.add(tables.blobs(manifest))
        for journal in read_journals(repository):
            usage.add(journal.blobs(repository.reader))
        packs = worth_repacking(repository.reader.frames, usage, thorough=True)
        state = repository.provenance.erasing
        retired = state.retired.union(pack_name(pack.path) for pack in packs)
        repository.provenance.note_erasing(replace(state, retired=retired))
        with self._context.progress.stage("Overwriting the old data", sum(p.size for p in packs)) as advance:
            freed = repack(repository.reader.frames, usage, packs, repository.staging, advance)
        repository.read_again()
        frames = repository.reader.frames
        copies = (copy for frame in frames.by_id for copy in frames.copies(frame))
        left = {copy.pack for copy in copies if copy.filled_size > usage.size(copy.id)}
        left |= frames.broken_packs.keys()
        step = (
            "The disk is too full: free some space"
            if freed.needs_space
            else "See `chatbak verify`, repair it"
        )
        for path in sorted(left):
            self._result.fail(f"{path} could not be rewritten. {step}, and run `chatbak erase` again.")
        return not left

    def _clear_caches(self) -> None:
        """Delete every cache that has text. That of `secrets` has none, but it has the paths of chats."""
        cache, found = self._context.cache_path, self._result
        if not (self._due or self._result.snapshots):
            return
        remove_leftovers(Path(tempfile.gettempdir()))
        for path in (path for name in _CACHES for path in (cache / name).rglob("*")):
            if path.is_file() and (found.chats or not path.name.startswith(_SECRETS_CACHE)):
                durable.remove(path)

    def _search(self, search: FinalSearch, packs: set[Path]) -> set[str]:
        """Name what still holds erased text, and return the digests of those files."""
        result = self._result
        size = sum(pack.stat().st_size for pack in packs)
        with self._context.progress.stage("Searching for what is left", size) as advance:
            holders = search.run(sorted(packs), advance)
        if earlier := self._state.tainted:
            holders += (text for text in stored_texts(self._repository) if text.blob.digest in earlier)
        result.fail(*sorted(f"{holder.name} still holds some of the text." for holder in holders))
        result.fail(*(f"{path} is damaged, so it cannot be checked." for path in sorted(search.unreadable)))
        for key in sorted(search.quoting):
            result.warnings.append(f"{key} has some of the same words, and was not erased.")
        return {holder.blob.digest for holder in holders}


def _size(manifest: Manifest) -> int:
    return manifest.stored_bytes + 1
