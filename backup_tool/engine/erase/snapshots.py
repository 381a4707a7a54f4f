"""Makes the replacement of each snapshot: its files, its file tables, its catalogues and its counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps
from backup_tool.engine.erase.files import FileEraser
from backup_tool.engine.erase.job import Job
from backup_tool.engine.erase.membership import Membership
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.uses import Uses
from backup_tool.engine.privacy.withheld import Withheld, family_of
from backup_tool.engine.views.catalogue import read_catalogue
from backup_tool.engine.views.inventory import count_chats
from backup_tool.engine.views.stored import SnapshotTables, StoredTree, root_in
from backup_tool.errors import RepositoryDamaged, Unreadable, WriteFailed
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.repo.manifest import FileEntry, Manifest, Origin, RootRecord, ToolRecord
from backup_tool.repo.repository import Repository, new_id
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.system import jsontext


@dataclass
class _Series:
    """What is carried from one snapshot to the next, for one host and one app."""

    files: FileEraser
    uses: Uses
    staying: set[str] = field(default_factory=set)
    last: tuple[tuple[object, ...], ToolRecord, list[Chat]] | None = None
    """What the last record depended on, its replacement, and the chats that it lost."""
    to_check: tuple[Manifest, ToolRecord, list[Chat]] | None = None
    """The newest snapshot that lost chats, its new record, and the chats that must still be in it."""


class SnapshotEraser:
    """Makes the replacements of snapshots. Give them oldest first, and partial ones last."""

    def __init__(self, job: Job, repository: Repository, membership: Membership, withheld: Withheld) -> None:
        self._job, self._repository, self._tables = job, repository, SnapshotTables(repository)
        self._reader, self._secrets, self._result = job.reader, job.secrets, job.result
        self._series: dict[tuple[str, str], _Series] = {}
        self._membership, self._withheld = membership, withheld
        self._companion_chats: dict[tuple[str, str], list[Chat]] = {}

    def look_ahead(self, manifests: Sequence[Manifest]) -> None:
        """Learn which chats go, and what they use. A snapshot can have a blob before its chat has it.

        It can also have a chat before that has a project.
        """
        for manifest in manifests:
            projects = self._projects(manifest.origin)
            for tool, record in manifest.tools.items():
                is_readable = tool in APPS and record.catalogue and not any(r.corrupt for r in record.roots)
                if is_readable and ((ids := self._ids(tool)) or projects):
                    view = self._view(manifest, tool, list(self._repository.files(record)))
                    chats = self._tables.chats(manifest, tool)
                    moved_out = self._membership.moved_out_in(tool, projects)
                    going = Removal(
                        APPS[tool],
                        view,
                        chats,
                        ids,
                        projects,
                        may_read=False,
                        moved_out=moved_out,
                        companions=self._companions(manifest, tool),
                    ).going
                    self._result.chats.update(chat.key for chat in going)
                    self._series_of(manifest.host.id, tool).uses.learn(APPS[tool], view, going, ())
        self._look_into_images(manifest for manifest in reversed(manifests) if manifest.is_partial)

    def _look_into_images(self, newest_first: Iterable[Manifest]) -> None:
        """Learn what the chats use that partial snapshots do not list, but whose rows their databases have.

        The whole snapshots may not tell, as they can have been rewritten already.
        """
        seen = set()
        for manifest in newest_first:
            for tool in filter(self._ids, manifest.tools.keys() & APPS.keys()):
                unlisted = self._ids(tool) - {chat.id for chat in self._tables.chats(manifest, tool)}
                versions: defaultdict[Origin | None, list[FileEntry]] = defaultdict(list)
                for entry in self._tables.files(manifest, tool) if unlisted else ():
                    versions[entry.origin].append(entry)
                for entries in versions.values():
                    images = [
                        e.blob.digest for e in entries if e.blob.page_size and not e.path.endswith(SUFFIX)
                    ]
                    if images and (key := (manifest.host.id, *sorted(images), *sorted(unlisted))) not in seen:
                        seen.add(key)
                        uses = self._series_of(manifest.host.id, tool).uses
                        uses.learn_unlisted(APPS[tool], self._view(manifest, tool, entries), unlisted)

    def look_at_disk(self, history: History) -> None:
        """Learn what those chats use now, since the last snapshot may have come in the middle of a turn."""
        context = history.context
        apps = [app for app in select_apps(context.config.tools) if self._ids(app.name)]
        survey = Survey(history, apps, mention_corruption=False, mention_not_understood=False)
        for tool, chats in survey.all_chats.items():
            ids, uses = self._ids(tool), self._series_of(context.machine.host_id, tool).uses
            with suppress(Unreadable):
                uses.learn(APPS[tool], survey.trees[tool], [chat for chat in chats if chat.id in ids], ())

    def erased(self, manifest: Manifest) -> Manifest | None:
        """Return a snapshot's replacement, or None if it has nothing to erase."""
        tools = {}
        gone: list[Chat] = []
        for tool, record in manifest.tools.items():
            tools[tool], lost = self._record(manifest, tool, record) if record.files else (record, [])
            gone += lost
        counts = self._counts_without(manifest, {chat.key for chat in gone}) if gone else manifest.chats
        label = self._secrets.text(manifest.label) if manifest.label else manifest.label
        new = replace(manifest, tools=tools, chats=counts, label=label)
        if new == manifest:
            return None
        return replace(new, id=new_id(), replaces=manifest.ids, warnings=self._kept(manifest.warnings))

    def check_replacements(self) -> None:
        """Read back the databases and lists of chats, once the writer is flushed. Raises `WriteFailed`."""
        for (_, tool), series in self._series.items():
            for store, eraser in series.files.images.items():
                eraser.check_replacements()
                self._result.secret_rows[tool, *store] = eraser.secret_rows
            if series.to_check:
                self._require_the_others(tool, *series.to_check)

    def hand_on_uses(self, host_id: str) -> None:
        """Tell this machine's later snapshots and pulls which prompts and blobs were the erased chats'."""
        for (host, tool), series in self._series.items():
            if series.uses.going_rows or (host == host_id and series.uses.going_texts):
                series.uses.hand_on(self._withheld, tool, is_of_this_host=host == host_id)

    def _counts_without(self, manifest: Manifest, gone: set[ChatKey]) -> dict[str, int]:
        stored = (chat for tool in manifest.tools for chat in self._tables.chats(manifest, tool))
        return count_chats([chat for chat in stored if chat.key not in gone])

    def _series_of(self, host_id: str, tool: str) -> _Series:
        if (host_id, tool) not in self._series:
            uses = Uses.of_erased_rows(self._withheld, tool)
            self._series[host_id, tool] = _Series(FileEraser(self._job, tool), uses)
        return self._series[host_id, tool]

    def _record(self, manifest: Manifest, tool: str, record: ToolRecord) -> tuple[ToolRecord, list[Chat]]:
        """Return a tool's part of a snapshot without the erased text, and the chats that it has lost."""
        series, projects = self._series_of(manifest.host.id, tool), self._projects(manifest.origin)
        if not (self._secrets or self._ids(tool) or projects or manifest.is_reduced):
            return record, []
        key = (record, projects.digests)
        if series.last and series.last[0] == key:
            return series.last[1:]
        chats = self._tables.chats(manifest, tool)
        versions: defaultdict[Origin, dict[Store, FileEntry]] = defaultdict(dict)
        for entry in (before := list(self._repository.files(record))):
            versions[entry.origin or manifest.origin][Store(entry.root, entry.path)] = entry
        entries, going = list[FileEntry](), list[Chat]()
        for origin, files in versions.items():
            editable = series.files.corrupt.replaced_in(files, self._ids(tool))
            removal = self._removal(manifest, tool, editable, chats, self._projects(origin))
            going += removal.going if removal else ()
            entries += self._entries(tool, series, editable, removal)
        new = self._with_catalogue(record, {chat.id for chat in going})
        if entries != before:
            new = self._job.writer.store_file_list(entries, new)
            new = replace(new, not_understood=tuple(self._kept(new.not_understood)))
        if going:
            series.to_check = manifest, new, [chat for chat in chats if chat.key not in self._result.chats]
        series.last = key, new, going
        return new, going

    def _ids(self, tool: str) -> set[str]:
        """Return the ids to remove from an app's stores, which can have copies of its companions' chats."""
        tools = family_of(tool)
        return {key.id for key in self._result.chats if key.tool in tools}

    def _companions(self, manifest: Manifest, tool: str) -> list[Chat]:
        """Return the chats of an app's companions in all of a host's snapshots, as one can lack an app."""
        host, others = manifest.host.id, APPS[tool].companions
        if (host, tool) not in self._companion_chats:
            own = (each for each in self._repository.manifests if each.host.id == host)
            chats = (
                chat for each in own for name in others for chat in self._tables.changed_chats(each, name)
            )
            self._companion_chats[host, tool] = list({chat.id: chat for chat in chats}.values())
        return self._companion_chats[host, tool]

    def _projects(self, origin: Origin) -> Projects:
        digests = self._job.exclusions.projects_at(origin.created)
        return Projects((f for f in self._job.folders if Projects([f]).digests <= digests), digests)

    def _removal(
        self,
        manifest: Manifest,
        tool: str,
        entries: Sequence[FileEntry],
        chats: list[Chat],
        projects: Projects,
    ) -> Removal | None:
        if not (self._ids(tool) or projects):
            return None
        if tool not in APPS:
            self._result.fail(f"This version of chatbak cannot take chats out of {tool}'s files.")
            return None
        series, view = self._series_of(manifest.host.id, tool), self._view(manifest, tool, entries)
        moved_out = self._membership.moved_out_in(tool, projects)
        removal = Removal(
            APPS[tool],
            view,
            chats,
            self._ids(tool),
            projects,
            series.uses,
            moved_out=moved_out,
            companions=self._companions(manifest, tool),
        )
        self._result.chats.update(chat.key for chat in removal.going)
        self._result.removed[manifest.host.id, tool] = removal.rows
        self._result.fail(*removal.limits)
        # A partial snapshot lists no chats, so the earlier ones must tell which records are the others'.
        series.staying.update(removal.owners.staying)
        removal.owners.staying |= series.staying - removal.owners.going
        return removal

    def _entries(
        self, tool: str, series: _Series, entries: Iterable[FileEntry], removal: Removal | None
    ) -> Iterator[FileEntry]:
        for entry in entries:
            blob = series.files.erased(entry, removal)
            if blob is None:
                self._result.dropped.add((tool, entry.root, entry.path))
                continue
            if blob != entry.blob:
                self._result.edited.add((tool, entry.root, entry.path.removesuffix(SUFFIX)))
            # The stamp stays, so that the next snapshot takes an unchanged file from here, already erased.
            yield replace(entry, blob=blob)

    def _with_catalogue(self, record: ToolRecord, going: set[str]) -> ToolRecord:
        """Return a record with its catalogue edited. Outlines stay, so a masked chat equals its original."""
        if record.catalogue is None or not (going or self._secrets):
            return record
        lines = list(self._reader.lines(record.catalogue))
        kept = [line for line in lines if jsontext.loads(line)["id"] not in going] if going else lines
        changed = set(self._reader.lines_from(record.catalogue, record.unchanged_bytes))
        unchanged = sum(line not in changed for line in kept)
        if self._secrets and self._secrets.may_be_in_records(kept):
            kept = list(map(self._secrets.record, kept))
        if kept == lines:
            return record
        table = self._job.writer.store_table(b"".join(kept))
        return replace(
            record, catalogue=table, chats=len(kept), unchanged_bytes=sum(map(len, kept[:unchanged]))
        )

    def _kept(self, texts: Iterable[str]) -> list[str]:
        """Return those of a snapshot's notes that name no erased chat, masked."""
        ids = {key.id for key in self._result.chats}
        return [self._secrets.text(text) for text in texts if not any(each in text for each in ids)]

    def _view(self, manifest: Manifest, tool: str, entries: Sequence[FileEntry]) -> list[StoredTree]:
        # A partial snapshot records no roots.
        keys = dict.fromkeys(entry.root for entry in entries)
        roots = manifest.tools[tool].roots or [RootRecord(key, "", "present") for key in keys]
        return [StoredTree(self._reader, root_in(manifest.host, tool, r), r, entries) for r in roots]

    def _require_the_others(
        self, tool: str, manifest: Manifest, new: ToolRecord, staying: list[Chat]
    ) -> None:
        """Have the app's reader confirm that the chats which stay are as long as they were."""

        def lengths(record: ToolRecord) -> dict[str, int]:
            view = self._view(manifest, tool, list(self._repository.files(record)))
            with suppress(RepositoryDamaged):
                return {chat.id: chat.messages for chat in read_catalogue(APPS[tool], view, Reading())}
            return {}

        after = lengths(new)
        if doubtful := [chat for chat in staying if after.get(chat.id, -1) < chat.messages]:
            before = lengths(manifest.tools[tool])  # an older reader may have counted otherwise
            for chat in doubtful:
                if after.get(chat.id, -1) < before.get(chat.id, -1):
                    raise WriteFailed(
                        f"Erasing would have harmed {chat.key}, so nothing was deleted.",
                        "Erase that chat too, or report this bug.",
                    )
