"""The Python API, which the command line, the browser and the MCP server all go through.

What only a few methods need is imported by them, as loading the whole engine takes longer than most commands.
"""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from backup_tool import config as configuration
from backup_tool.config import IfOpen, Policy
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.filters import ChatFilter, period_of
from backup_tool.engine.history.history import History
from backup_tool.engine.journal import describe_interruption
from backup_tool.engine.run_record import (
    RunRecord,
    note_prune,
    note_push,
    note_snapshot,
    note_verification,
    take_unseen_alerts,
)
from backup_tool.engine.schedule.schedule import Every, Schedule, implied_repo, installed_timing
from backup_tool.errors import BadUsage, ChatbakError, NoSources, ScheduleFailed
from backup_tool.library.entry import Entry, Sort
from backup_tool.library.filters import EntryFilter, FilterArguments, several
from backup_tool.library.labels import Labels
from backup_tool.progress import Progress
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system.machine import Machine, set_variables

if TYPE_CHECKING:
    from backup_tool.engine.archive.importing import Imported
    from backup_tool.engine.archive.write import Archived
    from backup_tool.engine.backup.snapshot import AskIfOpen, SnapshotResult
    from backup_tool.engine.doctor.treatment import Treatment
    from backup_tool.engine.extension.install import ExtensionInstallation
    from backup_tool.engine.history.diff import ChatChange, Diff, Moment
    from backup_tool.engine.history.sources import Source
    from backup_tool.engine.offsite.check import RemoteVerification
    from backup_tool.engine.offsite.pull import Pulled
    from backup_tool.engine.offsite.push import Pushed
    from backup_tool.engine.passphrases import Passphrase
    from backup_tool.engine.restore.unpack import Unpacked
    from backup_tool.engine.retention.dismiss import Dismissal
    from backup_tool.engine.retention.prune import Pruning
    from backup_tool.engine.schedule.install import Installation
    from backup_tool.engine.schedule.run import Run
    from backup_tool.engine.schedule.setup import Setup
    from backup_tool.engine.schedule.status import Glance, ScheduleStatus, Status
    from backup_tool.engine.schedule.troubles import Trouble
    from backup_tool.engine.sync.sync import Synced
    from backup_tool.engine.verify.verify import Verification
    from backup_tool.engine.withhold.erase import Erased
    from backup_tool.engine.withhold.ignore import Ignoring
    from backup_tool.engine.write.plan import Approval, Plan
    from backup_tool.library.export.export import Export, Format
    from backup_tool.library.handover.continuation import Continuation
    from backup_tool.library.labelling import Tagging
    from backup_tool.library.library import Library
    from backup_tool.library.search.meaning.ranking import Meaning
    from backup_tool.library.search.related import Similar, Suggestion
    from backup_tool.library.search.search import Hit
    from backup_tool.library.secrets.report import Secrets
    from backup_tool.library.statistics import Statistics, Totals
    from backup_tool.library.transcript import Transcript, Trim
    from backup_tool.library.versions import ChatDiff
    from backup_tool.model.findings import Finding
    from backup_tool.system.secret_scanner import SecretMatch

_T = TypeVar("_T")
PathLike = str | os.PathLike[str]
Confirm = Callable[["Plan"], bool]


def _always(_proposal: object) -> bool:
    return True


class Chatbak:
    """Backs up, searches and restores the chats of one home folder, using one repository.

    Each method holds the repository's lock only while it runs. Expected failures raise `ChatbakError`.
    """

    def __init__(
        self,
        repo: PathLike | None = None,
        home: PathLike | None = None,
        *,
        config: PathLike | None = None,
        cache: PathLike | None = None,
        progress: Progress | None = None,
        machine: Machine | None = None,
    ) -> None:
        config_path = _absolute(config or configuration.default_config_path())
        settings = configuration.load_config(config_path)
        schedule_path = configuration.default_schedule_path()
        self._context = Context(
            machine=machine or Machine.detect(Path(home) if home else None),
            config=settings,
            repo_path=_absolute(repo or implied_repo(settings, schedule_path)),
            cache_path=_absolute(cache or configuration.default_cache_path()),
            progress=progress or Progress(),
            config_path=config_path,
            state_path=configuration.default_state_path(),
            schedule_path=schedule_path,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is held between two calls, so a long-lived instance never blocks a snapshot."""

    @property
    def repo(self) -> Path:
        return self._context.repo_path

    @property
    def host_id(self) -> str:
        return self._context.machine.host_id

    def settings(self) -> dict[str, Any]:
        """Return what the configuration file sets, by dotted key."""
        return configuration.read_settings(self._context.config_path)

    def configure(self, key: str, value: PathLike | int | Iterable[str] | None) -> None:
        """Set a key as `config set` does, or unset it with None. A new `repo` needs a new instance."""
        path = self._context.config_path
        words = None if value is None else several(str(value) if isinstance(value, int) else value)
        configuration.change_setting(path, key, words)
        self._context = replace(self._context, config=configuration.load_config(path))

    # Saving

    def sources(self, *, tools: Iterable[str] = (), include_empty: bool = False) -> list[Source]:
        """List the folders that hold chats, and say which apps are open."""
        from backup_tool.engine.history.sources import list_sources

        return list_sources(self._context, select_apps(several(tools)), include_empty=include_empty)

    def snapshot(
        self,
        *,
        tools: Iterable[str] = (),
        label: str | None = None,
        if_open: IfOpen | None = None,
        ask: AskIfOpen | None = None,
        if_due: bool = False,
        quick: bool = False,
        dry_run: bool = False,
    ) -> SnapshotResult:
        """Take a snapshot, creating the repository if need be. With no `ask`, an open app is copied live.

        A `quick` one stores only what hints show to have changed. With `if_due` it is full if that is due.
        """
        from backup_tool.engine.backup.snapshot import SnapshotOptions, SnapshotResult, take_snapshot

        context, tools = self._context, several(tools)
        apps = select_apps(tools or context.config.tools)
        last = RunRecord.load(context).last_success(context, tools) if if_due or quick else None
        if quick and label:
            raise BadUsage("A quick snapshot is not listed, so it takes no label.", "Leave out --quick.")
        if if_due:
            is_due = installed_timing(context.schedule_path).is_due(last, context.machine.now_ms())
            if not (is_due or quick):
                return SnapshotResult(was_due=False)
            quick = not is_due
        context.warn_if_synced()
        if not quick:
            with context.repository_if_any() as repository:
                self._mention_interruption(repository)
        options = SnapshotOptions(apps, label, if_open or context.config.if_open, ask, quick=quick)
        # A repository that was there last time is on a drive that is unplugged.
        result = take_snapshot(context, options, dry_run=dry_run, may_create=last is None)
        if result.manifest:
            note_snapshot(context, result.manifest)
        return result

    def ignore(
        self, project: PathLike | None = None, *, undo: bool = False, dry_run: bool = False
    ) -> Ignoring:
        """Never store a project's chats, or with `undo` store them again. With no project, only list."""
        from backup_tool.engine.withhold.ignore import plan_ignoring
        from backup_tool.library.cache import remove_caches

        with self._history(required=False) as history:
            name = None if project is None else os.fspath(project)
            result = plan_ignoring(history, name, undo=undo, dry_run=dry_run)
        if dry_run or not result.changes:
            return result
        self.configure("ignore", [each.path for each in result.projects] or None)
        if not undo:
            remove_caches(self._context)
        return replace(result, applied=True)

    def snapshots(self, *, quick: bool = False) -> list[Manifest]:
        """List every host's snapshots, oldest first. The quick ones are listed only with `quick`."""
        with self._history() as history:
            taken = (manifest for manifest in history.in_order_of_time() if quick or not manifest.is_quick)
            return list(heapq.merge(taken, history.reduced, key=lambda m: m.created))

    def timeline(self) -> list[Moment]:
        """List this host's snapshots, oldest first, each with the losses that it was the first to see."""
        from backup_tool.engine.history.diff import timeline

        with self._history(required=False) as history:
            return timeline(history)

    # Finding and reading

    def chats(
        self,
        snapshot: str | None = None,
        *,
        sort: Sort = "newest",
        everywhere: bool = False,
        previews: bool = False,
        file: PathLike | None = None,
        **where: Unpack[FilterArguments],
    ) -> list[Entry]:
        """List the chats in a snapshot, or by default those on disk and the lost ones.

        `everywhere` adds the dismissed ones and those of other hosts. `file` keeps the chats that edited
        that file or folder, followed by those that only read it.
        """
        with self._library(snapshot) as library:
            filters = EntryFilter.parse(where)
            found = library.chats(snapshot, filters, sort, everywhere=everywhere)
            if file is not None:
                found = library.using_file(found, os.fspath(file), anywhere=bool(filters.projects))
            return library.with_previews(found) if previews else found

    def search(
        self,
        query: str,
        *,
        roles: Iterable[str] = (),
        case_sensitive: bool = False,
        tool_output: bool = False,
        semantic: bool = False,
        wait: bool = False,
        limit: int | None = None,
        redact: bool = False,
        **where: Unpack[FilterArguments],
    ) -> list[Hit]:
        """Find chats by their words, best match first and looser ones last. Any text is a valid query.

        `semantic` also finds chats that mean the same. It has a time limit, and tells `progress` how many
        chats that left out. With `wait`, it first covers all, however many.
        """
        from backup_tool.library.search.query import Query
        from backup_tool.library.search.search import SearchRequest, search

        words = Query(query, case_sensitive=case_sensitive)
        filters, meaning = EntryFilter.parse(where), self._meaning(semantic or wait, wait=wait)
        request = SearchRequest(words, filters, several(roles), tool_output, limit, redact, meaning)
        with self._library() as library:
            return search(library, request)

    def similar(
        self, chat: str, *, limit: int | None = 10, semantic: bool = False, **where: Unpack[FilterArguments]
    ) -> list[Similar]:
        """Find the chats that share the most rare words with this one, or with `semantic` its meaning too."""
        from backup_tool.library.search.related import similar

        with self._library() as library:
            return similar(
                library, library.find(chat), EntryFilter.parse(where), limit, self._meaning(semantic)
            )

    @contextmanager
    def show(
        self, chat: str, snapshot: str | None = None, *, trim: Trim | None = None, files: bool = False
    ) -> Iterator[Transcript]:
        """Stream a chat's messages. Read them inside the `with` block. `files` fills `entry.files`."""
        from backup_tool.library.transcript import WHOLE, Transcript

        with self._library(snapshot) as library:
            entry = library.find(chat, snapshot, traces=True)
            library.warn_of_newer_messages([entry])
            if files:
                (entry,) = library.with_files([entry])
            with closing(Transcript(entry, library.messages(entry), trim or WHOLE)) as transcript:
                yield transcript

    def export(
        self,
        to: PathLike,
        chats: Iterable[str] = (),
        *,
        snapshot: str | None = None,
        form: Format | None = None,
        trim: Trim | None = None,
        overwrite: bool = False,
        **where: Unpack[FilterArguments],
    ) -> Export:
        """Write chats, by default all, into a folder. One chat can go to a file such as `chat.html`.

        Without `overwrite`, a file that is there with other content is left alone, and named in `kept`.
        Definite secrets are masked in all formats but JSON, unless `trim` has `redact=False`.
        """
        from backup_tool.library.export.export import export
        from backup_tool.library.transcript import WHOLE

        with self._library(snapshot) as library:
            entries = library.chosen(several(chats), EntryFilter.parse(where), snapshot, traces=True)
            return export(library, entries, _absolute(to), form, trim or WHOLE, overwrite=overwrite)

    def continue_chat(
        self,
        chat: str,
        *,
        tool: str | None = None,
        budget: int | None = None,
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Continuation:
        """Get a chat ready to go on in its own app, or in `tool`. The result's `start()` runs the app.

        A lost chat is restored. Another app gets a new chat or a hand-over file of at most `budget` tokens.
        """
        from backup_tool.library.handover.handover import continue_chat

        write = partial(continue_chat, self._context, chat, tool, budget)
        return self._when_free(write, dry_run, wait, confirm)

    def versions(self, chat: str) -> list[Entry]:
        """List each saved version of a chat, oldest first, and then the one on disk."""
        from backup_tool.library.versions import versions

        with self._library() as library:
            return versions(library, chat)

    def diff_chat(self, chat: str, first: str | None = None, second: str | None = None) -> ChatDiff:
        """Compare a chat's messages in two snapshots, which are named as for `diff`."""
        from backup_tool.library.versions import diff_chat

        with self._library(first or "latest") as library:
            return diff_chat(library, chat, first, second)

    def projects(self, *, sizes: bool = True, **where: Unpack[FilterArguments]) -> dict[str | None, Totals]:
        """Return the totals of each project folder, the one with the most chats first.

        Without `sizes` no message is read, and bytes and tokens are 0.
        """
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, EntryFilter.parse(where), sizes=sizes).projects

    def stats(self, **where: Unpack[FilterArguments]) -> Statistics:
        """Count chats, prompts, bytes, tokens and cost, by tool, project and month."""
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, EntryFilter.parse(where), sizes=True)

    def secrets(self, *, possible: bool = False) -> Secrets:
        """List the keys, tokens and logins in all snapshots. `possible` adds the less certain matches."""
        from backup_tool.library.secrets.report import list_secrets

        with self._library("latest") as library:
            return list_secrets(library, possible=possible)

    # Nicknames and tags

    def set_nickname(self, chat: str, nickname: str | None) -> Entry:
        """Give a chat a nickname, or remove it with None."""
        from backup_tool.library.labelling import set_nickname

        with self._library() as library:
            return set_nickname(library, chat, nickname)

    def add_tags(
        self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[FilterArguments]
    ) -> Tagging:
        """Tag the named chats, or all that pass the filters."""
        from backup_tool.library.labelling import set_tags

        with self._library() as library:
            return set_tags(library, several(names), several(chats), EntryFilter.parse(where), present=True)

    def remove_tags(
        self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[FilterArguments]
    ) -> Tagging:
        """Take tags off the named chats, or off all that pass the filters."""
        from backup_tool.library.labelling import set_tags

        with self._library() as library:
            return set_tags(library, several(names), several(chats), EntryFilter.parse(where), present=False)

    def tags(self, chats: Iterable[str] = (), **where: Unpack[FilterArguments]) -> dict[str, int]:
        """Return each tag with its number of chats, the most used first."""
        from backup_tool.library.labelling import count_tags

        with self._library() as library:
            return count_tags(library.chosen(several(chats), EntryFilter.parse(where)))

    def suggest_tags(
        self,
        chats: Iterable[str] = (),
        *,
        limit: int = 5,
        semantic: bool = False,
        **where: Unpack[FilterArguments],
    ) -> list[Suggestion]:
        """Suggest for each chat up to `limit` tags, by its words or by its meaning. Nothing is changed."""
        from backup_tool.library.search.related import suggest_tags

        with self._library() as library:
            chosen = library.chosen(several(chats), EntryFilter.parse(where))
            return suggest_tags(library, chosen, limit, self._meaning(semantic))

    def labels(self) -> Labels:
        """Return all nicknames and tags. This reads no chat, so it is quick."""
        with self._context.repository_if_any() as repository:
            return Labels(repository)

    # Finding losses and restoring

    def diff(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        files: bool = False,
    ) -> Diff:
        """Compare two snapshots: by default the last two, or with one name, it and the live disk."""
        from backup_tool.engine.history.diff import diff

        with self._history() as history:
            return diff(history, first, second, _chat_filter(tools, projects), files=files)

    def lost(
        self,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        deep: bool = False,
        dismissed: bool = False,
    ) -> list[ChatChange]:
        """List the chats that a snapshot holds more of than the disk does, or the `dismissed` ones."""
        from backup_tool.engine.history.diff import list_lost

        with self._history() as history:
            return list_lost(history, _chat_filter(tools, projects), deep=deep, dismissed=dismissed)

    def restore(
        self,
        snapshot: str | None = None,
        *,
        chats: Iterable[str] = (),
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        host: str | None = None,
        mapping: Mapping[str, str] | None = None,
        overwrite: bool = False,
        deep: bool = False,
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Plan:
        """Bring back what is lost and keep all that is newer. `confirm` sees the plan before any write.

        `host` takes the chats from another host's history. `mapping` gives old folders their new paths.
        """
        from backup_tool.engine.restore.restore import restore
        from backup_tool.engine.restore.selection import RestoreRequest

        only = ChatFilter(several(tools), several(projects), self._ids(chats))
        request = RestoreRequest(snapshot, only, overwrite, deep, host, mapping or {})

        def write(approval: Approval) -> Plan:
            with self._history(_access(dry_run)) as history:
                return restore(history, request, approval)

        return self._when_free(write, dry_run, wait, confirm)

    def restore_exactly(
        self,
        snapshot: str,
        *,
        tools: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Plan:
        """Replace the apps' chat files with a snapshot's, after taking a safety snapshot."""
        from backup_tool.engine.restore.exact import restore_exactly

        apps = select_apps(several(tools))

        def write(approval: Approval) -> Plan:
            with self._history(_access(dry_run)) as history:
                return restore_exactly(history, snapshot, apps, approval)

        return self._when_free(write, dry_run, wait, confirm)

    def unpack(
        self, snapshot: str, folder: PathLike, *, tools: Iterable[str] = (), dry_run: bool = False
    ) -> Unpacked:
        """Write a snapshot's raw files under a folder, at their paths relative to the home."""
        from backup_tool.engine.restore.unpack import unpack

        with self._history() as history:
            return unpack(history, snapshot, select_apps(several(tools)), _absolute(folder), dry_run=dry_run)

    def doctor(
        self, *, tools: Iterable[str] = (), kinds: Iterable[str] = (), chats: Iterable[str] = ()
    ) -> list[Finding]:
        """Find the chats that are hidden or in danger. This only reads, and needs no repository."""
        from backup_tool.engine.doctor.diagnosis import Diagnosis, FindingFilter

        only = FindingFilter(ChatFilter(several(tools), chats=self._ids(chats)), several(kinds))
        with self._history(required=False) as history:
            return only.among(Diagnosis(history, only.chats.apps))

    def fix(
        self,
        *,
        tools: Iterable[str] = (),
        kinds: Iterable[str] = (),
        chats: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Treatment:
        """Take a snapshot and fix what `doctor` finds. `confirm` sees each step's plan before any write."""
        from backup_tool.engine.doctor.diagnosis import FindingFilter
        from backup_tool.engine.doctor.treatment import treat

        only = FindingFilter(ChatFilter(several(tools), chats=self._ids(chats)), several(kinds))
        return self._when_free(partial(treat, self._context, only), dry_run, wait, confirm)

    def relink(
        self,
        old: PathLike,
        new: PathLike,
        *,
        tools: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Plan:
        """Make the apps show the chats of a project that has moved at its new path."""
        from backup_tool.engine.restore.relink import relink

        write = partial(relink, self._context, os.fspath(old), os.fspath(new), select_apps(several(tools)))
        return self._when_free(write, dry_run, wait, confirm)

    def undo(self, *, dry_run: bool = False, wait: bool = False, confirm: Confirm = _always) -> Plan:
        """Take back the last change to the apps' data, except where that would destroy newer work."""
        from backup_tool.engine.sync.state import note_undo
        from backup_tool.engine.write.undo.command import undo

        def write(approval: Approval) -> Plan:
            with self._context.repository(_access(dry_run)) as repository:
                plan = undo(History(self._context, repository), approval)
                note_undo(self._context, repository)
            return plan

        return self._when_free(write, dry_run, wait, confirm)

    # Upkeep

    def verify(self, *, deep: bool = False) -> Verification:
        """Check the repository's structure, and with `deep` every byte."""
        from backup_tool.engine.verify.verify import verify

        with self._context.repository(Access.READ) as repository:
            result = verify(repository, self._context.progress, deep=deep)
        note_verification(self._context, result)
        return result

    def prune(
        self, *, keep: Mapping[str, int] | None = None, dry_run: bool = False, accept_missing: bool = False
    ) -> Pruning:
        """Remove old snapshots, but no text. `keep`, as in `{"daily": 7}`, replaces the whole policy.

        `accept_missing` confirms that the documents which are absent were deleted on purpose.
        """
        from backup_tool.engine.retention.prune import prune

        if unknown := sorted(set(keep or ()) - Policy.__dataclass_fields__.keys()):
            periods = ", ".join(Policy.__dataclass_fields__)
            raise BadUsage(f"`{unknown[0]}` is not a period to keep.", f"The periods are: {periods}.")
        if keep and not any(keep.values()):
            raise BadUsage("That would keep no snapshot at all.", "Give a number above 0.")
        context = self._context
        with context.repository(_access(dry_run, Access.EXCLUSIVE)) as repository:
            policy = Policy(**keep) if keep else context.config.policy
            result = prune(context, repository, policy, dry_run=dry_run, accept_missing=accept_missing)
        if not dry_run:
            note_prune(context)
        return result

    def dismiss(
        self,
        chats: Iterable[str] = (),
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        before: str | None = None,
        undo: bool = False,
    ) -> Dismissal:
        """Stop reporting lost chats that were deleted on purpose, or with `undo` start again."""
        from backup_tool.engine.retention.dismiss import decide

        selection = _chat_filter(tools, projects, self._ids(chats), before)
        with self._history(Access.WRITE) as history:
            return decide(history, "recall" if undo else "dismiss", selection, _always)

    def erase(
        self,
        chats: Iterable[str] = (),
        *,
        projects: Iterable[str] = (),
        secrets: Iterable[str] = (),
        dry_run: bool = False,
        confirm: Callable[[Erased], bool] = _always,
    ) -> Erased:
        """Remove chats, projects or listed secrets from every snapshot, journal and cache, for good.

        With none of them, it finishes an erasure that was interrupted or that another machine began.
        """
        from backup_tool.engine.withhold.erase import Request, erase
        from backup_tool.library.library import Library
        from backup_tool.library.secrets.report import value_of

        request = Request(self._ids(chats), several(projects), several(secrets), dry_run)
        with self._history(_access(dry_run, Access.EXCLUSIVE)) as history:

            def read_secret(secret_id: str) -> SecretMatch:
                with closing(Library(history)) as library:
                    return value_of(library, secret_id)

            return erase(history, request, read_secret, confirm)

    def forget(
        self,
        chats: Iterable[str] = (),
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        before: str | None = None,
        confirm: Callable[[Dismissal], bool] = _always,
    ) -> Dismissal:
        """Dismiss lost chats, and let `prune` drop their last copies."""
        from backup_tool.engine.retention.dismiss import decide
        from backup_tool.library.search.indexing import drop_forgotten

        selection = _chat_filter(tools, projects, self._ids(chats), before)
        with self._history(Access.WRITE) as history:
            result = decide(history, "forget", selection, confirm)
        if result.applied:
            with self._library() as library:
                drop_forgotten(library, [chat.key for chat in result.chats])
        return result

    # Copies elsewhere

    def push(
        self,
        destination: PathLike | None = None,
        *,
        passphrase: Passphrase = None,
        encrypt: bool = True,
        prune: bool = False,
        remember: bool = False,
        show_recovery_key: Callable[[str], None] = lambda _key: None,
    ) -> Pushed:
        """Send what a folder or `s3://bucket/prefix` lacks. Only the first push needs the passphrase."""
        from backup_tool.engine.offsite.push import PushOptions, push

        self._context.warn_if_synced()
        options = PushOptions(_text(destination), passphrase, encrypt, prune, remember)
        result = push(self._context, options, show_recovery_key)
        if result.is_remembered:
            note_push(self._context)
        return result

    def pull(
        self, destination: PathLike | None = None, *, passphrase: Passphrase = None, salvage: bool = False
    ) -> Pulled:
        """Fetch every machine's snapshots, and repair local damage. A recovery key works as `passphrase`."""
        from backup_tool.engine.offsite.pull import pull

        self._context.warn_if_synced()
        return pull(self._context, _text(destination), passphrase, salvage=salvage)

    def sync(
        self,
        destination: PathLike | None = None,
        *,
        passphrase: Passphrase = None,
        encrypt: bool = True,
        mapping: Mapping[str, str] | None = None,
        schedule: bool | None = None,
        show_recovery_key: Callable[[str], None] = lambda _key: None,
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Synced:
        """Snapshot, push, pull, and merge the other machines' chats. `confirm` sees the plan first.

        The destination and `mapping` are remembered. `schedule` says whether scheduled runs sync too, for
        which the destination's key is kept in the OS's keychain.
        """
        from backup_tool.engine.sync.sync import SyncOptions, sync
        from backup_tool.engine.write.plan import Approval

        is_snapshot_partial = False
        if not dry_run:
            with suppress(NoSources):  # a new machine has only chats to get
                taken = self.snapshot(if_open="live", if_due=True, quick=True)
                is_snapshot_partial = taken.partial
                for warning in taken.warnings:
                    self._context.progress.notice(warning)
        options = SyncOptions(
            _text(destination), passphrase, encrypt, mapping or {}, schedule, show_recovery_key
        )
        synced = sync(self._context, options, Approval(dry_run, wait, confirm))
        if is_snapshot_partial:
            synced.plan.leave_undone("What the snapshot could not save here was not sent.")
        return synced

    def verify_remote(
        self, destination: PathLike | None = None, *, passphrase: Passphrase = None
    ) -> RemoteVerification:
        """Read back what this machine pushed or, given the passphrase, what every machine did."""
        from backup_tool.engine.offsite.check import verify_remote

        return verify_remote(self._context, _text(destination), passphrase)

    def archive(
        self,
        snapshot: str,
        file: PathLike,
        *,
        chats: Iterable[str] = (),
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        encrypt: bool = False,
        passphrase: Passphrase = None,
        redact: bool = False,
    ) -> Archived:
        """Write a snapshot's chats, or some of them, as one `.tar.zst`. `redact` masks their secrets."""
        from backup_tool.engine.archive.write import ArchiveRequest, write_archive

        only = _chat_filter(tools, projects, self._ids(chats))
        request = ArchiveRequest(snapshot, _absolute(file), only, encrypt, passphrase, redact)
        with self._history() as history:
            return write_archive(history, request)

    def import_snapshot(
        self, source: PathLike, *, passphrase: Passphrase = None, label: str | None = None
    ) -> Imported:
        """Make a snapshot of an archive, or of a folder with copies of the apps' folders."""
        from backup_tool.engine.archive.importing import import_snapshot

        self._context.warn_if_synced()
        return import_snapshot(self._context, _absolute(source), passphrase, label)

    # Status and the schedule

    def setup(
        self,
        *,
        push: PathLike | None = None,
        passphrase: Passphrase = None,
        show_recovery_key: Callable[[str], None] = lambda _key: None,
        dry_run: bool = False,
        confirm: Callable[[Setup], bool] = _always,
    ) -> Setup:
        """Do all that protection needs. `confirm` sees the plan. A step that fails raises nothing."""
        from backup_tool.engine.offsite.push import PushOptions
        from backup_tool.engine.schedule.setup import set_up

        self._context.warn_if_synced()
        off_site = PushOptions(_text(push), passphrase, remember=True)
        return set_up(self._context, off_site, show_recovery_key, confirm, dry_run=dry_run)

    def install_extension(
        self, *, editors: Iterable[str] = (), to: PathLike | None = None, dry_run: bool = False
    ) -> ExtensionInstallation:
        """Install the extension into these editors, by default all, or write it as a `.vsix` file."""
        from backup_tool.engine.extension.install import install

        return install(
            self._context, several(editors), None if to is None else _absolute(to), dry_run=dry_run
        )

    def status(self) -> Status:
        """Say whether the backups can be relied on."""
        from backup_tool.engine.schedule.status import status

        self._context.warn_if_synced()
        return status(self._context)

    def glance(self) -> Glance:
        """Sum up `status` in a few sentences, with the likely next step. This needs no repository."""
        from backup_tool.engine.schedule.status import glance

        return glance(self._context)

    def troubles(self) -> list[Trouble]:
        """List the problems that `status` can find without opening the repository."""
        from backup_tool.engine.schedule.troubles import troubles

        return list(troubles(self._context, RunRecord.load(self._context)))

    def take_unseen_alerts(self) -> list[tuple[int, str]]:
        """Return the time and text of the alerts that were sent since this was last called."""
        return take_unseen_alerts(self._context)

    def schedule_status(self) -> ScheduleStatus:
        """Say which schedule is installed, and when it runs next."""
        from backup_tool.engine.schedule.status import schedule_status

        return schedule_status(self._context)

    def install_schedule(
        self,
        *,
        every: Every = "day",
        at: str | None = None,
        hooks: bool = False,
        scheduler: str | None = None,
        dry_run: bool = False,
    ) -> Installation:
        """Have the OS take snapshots to this repository, in place of any earlier schedule."""
        from backup_tool.engine.schedule import install as installer

        return installer.install(self._context, every, at, scheduler, with_hooks=hooks, dry_run=dry_run)

    def remove_schedule(self) -> Installation | None:
        """Remove the job, and take back the edits to the apps' settings. Return None if there are none."""
        from backup_tool.engine.schedule import install as installer

        return installer.remove(self._context)

    def run_unattended(self, *, after_chat: bool = False) -> Run:
        """Do what is due: a live snapshot, upkeep, and an alert. A failure is in the result, not raised."""
        from backup_tool.engine.schedule.run import run

        return run(self._context, after_chat=after_chat)

    # Opening the repository

    def _when_free(self, write: Callable[[Approval], _T], dry_run: bool, wait: bool, confirm: Confirm) -> _T:
        """Run a command that writes to an app. It must take the lock itself, as waiting lets go of it."""
        from backup_tool.engine.write.plan import Approval
        from backup_tool.engine.write.waiting import run_when_free

        return run_when_free(self._context, Approval(dry_run, wait, confirm), write)

    def _ids(self, chats: Iterable[str]) -> tuple[str, ...]:
        """Return these names of chats with each nickname replaced by `tool:id`."""
        if not (names := several(chats)):
            return ()
        with self._context.repository_if_any() as repository:
            return Labels(repository).expand(names)

    def _meaning(self, is_wanted: bool, *, wait: bool = False) -> Meaning | None:
        from backup_tool.library.search.meaning import load_meaning

        return load_meaning(self._context, wait=wait) if is_wanted else None

    @contextmanager
    def _library(self, snapshot: str | None = None) -> Iterator[Library]:
        """Open the library. The repository must exist only if a snapshot is to be read."""
        from backup_tool.library.library import Library

        with (
            self._history(required=(snapshot or "now").lower() != "now") as history,
            closing(Library(history)) as library,
        ):
            yield library

    @contextmanager
    def _history(self, access: Access = Access.READ, *, required: bool = True) -> Iterator[History]:
        context = self._context
        with context.repository(access) if required else context.repository_if_any() as repository:
            self._mention_interruption(repository)
            yield History(context, repository)

    def _mention_interruption(self, repository: Repository | None) -> None:
        if repository and (message := describe_interruption(repository, self.host_id)):
            self._context.progress.notice(message)


def run_schedule(settings: PathLike | None = None, *, after_chat: bool = False, check: bool = False) -> Run:
    """Do a scheduled run, with the paths and environment variables that the schedule recorded."""
    from backup_tool.engine.schedule.run import Run, report_failure

    path = _absolute(settings or configuration.default_schedule_path())
    if (schedule := Schedule.load(path)) is None:
        raise ScheduleFailed(f"There is no schedule at {path}.", "Run `chatbak setup`.")
    set_variables(schedule.variables)
    try:
        chatbak = Chatbak(schedule.repo, schedule.home, config=schedule.config)
    except ChatbakError as error:
        if not check:  # the user must hear of this too, so do without the home and the configuration
            machine = Machine.detect()
            machine = replace(machine, home=Path(schedule.home or machine.home))
            report_failure(Chatbak(schedule.repo, config=os.devnull, machine=machine)._context, error)
        raise
    return Run() if check else chatbak.run_unattended(after_chat=after_chat)


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _chat_filter(
    tools: Iterable[str], projects: Iterable[str], chats: Iterable[str] = (), before: str | None = None
) -> ChatFilter:
    last_used_before = period_of(before)[0] if before else None
    return ChatFilter(several(tools), several(projects), tuple(chats), before=last_used_before)


def _access(dry_run: bool, otherwise: Access = Access.WRITE) -> Access:
    return Access.READ if dry_run else otherwise
