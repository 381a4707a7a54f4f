"""Runs every check. Each chat is reported once, for the first thing that stands between it and its user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from backup_tool.engine.context import select_apps, with_companions
from backup_tool.engine.doctor.corruption import check_databases, corrupt_databases, torn_documents
from backup_tool.engine.doctor.moved_projects import MovedProjects, describe_not_cloned, not_cloned
from backup_tool.engine.doctor.spares import set_aside_chats
from backup_tool.engine.history.compare import holds_all_of
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.errors import BadUsage
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.findings import Finding, Kind, by_snapshots

KINDS: tuple[Kind, ...] = get_args(Kind)
_SHOWN_IN_THEIR_PARENT = ("subagent", "best-of-n")
_LEFT_TO_READ = ("damaged", "transcript-only", "already-lost")
_LASTING = ("other-provider", "damaged", "at-risk", "expiring")
"""Findings that may stay for good, and so must hide no other."""


class Diagnosis:
    """The findings, most urgent first, with the disk and the saved chats that they rest on.

    Making one runs the checks that need no knowledge of a format, and asks each app for its own.
    """

    def __init__(self, history: History, apps: Sequence[App], survey: Survey | None = None) -> None:
        """Given a `survey`, run only the cheap checks: none that reads a whole database or the home."""
        self._history, progress = history, history.context.progress
        self._is_thorough = survey is None
        if survey is None:
            survey = Survey(
                history,
                with_companions(apps),
                mention_corruption=False,
                mention_not_understood=False,
                read_ahead=True,
            )
            with progress.stage("Checking the databases"):
                check_databases(survey, apps)
        self.survey = survey
        self._everything = list(survey.inventory.chats.values())
        self._copies_in_other_apps = CrossAppCopies(self._everything)
        self._moved = MovedProjects(
            history.context.machine, self._everything, searches_home=self._is_thorough
        )
        with progress.stage("Looking for hidden chats"):
            findings = [f for app in apps if app.name in survey.inventory.roots for f in self._check(app)]
        findings += (finding for app in apps for finding in self._unread(app))
        self.findings = sorted(findings, key=lambda finding: KINDS.index(finding.kind))

    @cached_property
    def copies(self) -> dict[ChatKey, list[SavedChat]]:
        return self._history.good_copies(self._history.manifests, self.survey.trees, dismissed=True)

    @cached_property
    def _lost(self) -> set[ChatKey]:
        return {loss.chat.key for loss in find_lost(self.copies, self.survey.inventory)}

    def needing_attention(self) -> list[Finding]:
        """Return the findings, and make one notice of those whose projects are only not cloned yet."""
        history = self._history
        stored = history.repository.manifests if history.has_repository else ()
        from_elsewhere = (m.created for m in stored if m.host.id != history.context.machine.host_id)
        if absent := not_cloned(self.findings, max(from_elsewhere, default=0)):
            history.context.progress.notice(describe_not_cloned(absent))
        return [finding for finding in self.findings if finding not in absent]

    def beyond_losses(self) -> list[Finding]:
        """Return what needs attention, without the chats that `lost` lists too."""
        rest = []
        for finding in self.needing_attention():
            chats = [chat for chat in finding.chats if chat.key not in self._lost]
            # A user who has switched provider may know of that finding, and cannot make it go away.
            if (chats or not finding.chats) and finding.kind != "other-provider":
                rest.append(replace(finding, chats=chats))
        return rest

    def _unread(self, app: App) -> Iterator[Finding]:
        """Yield what no check could look at, as silence would pass for health."""
        if app.name not in self.survey.all_chats:
            problem = f"chatbak failed to read {app.title}'s chats, so none of them was checked."
            yield Finding(
                "unread", app.name, (), problem, "Snapshots still store the files. Upgrade chatbak."
            )
            return
        if not self._is_thorough:  # a brief lock is worth no alert, and a new format has had its own
            return
        if unseen := self.survey.describe_unseen(app.name):
            fix = "Mend the cause that the warning names, and run `chatbak doctor` again."
            yield Finding("unread", app.name, (), unseen, fix)
        if found := self.survey.find_not_understood(app):
            fix = (
                "Upgrade chatbak. Until then, `chatbak restore SNAPSHOT --to DIR` writes out the saved files."
            )
            yield Finding("unread", app.name, (), found[1], fix)

    def _check(self, app: App) -> Iterator[Finding]:
        reported: set[str] = set()
        for finding in self._candidates(app):
            chats = finding.chats
            if finding.kind not in ("corrupt", "expiring"):
                chats = [chat for chat in chats if chat.id not in reported]
            if finding.kind not in _LASTING:
                reported.update(chat.id for chat in chats)
            if chats or finding.kind == "corrupt":
                chats = sorted(chats, key=lambda chat: (-(chat.updated or 0), chat.id))
                if finding.kind in _LEFT_TO_READ and not finding.repair:
                    finding = replace(finding, command=("show", str(chats[0].key)))
                yield replace(finding, chats=chats)

    def _candidates(self, app: App) -> Iterator[Finding]:
        history, view = self._history, self.survey.trees[app.name]
        own = [chat for chat in self._everything if chat.tool == app.name]
        top_level = (chat for chat in own if chat.relation not in _SHOWN_IN_THEIR_PARENT)
        shown = [chat for chat in top_level if chat not in self._copies_in_other_apps]
        whole = [chat for chat in shown if not chat.remnant]
        in_spares = list(set_aside_chats(history, self.survey, app)) if self._is_thorough else []
        yield from corrupt_databases(history, view, whole)
        if suspect := [chat for chat in own if chat.damage or chat.listed is False]:
            yield from torn_documents(app, view, suspect, self._lost)
        yield from in_spares
        yield Finding(
            "unlisted",
            app.name,
            [chat for chat in whole if chat.listed is False],
            f"These chats are on disk, but missing from {app.title}'s list.",
            app.doctor.unlisted_advice or "Add their entries to the list, and keep the others.",
            None if app.doctor.unlisted_advice else app.plan_relist,
        )
        with_subagents = [chat for chat in own if not chat.remnant]
        yield from app.doctor.findings(view, with_subagents, history.context.machine)
        if self._is_thorough:  # an alert for damage that nothing can mend would never end
            yield from self._damaged(app, [chat for chat in with_subagents if chat.damage])
        yield from self._moved.findings(app, whole)
        yield self._expiring(app, whole)
        if not self._is_thorough:
            return
        left = [chat for chat in shown if chat.remnant]
        yield from self._gone(app, "transcript-only", [chat for chat in left if chat.messages])
        if not any(tree.unread or tree.left_out.difference(tree.links) for tree in view):
            traces = (trace.as_chat() for trace in app.doctor.traces(view, {chat.id for chat in own}))
            left += filter(history.withheld.shows, {chat.id: chat for chat in traces}.values())
        yield from self._gone(app, "already-lost", left)

    def _damaged(self, app: App, chats: Sequence[Chat]) -> Iterator[Finding]:
        """Yield the chats in which the app's reader found damage, whatever it is."""
        chats = [chat for chat in chats if not self._history.was_dismissed(chat.key)]
        problem = f"Parts of these chats are missing or cannot be read. {app.title} may not continue them."
        saved = [chat for chat in chats if chat.key in self._lost]
        yield Finding("damaged", app.name, saved, problem, "Restore them from a snapshot.", by_snapshots)
        fix = "No snapshot holds more of them. `chatbak show` prints what can still be read."
        yield Finding(
            "damaged", app.name, [chat for chat in chats if chat.key not in self._lost], problem, fix
        )

    def _expiring(self, app: App, chats: Sequence[Chat]) -> Finding:
        due = [
            chat
            for chat in filter(self.survey.inventory.expires_soon, chats)
            if not any(holds_all_of(version.chat, chat) for version in self.copies.get(chat.key, ()))
        ]
        problem = f"{app.title} deletes these chats within a week, and no snapshot holds them."
        fix = f"Take a snapshot. {app.cleanup.advice if app.cleanup else ''}".strip()
        return Finding("expiring", app.name, due, problem, fix, by_snapshots)

    def _gone(self, app: App, kind: Kind, chats: Sequence[Chat]) -> Iterator[Finding]:
        chats = [chat for chat in chats if not self._history.was_dismissed(chat.key)]
        saved = {c.id for c in chats if any(not v.chat.remnant for v in self.copies.get(c.key, ()))}
        problem = f"These chats are gone, though {app.title}'s prompt history or list still names them."
        fix = "No snapshot holds them. `chatbak show` prints what is left."
        if kind == "transcript-only":
            problem = f"Only a transcript is left of these chats. None of {app.title}'s databases has them."
            fix = f"They can be read and exported, but not continued in {app.title}."
        restorable = [chat for chat in chats if chat.id in saved]
        yield Finding(kind, app.name, restorable, problem, "Restore them from a snapshot.", by_snapshots)
        yield Finding(kind, app.name, [chat for chat in chats if chat.id not in saved], problem, fix)


def cheap_findings(history: History, survey: Survey) -> list[Finding]:
    """Return what the cheap checks find beyond the lost chats."""
    return Diagnosis(history, select_apps(survey.trees), survey).beyond_losses()


@dataclass(frozen=True)
class FindingFilter:
    """The findings that the user asked about."""

    chats: ChatFilter
    kinds: Sequence[str] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.kinds).difference(KINDS):
            hint = f"The kinds are: {', '.join(KINDS)}."
            raise BadUsage(f"There is no finding called `{min(unknown)}`.", hint)

    def takes_whole(self, finding: Finding) -> bool:
        """Say whether a finding is wanted whichever chats it has, if any."""
        return not self.chats.chats and finding.kind in (self.kinds or KINDS)

    def among(self, diagnosis: Diagnosis) -> list[Finding]:
        if not (self.kinds or self.chats.chats):
            return diagnosis.needing_attention()
        findings = [finding for finding in diagnosis.findings if finding.kind in (self.kinds or KINDS)]
        if not self.chats.chats:
            return findings
        found = (chat for finding in diagnosis.findings for chat in finding.chats)
        named = self.chats.named_in([*diagnosis.survey.inventory.chats.values(), *found], "on disk")
        narrowed = (replace(f, chats=[chat for chat in f.chats if chat.key in named]) for f in findings)
        return [finding for finding in narrowed if finding.chats]
