"""Restores from a damaged repository, by taking each chat from its newest copy that still reads."""

from collections.abc import Iterator, Sequence

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.restore.app_planner import AppPlanner
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.restore.selection import Versions
from backup_tool.engine.verify.damage import find_bad_frames, require_intact
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import ChatKey
from backup_tool.repo.manifest import Manifest


class DamageFallback:
    """Finds older copies for the chats whose chosen version is damaged, and explains what that costs."""

    def __init__(self, history: History, views: SavedViews, snapshots: Sequence[Manifest]) -> None:
        """`snapshots` are those to restore from, oldest first."""
        self._history, self._views, self._snapshots = history, views, snapshots
        self._damaged: dict[ChatKey, SavedChat] = {}
        """The version of each chat that would have been restored, if it were not damaged."""
        self._older_copies: dict[tuple[ChatKey, str], SavedChat | None] = {}
        """What to use instead, if anything, by chat and by the id of the snapshot with the damaged copy."""

    def find_older_copies(self, survey: Survey, chosen: Sequence[SavedChat]) -> bool:
        """Work around damage that was met in planning for these versions. Say whether to plan again.

        The first call only locates the damage and hides the bad files that hold no chat, as that may suffice.
        """
        repository, progress = self._history.repository, self._history.context.progress
        if not self._views.hides_damaged_files:
            find_bad_frames(repository, lambda _frame: True, progress)
            self._views.hide_damaged_files()
            return True
        with progress.stage("Looking for copies that are not damaged"):
            damaged = list(self._damaged_among(survey, chosen))
            for version in damaged:
                self._damaged.setdefault(version.chat.key, version)
            self._search_earlier_snapshots(survey, damaged)
        return bool(damaged)

    def usable(self, versions: Versions) -> Versions:
        """Return the versions with each damaged one replaced by its older copy, or else left out."""
        usable = {}
        for key, each in versions.items():
            copies = (self._older_copies.get((key, version.snapshot.id), version) for version in each)
            if found := [copy for copy in copies if copy]:
                usable[key] = found
        return usable

    def explain(self, plan: Plan) -> None:
        """Add to a plan what the damage has cost."""
        planned = {outcome.chat.key for outcome in plan.chats}
        for key, version in self._damaged.items():
            older, name = self._older_copies[key, version.snapshot.id], version.snapshot.short_id
            if older and older.chat.outline.digest == version.chat.outline.digest:
                continue
            if key not in planned:
                detail = f"its copy in snapshot {name} is damaged"
                plan.chats.append(ChatOutcome(version.chat, version.snapshot, "unavailable", detail))
            elif older:
                plan.leave_undone(f"{key} comes from an earlier snapshot, as its copy in {name} is damaged.")
        sources = {outcome.snapshot.id for outcome in plan.chats if outcome.snapshot}
        if left_out := [path for source in sources for path in self._views.damaged_files[source]]:
            plan.leave_undone(
                f"Damaged files are left out, such as {min(left_out)}, so the chats may lack names or parts."
            )
        if self._snapshots[-1].id in self._history.passed_over:
            plan.leave_undone(f"Snapshot {self._snapshots[-1].short_id} is damaged, and was passed over.")
        if self._views.hides_damaged_files:
            plan.notes.append("The repository is damaged. `chatbak verify` names all that is affected.")

    def _search_earlier_snapshots(self, survey: Survey, damaged: Sequence[SavedChat]) -> None:
        self._older_copies |= {(version.chat.key, version.snapshot.id): None for version in damaged}
        waiting = {version.chat.key: version for version in damaged}
        later_snapshots: set[str] = set()
        for snapshot in reversed(self._snapshots):
            wanted = [version.chat for version in waiting.values() if version.snapshot.id in later_snapshots]
            held = self._views.chats_in(snapshot, *{chat.tool for chat in wanted})
            candidates = [
                SavedChat(held[chat.key], snapshot)
                for chat in wanted
                if chat.key in held and (chat.remnant or not held[chat.key].remnant)
                if not self._history.is_dismissed(chat, snapshot)
            ]
            also_damaged = {version.chat.key for version in self._damaged_among(survey, candidates)}
            for copy in candidates:
                if copy.chat.key not in also_damaged:
                    self._older_copies[copy.chat.key, waiting.pop(copy.chat.key).snapshot.id] = copy
            later_snapshots.add(snapshot.id)

    def _damaged_among(self, survey: Survey, versions: Sequence[SavedChat]) -> Iterator[SavedChat]:
        """Bisect with trial plans, since only an app knows which stored data a chat needs."""
        try:
            plan = Plan("restore")
            for tool in {version.chat.tool for version in versions}:
                planner = AppPlanner(self._history, survey, APPS[tool], self._views)
                planner.add_chats(versions)
                planner.finish(plan)
            require_intact(self._history.repository, plan.changes)
        except RepositoryDamaged:
            if half := len(versions) // 2:
                yield from self._damaged_among(survey, versions[:half])
                yield from self._damaged_among(survey, versions[half:])
            else:
                yield from versions
