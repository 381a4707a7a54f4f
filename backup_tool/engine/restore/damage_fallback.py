"""Restoring from a damaged repository: each chat comes from its newest copy that still reads."""

from collections.abc import Iterator, Mapping, Sequence

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.restore.merge import Merge
from backup_tool.engine.restore.new_home import Places
from backup_tool.engine.verify.damage import find_bad_frames, require_intact
from backup_tool.engine.views.stored import StoredTree, entry_of
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import ChatKey
from backup_tool.repo.manifest import Manifest

Copies = dict[ChatKey, list[Version]]


class Detour(Places):
    """Until `go_round` is called, it shows the snapshots just as they are."""

    def __init__(self, history: History, manifests: Sequence[Manifest]) -> None:
        """`manifests` are the snapshots to restore from, oldest first."""
        super().__init__(history)
        self._manifests, self._knows_bad_frames = manifests, False
        self._damaged: dict[ChatKey, Version] = {}
        """The best version of each chat for which a lesser one, or none, has to do."""
        self._stand_ins: dict[tuple[ChatKey, str], Version | None] = {}
        """By chat and by the snapshot that fails it."""
        self._left_out: dict[str, set[str]] = {}
        """By snapshot."""

    def view(self, version: Version) -> list[StoredTree]:
        """Without the damaged files that no chat is stored in, so that a list does not hold up the chats."""
        trees, manifest = super().view(version), version.manifest
        if self._knows_bad_frames:
            reader, chats = self._history.repository.reader, self._chats_in(manifest, version.chat.tool)
            stores = {saved.chat.store for saved in chats.values()}
            for tree in trees:
                bad = {path for path, file in tree.files.items() if not reader.has(entry_of(file).blob)}
                bad -= {store.path for store in stores if store.root == tree.root.key}
                tree.files = {path: file for path, file in tree.files.items() if path not in bad}
                tree.unread |= dict.fromkeys(bad, "its stored copy is damaged")
                self._left_out.setdefault(manifest.id, set()).update(f"{tree.root.key}/{p}" for p in bad)
        return trees

    def go_round(self, survey: Survey, chosen: Sequence[Version]) -> bool:
        """After damage was met in planning for these. False if there is no other way to try."""
        repository = self._history.repository
        if not self._knows_bad_frames:
            find_bad_frames(repository, repository.reader.frames.packs, self._context.progress)
            self._knows_bad_frames = True
            return True
        with self._context.progress.stage("Looking for copies that are not damaged"):
            failing = list(self._failing(survey, chosen))
            for version in failing:
                self._damaged.setdefault(version.chat.key, version)
            self._find_stand_ins(survey, failing)
        return bool(failing)

    def usable(self, copies: Copies) -> Copies:
        """With a stand-in, if there is one, in place of each version that is known to be damaged."""
        found = (
            (key, [*filter(None, (self._stand_ins.get((key, v.manifest.id), v) for v in versions))])
            for key, versions in copies.items()
        )
        return {key: versions for key, versions in found if versions}

    def explain(self, plan: Plan) -> None:
        """Add what the damage has cost."""
        planned = {outcome.chat.key for outcome in plan.chats}
        for key, version in self._damaged.items():
            stand_in, name = self._stand_ins[key, version.manifest.id], version.manifest.short_id
            if key not in planned and (stand_in is None or _differ(stand_in, version)):
                detail = f"its copy in snapshot {name} is damaged"
                plan.chats.append(ChatOutcome(version.chat, "unavailable", version.manifest, detail))
            elif stand_in and _differ(stand_in, version):
                plan.incomplete = True
                plan.notes.append(f"{key} comes from an earlier snapshot, as its copy in {name} is damaged.")
        sources = {outcome.snapshot.id for outcome in plan.chats if outcome.snapshot}
        if left_out := sorted(set().union(*(self._left_out.get(source, ()) for source in sources))):
            plan.incomplete = True
            plan.notes.append(
                f"Damaged files are left out, such as {left_out[0]}, so the chats may lack names or parts."
            )
        if self._manifests[-1].id in self._history.passed_over:
            plan.incomplete = True
            plan.notes.append(f"Snapshot {self._manifests[-1].short_id} is damaged, and was passed over.")
        if self._knows_bad_frames:
            plan.notes.append("The repository is damaged. `chatbak verify` names all that is affected.")

    def _find_stand_ins(self, survey: Survey, failing: Sequence[Version]) -> None:
        self._stand_ins |= {(version.chat.key, version.manifest.id): None for version in failing}
        waiting, is_passed = {version.chat.key: version for version in failing}, set[str]()
        for manifest in reversed(self._manifests):
            due = [version for version in waiting.values() if version.manifest.id in is_passed]
            held = self._chats_in(manifest, *{version.chat.tool for version in due})
            earlier = [
                held[version.chat.key]
                for version in due
                if version.chat.key in held and held[version.chat.key].chat.remnant <= version.chat.remnant
                if not self._history.is_dismissed(version.chat, manifest)
            ]
            no_better = {version.chat.key for version in self._failing(survey, earlier)}
            for version in (version for version in earlier if version.chat.key not in no_better):
                self._stand_ins[version.chat.key, waiting.pop(version.chat.key).manifest.id] = version
            is_passed.add(manifest.id)

    def _failing(self, survey: Survey, versions: Sequence[Version]) -> Iterator[Version]:
        """Only an app knows what a chat needs, so plan for half of them at a time."""
        try:
            plan = Plan("restore")
            for tool in {version.chat.tool for version in versions}:
                merge = Merge(self._history, survey, APPS[tool], self)
                for version in (version for version in versions if version.chat.tool == tool):
                    merge.want(version, lambda _saved, _mode: False)
                merge.add_to(plan, everything=False)
            require_intact(self._history.repository, plan.changes)
        except RepositoryDamaged:
            if half := len(versions) // 2:
                yield from self._failing(survey, versions[:half])
                yield from self._failing(survey, versions[half:])
            else:
                yield from versions

    def _chats_in(self, manifest: Manifest, *tools: str) -> Mapping[ChatKey, Version]:
        chats = self._history.inventory(manifest, tools).chats
        return {key: self.adopt(Version(chat, manifest)) for key, chat in chats.items()}


def _differ(first: Version, second: Version) -> bool:
    return first.chat.outline.digest != second.chat.outline.digest
