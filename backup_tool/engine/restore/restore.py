"""The merging restore: bring back what is lost, and keep all that is newer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import with_companions
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.filters import ChatFilter, find_chat
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.restore.damage_fallback import Copies, Detour
from backup_tool.engine.restore.merge import Merge
from backup_tool.engine.restore.new_home import describe_move, relocation_from
from backup_tool.engine.restore.relink import as_project, plan_relink, take_relink
from backup_tool.engine.verify.damage import require_intact
from backup_tool.engine.views.inventory import Echoes, Inventory
from backup_tool.engine.write.plan import Approval, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import RepositoryDamaged, Unreadable
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.model.draft import Mode
from backup_tool.repo.manifest import Manifest

_MAX_ROUNDS = 3


@dataclass(frozen=True)
class RestoreRequest:
    snapshot: str | None = None
    chats: Sequence[str] = ()
    only: ChatFilter = ChatFilter()  # noqa: RUF009 - it is frozen
    overwrite: bool = False
    deep: bool = False
    host: str | None = None
    mapping: Mapping[str, str] = field(default_factory=dict)


def restore(history: History, request: RestoreRequest, approval: Approval) -> Plan:
    """Plan, apply, and read the result back.

    A chat can need a second round: its database had to be rebuilt first, or its list entry is in an
    earlier snapshot than its last messages. Chats from another home are then relinked in a last step.
    """
    with Steps(history, "restore", approval) as steps:
        restorer, total = _Restorer(history, request, steps.unfinished), steps.total
        for _ in range(_MAX_ROUNDS):
            plan = steps.take(restorer.plan)
            if not plan.applied or not restorer.read_back(plan):
                break
        else:
            total.incomplete = True
            total.notes.append("Some of these chats have more versions to bring back. Run this again.")
        if total.applied:
            restored = [outcome.chat.key for outcome in total.chats if not outcome.falls_short]
            _recall(history, [key for key in restored if key in restorer.chosen])
        if restorer.relocation and (plan.applied or not plan.changes):
            take_relink(steps, restorer.plan_relink, restorer.relocation)
    return total


def _recall(history: History, restored: Sequence[ChatKey]) -> None:
    """A chat that was brought back is wanted again, whatever was said of it before."""
    for host in {manifest.host.id for manifest in history.manifests}:
        dismissed = history.dismissals.through(host)
        if chats := {key: dismissed[key] for key in restored if key in dismissed}:
            history.dismissals.record(
                history.repository, "recall", host, chats, history.context.machine.now_ms()
            )


class _Restorer:
    def __init__(self, history: History, request: RestoreRequest, unfinished: set[ChatKey]) -> None:
        """`unfinished` chats may look whole and yet lack a file, as a restore of them was interrupted."""
        self._history, self._request, self._unfinished = history, request, unfinished
        tools = request.only.tools_to_read
        manifests = self._manifests = _source(history, request)
        self._places = Detour(history, manifests)
        if request.snapshot:
            known = history.known_at(manifests[-1], tools)
            self._copies = self._adopted({key: [version] for key, version in known.items()})
        else:
            self._copies = self._adopted(history.good_copies(manifests, tools, dismissed=True))
        latest = [versions[-1].chat for versions in self._copies.values()]
        where = f"in {request.snapshot}" if request.snapshot else "in any snapshot"
        self._named = {find_chat(name, filter(request.only.accepts, latest), where) for name in request.chats}
        self._companions = companions_of(latest)
        named_apps = {APPS[key.tool] for key in self._around(self._named)}
        self._apps = with_companions(named_apps) if named_apps else request.only.apps_to_read
        # A dismissed chat comes back only if it is named, or if another cannot do without it.
        self._on_request = {} if self._named else self._copies
        if not self._named and history.dismissals.through(manifests[-1].host.id):
            self._copies = self._without_dismissed(manifests)
        self.chosen: set[ChatKey] = set()
        """The chats that were planned for, less those that only got a side file back."""
        self._lost: set[ChatKey] = set()
        self._last_survey: Survey | None = None
        self._still_lost: set[ChatKey] | None = None
        mapping = {as_project(old): as_project(new) for old, new in request.mapping.items()}
        relocation = relocation_from(manifests[-1].host, latest, mapping, history.context.machine)
        self.relocation = relocation if relocation.pairs or relocation.is_new_home else None
        self._arrivals = {
            key: v[-1].chat for key, v in self._copies.items() if self._is_asked_for(v[-1].chat)
        }

    def _without_dismissed(self, manifests: list[Manifest]) -> Copies:
        history, request = self._history, self._request
        if request.snapshot:
            return {k: [v] for k, [v] in self._copies.items() if not history.is_dismissed(v.chat, v.manifest)}
        return self._adopted(history.good_copies(manifests, request.only.tools_to_read))

    def _adopted(self, copies: Copies) -> Copies:
        return {key: list(map(self._places.adopt, versions)) for key, versions in copies.items()}

    def _is_asked_for(self, chat: Chat) -> bool:
        return chat.key in self._named if self._named else self._request.only.accepts(chat)

    def plan_relink(self) -> tuple[Plan, Survey]:
        """Also for the chats that an interrupted run brought, but not for those that have moved on here."""
        assert self.relocation
        survey = Survey(self._history, self._apps)
        saved = self._arrivals | {ChatKey(c.tool, copy_id(c)): c for c in self._arrivals.values()}

        def has_arrived(chat: Chat) -> bool:
            is_as_saved = chat.key in saved and chat.project == saved[chat.key].project
            return is_as_saved and APPS[chat.tool].relinker is not None

        return plan_relink(survey, self.relocation, has_arrived, "restore"), survey

    def plan(self) -> tuple[Plan, Survey]:
        survey = self._last_survey = Survey(
            self._history, self._apps, deep=self._request.deep, focus=self._around(self._named) or None
        )
        while True:
            try:
                plan = self._plan(survey)
                require_intact(self._history.repository, plan.changes)
            except RepositoryDamaged:
                if not self._places.go_round(survey, self._choose(survey.inventory)):
                    raise
                self._copies, self._on_request = map(self._places.usable, (self._copies, self._on_request))
            except Unreadable:
                if not survey.take_in_corruption():
                    raise
            else:
                if not survey.take_in_corruption():
                    return plan, survey

    def read_back(self, plan: Plan) -> bool:
        """Read the plan's chats from the disk again, and say whether any is still lost."""
        planned = {outcome.chat.key for outcome in plan.chats if not outcome.falls_short}
        apps = with_companions(APPS[tool] for tool in {key.tool for key in planned}) if planned else []
        seen = list(self._last_survey.inventory.chats.values()) if self._last_survey else []
        survey = Survey(self._history, apps, seen=seen, focus=self._around(planned))
        lost = {change.chat.key for change in find_lost(self._copies, survey.inventory)}
        self._still_lost = lost & planned
        return bool(self._still_lost)

    def _around(self, chats: set[ChatKey]) -> set[ChatKey]:
        """These, all that goes with them, and the chats that they go with."""
        found = {*chats, *(key for key, others in self._companions.items() if not chats.isdisjoint(others))}
        waiting = list(found)
        while waiting:
            new = set(self._companions.get(waiting.pop(), ())) - found
            found |= new
            waiting += new
        return found

    def _plan(self, survey: Survey) -> Plan:
        plan, chosen, only = Plan("restore"), self._choose(survey.inventory), self._request.only
        is_unfiltered = not (self._named or only.projects)
        for app in (APPS[tool] for tool in survey.trees):
            merge = Merge(self._history, survey, app, self._places)
            for version in (version for version in chosen if version.chat.tool == app.name):
                merge.want(version, self._overwrites)
            if not is_unfiltered:
                merge.want_side_files(self._manifests, self._asked_for(app.name, chosen), self._named)
            merge.add_to(plan, everything=is_unfiltered and app in only.apps)
        plan.add_restore_notes()
        self.chosen.update(version.chat.key for version in chosen)
        self._arrivals |= {version.chat.key: version.chat for version in chosen}
        if self.relocation and plan.changes:
            plan.notes += describe_move(self.relocation, [version.chat for version in chosen])
        plan.chats = [o for o in plan.chats if o.action != "unchanged" or o.chat.key in self._named]
        self._places.explain(plan)
        shown = Echoes(versions[-1].chat for versions in self._copies.values())
        plan.chats = [outcome for outcome in plan.chats if outcome.chat not in shown]
        unseen = {
            versions[-1].chat.store.root
            for versions in self._copies.values()
            if not self._named and self._request.only.accepts(versions[-1].chat)
            if not survey.inventory.can_judge(versions[-1].chat)
        }
        plan.notes += [
            f"Chats saved from {root} were passed over, as it cannot be read here." for root in sorted(unseen)
        ]
        if self._request.snapshot and self._passes_over_dismissed(survey.inventory, chosen):
            plan.notes.append("Chats that you dismissed or forgot stay out. Name one with --chat to get it.")
        return plan

    def _asked_for(self, tool: str, chosen: Sequence[Version]) -> list[Version]:
        """Return the versions that are restored, and the latest of each other chat that was asked for."""
        latest = (versions[-1] for versions in self._copies.values() if self._is_asked_for(versions[-1].chat))
        versions = {version.chat.key: version for version in (*latest, *chosen)}
        return [version for key, version in versions.items() if key.tool == tool]

    def _passes_over_dismissed(self, now: Inventory, chosen: Sequence[Version]) -> bool:
        coming = {version.chat.key for version in chosen}
        absent = self._on_request.keys() - self._copies.keys() - now.chats.keys() - coming
        return any(self._request.only.accepts(self._on_request[key][-1].chat) for key in absent)

    def _overwrites(self, saved: Chat, mode: Mode) -> bool:
        is_first_round = self._still_lost is None
        is_meant = saved.key in self._named or (mode is Mode.DIVERGED and saved.key in self._lost)
        return self._request.overwrite and is_first_round and is_meant

    def _choose(self, now: Inventory) -> list[Version]:
        """The versions to restore: those asked for, and all that goes with them."""
        lost = {c.chat.key: Version(c.chat, c.snapshot) for c in find_lost(self._copies, now) if c.snapshot}
        self._lost = set(lost)
        if self._still_lost is not None:
            waiting = sorted(self._still_lost)
        else:
            cut_short = sorted(self._unfinished & self._copies.keys())
            waiting = sorted(self._named) or [
                *(key for key, v in lost.items() if self._request.only.accepts(v.chat)),
                *(key for key in cut_short if self._request.only.accepts(self._copies[key][-1].chat)),
            ]
        chosen: dict[ChatKey, Version] = {}
        for key in waiting:  # grows as it goes
            if key in self._copies and key not in chosen:
                chosen[key] = lost.get(key) or self._copies[key][-1]
                waiting += self._companions.get(key, ())
        for chat in [version.chat for version in chosen.values()]:
            for key in (ChatKey(chat.tool, other) for other in chat.needs):
                if key in self._on_request:
                    chosen.setdefault(key, self._on_request[key][-1])
        return list(chosen.values())


def _source(history: History, request: RestoreRequest) -> list[Manifest]:
    """The snapshots to restore from, oldest first."""
    if request.snapshot and request.host:
        manifest = history.find(f"{request.host}:{request.snapshot}")
    elif request.snapshot:
        manifest = history.find(request.snapshot)
    elif request.host:
        return history.of_host(request.host, prefer_other=True)
    else:
        history.require_snapshots()
        return history.manifests
    return [manifest]


def companions_of(chats: Sequence[Chat]) -> dict[ChatKey, list[ChatKey]]:
    """For each chat: its subagents, the chats that it needs, and other apps' copies of it."""
    companions: defaultdict[ChatKey, list[ChatKey]] = defaultdict(list)
    echoes = Echoes(chats)
    whole = {chat.id: chat.key for chat in chats if not chat.remnant}
    for chat in chats:
        companions[chat.key] += (ChatKey(chat.tool, other) for other in (*chat.children, *chat.needs))
        if chat.parent and chat.relation != "fork":
            companions[ChatKey(chat.tool, chat.parent)].append(chat.key)
        if chat in echoes:
            companions[whole[chat.id]].append(chat.key)
    return companions
