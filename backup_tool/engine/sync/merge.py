"""Writes the other machines' chats into the apps, through the planner, applier and journal of a restore."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps, with_companions
from backup_tool.engine.history.history import History
from backup_tool.engine.history.matches import Matches
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import last_journal
from backup_tool.engine.open_apps import OpenApp, processes_using
from backup_tool.engine.restore.app_planner import AppPlanner
from backup_tool.engine.restore.relink import describe_move, plan_relink, take_relink
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.sync.arrivals import Arrival, Arrivals, chats_elsewhere
from backup_tool.engine.sync.folders import remotes_of
from backup_tool.engine.sync.state import Received, SyncState
from backup_tool.engine.verify.damage import require_intact
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.write.apply import why_blocked
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import UnknownSchema, Unreadable
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.model.draft import Action
from backup_tool.model.relocation import Relocation
from backup_tool.system.plaintext import count

COMMAND = "sync"
_MOST_TRIES = 3
_DETAILS = {
    "new": "from {host}",
    "grown": "it has gone on at {host}",
    "diverged": "it has gone on both here and at {host}, whose version comes beside it as {copy}",
}
_WAITS = "its app is open, so it waits for a later sync"
_CONFLICT = (
    "it has gone on both here and at {host}, and chatbak cannot keep both in {app}, so each keeps its "
    "own. `chatbak show {chat} --snapshot {snapshot}` reads the other"
)


def merge(history: History, state: SyncState, approval: Approval) -> Plan:
    """Merge in as many steps as it takes, and return them as one plan. It relies on a fresh snapshot."""
    with Steps(history, COMMAND, approval) as steps:
        _Merger(history, state, steps, approval).run()
    # A copy is named already, by the id of its original.
    steps.total.drop_outcomes(lambda outcome: outcome.action == "relink")
    return steps.total


class _Merger:
    """One sync's merge. Each round writes at most one version of a chat, and then relinks what it wrote."""

    def __init__(self, history: History, state: SyncState, steps: Steps, approval: Approval) -> None:
        self._history, self._context, self._steps, self._approval = history, history.context, steps, approval
        self._state = state.without_undone(history.repository)
        # The fresh snapshot tells whether there is anything to do, and much sooner than the disk would.
        if history.own and not approval.dry_run:
            self._at_start = history.as_last_seen(history.own, APPS)
            self._state = self._state.without_saved(self._at_start)
        else:
            self._at_start = Survey(history, select_apps(history.context.config.tools)).inventory
        self._matches, self._views = Matches(history.repository), SavedViews(history)
        self._elsewhere = chats_elsewhere(history)
        self._unfinished = set(steps.unfinished)
        self._tools: set[str] = set()
        """The tools that have something to merge."""
        self._open: set[str] = set()
        self._put_off: set[str] = set()
        """The tools whose round is incomplete, as another tool has changed a database that they share."""
        self._tries = Counter[tuple[str, ChatKey]]()
        self._round: list[Arrival] = []
        self._relocations: dict[str, Relocation] = {}
        self._has_more = False
        """Some versions have to wait for the next round."""
        self._seen: Sequence[Chat] = ()

    def run(self) -> None:
        arrivals = self._arrivals(self._at_start).among(self._elsewhere)
        self._tools = {arrival.chat.tool for arrival in arrivals if arrival.kind != "deleted"}
        self._steps.total.notes += _describe_deleted([each for each in arrivals if each.kind == "deleted"])
        if not self._approval.dry_run:
            self._matches.publish(self._context.machine.host_id, remotes_of(self._at_start.chats.values()))
        while self._tools and self._take_round():
            pass
        if not self._approval.dry_run:
            now, waiting = self._context.machine.now_ms(), tuple(sorted(self._open))
            replace(self._state, last_sync=now, open_tools=waiting).save(self._context)

    def _take_round(self) -> bool:
        """Plan, write and relink once, and say whether another round is needed."""
        plan = self._steps.take(self._plan_round, self._publish_copies)
        if plan.changes and not plan.applied:
            if self._has_more:
                self._steps.total.notes.append("Some of these chats have further versions, which follow.")
            return False
        if (written := self._coming(plan)) and not self._approval.dry_run:
            self._read_back_and_relink(written)
        again = self._to_repeat(written) if plan.applied else []
        self._unfinished = (self._unfinished - {a.target for a in self._round}) | {a.target for a in again}
        tried = {(a.host.id, a.chat.key) for a in self._round if a not in again}
        self._elsewhere = [v for v in self._elsewhere if (v.snapshot.host.id, v.chat.key) not in tried]
        return self._has_more or bool(again)

    def _to_repeat(self, written: Sequence[Arrival]) -> list[Arrival]:
        """Return the chats that need another round, as some lists can be edited only after the files."""
        unlisted = {chat.key for chat in self._seen if chat.listed is False}
        self._tries.update((arrival.host.id, arrival.chat.key) for arrival in written)
        return [
            arrival
            for arrival in written
            if arrival.chat.tool in self._put_off or (arrival.chat.listed and arrival.target in unlisted)
            if self._tries[arrival.host.id, arrival.chat.key] < _MOST_TRIES
        ]

    def _arrivals(self, here: Inventory) -> Arrivals:
        return Arrivals(self._history, self._state, self._matches, here, unfinished=self._unfinished)

    def _survey(self) -> Survey:
        survey = Survey(self._history, with_companions(select_apps(self._tools)), seen=self._seen)
        self._seen = list(survey.inventory.chats.values())
        return survey

    def _plan_round(self) -> tuple[Plan, Survey]:
        survey = self._survey()
        # The other tools' chats tell where projects are, too.
        others = {key: chat for key, chat in self._at_start.chats.items() if key.tool not in survey.trees}
        finder = self._arrivals(replace(survey.inventory, chats=others | survey.inventory.chats))
        found = finder.among(self._elsewhere)
        arrivals = [each for each in found if each.kind != "deleted" and each.chat.tool in self._tools]
        self._round, self._relocations = _one_for_each_chat(arrivals), finder.relocations
        self._has_more = len(self._round) < len(arrivals)
        plan, self._put_off = Plan(COMMAND), set()
        for tool in survey.trees:
            if own := [arrival for arrival in self._round if arrival.chat.tool == tool]:
                self._plan_app(plan, survey, own)
        require_intact(self._history.repository, plan.changes)
        plan.add_restore_notes()
        plan.drop_outcomes(lambda outcome: outcome.action == "unchanged")  # they only wait for their relink
        coming = self._coming(plan)
        for host_id, relocation in self._relocations.items():
            plan.notes += describe_move(relocation, [each.chat for each in coming if each.host.id == host_id])
        return plan, survey

    def _coming(self, plan: Plan) -> list[Arrival]:
        left = {outcome.chat.key for outcome in plan.chats if outcome.falls_short}
        return [arrival for arrival in self._round if _as_shown(arrival).key not in left]

    def _plan_app(self, plan: Plan, survey: Survey, arrivals: Sequence[Arrival]) -> None:
        """Add one app's part to the plan, unless the app is open or its data cannot be written."""
        app = APPS[arrivals[0].chat.tool]
        try:
            part = self._draft(survey, app, arrivals)
        except (UnknownSchema, Unreadable) as error:  # it must not hold up the other apps at every sync
            plan.chats += (_outcome(each, "unavailable", error.message_and_hint) for each in arrivals)
            return
        if not self._approval.wait and (reason := self._why_open(app, part)):
            self._open.add(app.name)
            plan.chats += (
                outcome if outcome.falls_short else replace(outcome, action="unavailable", detail=_WAITS)
                for outcome in part.chats
            )
            plan.notes.append(f"{reason}, and run this again for the rest.")
            return
        plan.chats += part.chats
        plan.notes += part.notes
        if plan.add_changes(part.changes):
            self._put_off.add(app.name)

    def _why_open(self, app: App, plan: Plan) -> str | None:
        """Say what is open. Some apps can take a new chat as they run, but not the relink that follows."""
        roots = {change.root for change in plan.changes}
        if roots and (processes := processes_using(app, roots, self._context.machine.processes())):
            return f"{(found := OpenApp(app, processes))}. {found.advice}"
        return why_blocked(self._context, plan.changes).get(app.name)

    def _draft(self, survey: Survey, app: App, arrivals: Sequence[Arrival]) -> Plan:
        if app.name not in survey.all_chats:
            raise Unreadable("The chats that are here could not be listed.")
        # A restore would rebuild it from an old image, and so bring deleted chats back unasked.
        if any(not tree.is_spare(path) for tree in survey.trees[app.name] for path in tree.corrupt):
            raise Unreadable("A database here is corrupt.", "Run `chatbak doctor`.")
        plan, planner = Plan(COMMAND), AppPlanner(self._history, survey, app, self._views)
        planner.draft.takes_only_chats = True  # nothing tells whether the rest was deleted here
        for arrival in arrivals:
            version = self._views.adopt(arrival.version)
            if app.takes_aliases:
                planner.add_chat(version, alias=arrival.alias)
            elif arrival.alias is None or arrival.kind == "diverged":  # the app may make a copy by itself
                planner.add_chat(version)
        planner.finish(plan)
        planned = {outcome.chat.key: outcome for outcome in plan.chats}
        return replace(plan, chats=[self._reworded(each, planned.get(each.chat.key)) for each in arrivals])

    def _reworded(self, arrival: Arrival, planned: ChatOutcome | None) -> ChatOutcome:
        """Tell what an app has planned for a restore as what the sync does."""
        app, snapshot = APPS[arrival.chat.tool], arrival.version.snapshot
        action = planned.action if planned else "conflict"
        if action == "conflict" or (action == "unchanged" and arrival.target not in self._unfinished):
            names = {"host": arrival.host.name, "app": app.title, "snapshot": snapshot.short_id}
            return _outcome(arrival, "conflict", _CONFLICT.format(chat=arrival.chat.id, **names))
        if planned and planned.falls_short:
            return _outcome(arrival, action, planned.detail)
        is_copy = action == "copy" or (arrival.kind == "diverged" and app.takes_aliases)
        wording = _DETAILS["diverged" if is_copy else arrival.kind]
        detail = wording.format(host=arrival.host.name, copy=copy_id(arrival.chat))
        return _outcome(arrival, "copy" if is_copy else action, detail)

    def _publish_copies(self, plan: Plan) -> None:
        """Record the copies before they are made, so that none is ever without its family."""
        copied = {outcome.chat.key for outcome in plan.chats if outcome.action == "copy"}
        for arrival in self._round:
            if _as_shown(arrival).key in copied:
                self._matches.note_copy(arrival.chat)
        self._matches.publish(self._context.machine.host_id, {})

    def _read_back_and_relink(self, written: Sequence[Arrival]) -> None:
        keys, on_disk = set().union(*map(_places, written)), self._survey().inventory.chats
        self._note_received([on_disk[key] for key in sorted(keys) if key in on_disk])
        self._steps.count_as_agreed(lambda plan: all(o.action in ("relink", "relist") for o in plan.chats))
        for host_id, relocation in self._relocations.items():
            projects = {key: a.chat.project for a in written if a.host.id == host_id for key in _places(a)}
            if projects:
                self._relink(relocation, projects)

    def _note_received(self, chats: Collection[Chat]) -> None:
        if journal := last_journal(self._history.repository, self._context.machine.host_id):
            news = (
                Received(chat.key, chat.outline.packed(), journal.id) for chat in chats if not chat.remnant
            )
            self._state = replace(self._state, received=(*self._state.received, *news))
            self._state.save(self._context)

    def _relink(self, relocation: Relocation, projects: dict[ChatKey, str | None]) -> None:
        """Relink those of the chats that still name the project that they have on the other machine."""

        def is_as_saved(chat: Chat) -> bool:
            is_listed = chat.key in projects and chat.project == projects[chat.key]
            return is_listed and APPS[chat.tool].relinker is not None

        def planner() -> tuple[Plan, Survey]:
            survey = self._survey()
            return plan_relink(survey, relocation, is_as_saved, COMMAND), survey

        take_relink(self._steps, planner, relocation)


def _as_shown(arrival: Arrival) -> Chat:
    """Return the chat as a plan names it: under the id and title of the one that it brings forward."""
    if arrival.alias and arrival.kind == "grown":
        return replace(arrival.chat, id=arrival.alias.id, title=arrival.alias.title)
    return arrival.chat


def _outcome(arrival: Arrival, action: Action, detail: str) -> ChatOutcome:
    return ChatOutcome(_as_shown(arrival), arrival.version.snapshot, action, detail)


def _places(arrival: Arrival) -> set[ChatKey]:
    """Return the chats that a version may have been written to, as an app can make a copy by itself."""
    return {arrival.target, arrival.chat.key, ChatKey(arrival.chat.tool, copy_id(arrival.chat))}


def _one_for_each_chat(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Return the first of the arrivals that come from one id or go to one. The others are judged again."""
    taken, chosen = set[ChatKey](), []
    for arrival in arrivals:
        if taken.isdisjoint(keys := (arrival.chat.key, arrival.target)):
            chosen.append(arrival)
            taken.update(keys)
    return chosen


def _describe_deleted(arrivals: Sequence[Arrival]) -> list[str]:
    if not arrivals:
        return []
    last = max(arrivals, key=lambda arrival: arrival.chat.updated or 0)
    return [
        f"Left out: {count(len(arrivals), 'chat')} that went on elsewhere from messages that were deleted or "
        f"rewound here. `chatbak restore --from {last.host.id[:8]} --chat {last.chat.id}` brings the latest."
    ]
