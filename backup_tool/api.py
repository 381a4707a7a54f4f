"""The Python API. Every front end goes through it.

Each method imports its own part of the engine, as importing all of it takes longer than most commands do.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from backup_tool import config as configuration
from backup_tool.config import IfOpen, Policy
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.filters import ChatFilter
from backup_tool.engine.history import History
from backup_tool.engine.journal import last_journal
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.unattended.record import (
    note_prune,
    note_push,
    note_snapshot,
    note_verification,
    read_record,
)
from backup_tool.engine.unattended.schedule import Every, Schedule, Timing, implied_repo
from backup_tool.errors import BadUsage, ChatbakError, ScheduleFailed
from backup_tool.library.entry import Entry, Filters, Sort, Where, several
from backup_tool.library.transcript import WHOLE, Transcript, Trim
from backup_tool.progress import Progress
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system.lock import Access
from backup_tool.system.machine import Machine

if TYPE_CHECKING:
    from backup_tool.apps.findings import Finding
    from backup_tool.engine.archive.importing import Imported
    from backup_tool.engine.archive.write import Archived
    from backup_tool.engine.diff import ChatChange, Diff
    from backup_tool.engine.dismiss import Dismissal
    from backup_tool.engine.doctor.treatment import Treatment
    from backup_tool.engine.listing import Source
    from backup_tool.engine.offsite.check import RemoteVerification
    from backup_tool.engine.offsite.pull import Pulled
    from backup_tool.engine.offsite.push import Pushed
    from backup_tool.engine.plan import Plan
    from backup_tool.engine.retention.prune import Pruning
    from backup_tool.engine.snapshot import AskIfOpen, SnapshotResult
    from backup_tool.engine.timeline import Moment
    from backup_tool.engine.unattended.glance import Glance
    from backup_tool.engine.unattended.install import Installation
    from backup_tool.engine.unattended.run import Run
    from backup_tool.engine.unattended.status import ScheduleStatus, Status
    from backup_tool.engine.unattended.troubles import Trouble
    from backup_tool.engine.unpack import Unpacked
    from backup_tool.engine.verify import Verification
    from backup_tool.library.export import Export, Format
    from backup_tool.library.labelling import Tagging
    from backup_tool.library.labels import Labels
    from backup_tool.library.library import Library
    from backup_tool.library.related import Similar, Suggestion
    from backup_tool.library.search import Hit
    from backup_tool.library.statistics import Statistics, Totals
    from backup_tool.library.versions import ChatDiff

PathLike = str | os.PathLike[str]
Confirm = Callable[["Plan"], bool]


def _always(_proposal: object) -> bool:
    return True


class Chatbak:
    """One repository and one home folder. Each method takes the repository's lock for as long as it runs.

    Expected failures are subclasses of `ChatbakError`. Results have a `to_json` method.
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
        settings, schedule_path = (
            configuration.load_config(config_path),
            configuration.default_schedule_path(),
        )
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

    def sources(self, *, tools: Iterable[str] = (), include_empty: bool = False) -> list[Source]:
        """The folders that hold chats, and which apps are open."""
        from backup_tool.engine.listing import list_sources

        return list_sources(self._context, select_apps(tools), include_empty=include_empty)

    def snapshot(
        self,
        *,
        tools: Iterable[str] = (),
        label: str | None = None,
        if_open: IfOpen | None = None,
        ask: AskIfOpen | None = None,
        if_due: bool = False,
        dry_run: bool = False,
    ) -> SnapshotResult:
        """Take a snapshot, creating the repository if need be. With no `ask`, an open app is skipped."""
        from backup_tool.engine.snapshot import SnapshotOptions, SnapshotResult, take_snapshot

        context, tools = self._context, tuple(tools)
        apps = select_apps(tools or context.config.tools)
        last = read_record(context).last_success(context, tools) if if_due else None
        if last and not self._timing().is_due(last, context.machine.now_ms()):
            return SnapshotResult(was_due=False)
        context.warn_if_synced()
        with context.repository_if_any() as repository:
            self._mention_interruption(repository)
        options = SnapshotOptions(apps, label, if_open or context.config.if_open, ask)
        # A repository that was there last time is on a drive that is unplugged.
        result = take_snapshot(context, options, dry_run=dry_run, may_create=last is None)
        if result.manifest:
            note_snapshot(context, result.manifest)
        return result

    def snapshots(self) -> list[Manifest]:
        """Every host's snapshots, oldest first."""
        with self._history() as history:
            return history.in_order_of_time()

    def timeline(self) -> list[Moment]:
        """This host's snapshots, oldest first, each with the losses that it was the first to see."""
        from backup_tool.engine.timeline import timeline

        with self._history(required=False) as history:
            return timeline(history)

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
        from backup_tool.engine.diff import diff

        with self._history() as history:
            return diff(history, first, second, ChatFilter(tuple(tools), tuple(projects)), files=files)

    def lost(
        self,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        deep: bool = False,
        dismissed: bool = False,
    ) -> list[ChatChange]:
        """Every chat that some snapshot holds better than the disk does, or else the dismissed ones."""
        from backup_tool.engine.diff import find_lost
        from backup_tool.engine.dismiss import dismissed_losses
        from backup_tool.engine.survey import Survey

        only = ChatFilter(tuple(tools), tuple(projects))
        with self._history() as history:
            history.require_snapshots()
            if history.is_guest:
                self._context.progress.notice(
                    "The snapshots are of another machine, so nothing counts as lost here. "
                    "`chatbak chats` lists their chats, and `chatbak restore` brings them here."
                )
                return []
            now = Survey(history, only.apps_to_read, deep=deep).inventory
            if dismissed:
                losses = dismissed_losses(history, now, only)
            else:
                losses = find_lost(history.good_copies(history.manifests, only.tools_to_read), now)
            return [change for change in losses if only.accepts(change.chat)]

    def chats(
        self,
        snapshot: str | None = None,
        *,
        sort: Sort = "newest",
        everywhere: bool = False,
        previews: bool = False,
        **where: Unpack[Where],
    ) -> list[Entry]:
        """The chats in a snapshot, or by default those on disk and the lost ones.

        `everywhere` adds the dismissed ones and those of other hosts.
        """
        with self._library(snapshot) as library:
            found = library.chats(snapshot, Filters(where), sort, everywhere=everywhere)
            return library.with_previews(found) if previews else found

    @contextmanager
    def show(
        self, chat: str, snapshot: str | None = None, *, trim: Trim = WHOLE
    ) -> Iterator[tuple[Entry, Transcript]]:
        """A chat and a stream of its messages, to be read inside the `with` block."""
        with self._library(snapshot) as library:
            transcript = Transcript(*library.read(chat, snapshot), trim)
            with closing(transcript):
                yield transcript.entry, transcript

    def search(
        self,
        query: str,
        *,
        roles: Iterable[str] = (),
        case_sensitive: bool = False,
        tool_output: bool = False,
        limit: int | None = None,
        redact: bool = False,
        **where: Unpack[Where],
    ) -> list[Hit]:
        """The chats that hold these words, the best first. Any text is a valid query."""
        from backup_tool.library.query import Query
        from backup_tool.library.search import Search, search

        words = Query(query, case_sensitive=case_sensitive)
        with self._library() as library:
            return search(library, Search(words, Filters(where), several(roles), tool_output, limit, redact))

    def update_index(self, *, tool_output: bool = False) -> None:
        """Do now what the next `search` would have to do first."""
        from backup_tool.library.search import update_index

        with self._library() as library:
            update_index(library, tool_output=tool_output)

    def similar(self, chat: str, *, limit: int | None = 10, **where: Unpack[Where]) -> list[Similar]:
        from backup_tool.library.related import similar

        with self._library() as library:
            return similar(library, library.find(chat), Filters(where), limit)

    def export(
        self,
        to: PathLike,
        chats: Iterable[str] = (),
        *,
        snapshot: str | None = None,
        form: Format | None = None,
        trim: Trim = WHOLE,
        **where: Unpack[Where],
    ) -> Export:
        """Write chats, by default all, into a folder. One chat can go to a file such as `chat.html`."""
        from backup_tool.library.export import export

        with self._library(snapshot) as library:
            entries = library.chosen(several(chats), Filters(where), snapshot)
            return export(library, entries, _absolute(to), form, trim)

    def versions(self, chat: str) -> list[Entry]:
        """Each state that a chat was saved in, oldest first, and then the one on disk."""
        from backup_tool.library.versions import versions

        with self._library() as library:
            return versions(library, chat)

    def diff_chat(self, chat: str, first: str | None = None, second: str | None = None) -> ChatDiff:
        """The messages that differ between two snapshots, which are named as for `diff`."""
        from backup_tool.library.versions import diff_chat

        with self._library(first or "latest") as library:
            return diff_chat(library, chat, first, second)

    def set_nickname(self, chat: str, nickname: str | None) -> Entry:
        """None removes it."""
        from backup_tool.library.labelling import set_nickname

        with self._library(access=Access.WRITE) as library:
            return set_nickname(library, chat, nickname)

    def add_tags(self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[Where]) -> Tagging:
        """To the named chats, or to all that pass the filters."""
        from backup_tool.library.labelling import set_tags

        with self._library(access=Access.WRITE) as library:
            return set_tags(library, several(names), several(chats), Filters(where), present=True)

    def remove_tags(self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[Where]) -> Tagging:
        from backup_tool.library.labelling import set_tags

        with self._library(access=Access.WRITE) as library:
            return set_tags(library, several(names), several(chats), Filters(where), present=False)

    def tags(self, chats: Iterable[str] = (), **where: Unpack[Where]) -> dict[str, int]:
        """Each tag with its number of chats, the most used first."""
        from backup_tool.library.labelling import count_tags

        with self._library() as library:
            return count_tags(library.chosen(several(chats), Filters(where)))

    def suggest_tags(
        self, chats: Iterable[str] = (), *, limit: int = 5, **where: Unpack[Where]
    ) -> list[Suggestion]:
        from backup_tool.library.related import suggest_tags

        with self._library() as library:
            return suggest_tags(library, library.chosen(several(chats), Filters(where)), limit)

    def labels(self) -> Labels:
        """The nicknames and tags as the repository has them. This reads no chat, so it is quick."""
        from backup_tool.library.labels import Labels

        with self._context.repository_if_any() as repository:
            return Labels(repository)

    def projects(self, *, sizes: bool = True, **where: Unpack[Where]) -> dict[str | None, Totals]:
        """By folder, the most chats first. Without `sizes` no message is read, and bytes and tokens are 0."""
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, Filters(where), sizes=sizes).projects

    def stats(self, **where: Unpack[Where]) -> Statistics:
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, Filters(where), sizes=True)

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
        from backup_tool.engine.plan import Approval
        from backup_tool.engine.restore import RestoreRequest, restore

        request = RestoreRequest(
            snapshot,
            self._ids(chats),
            ChatFilter(tuple(tools), tuple(projects)),
            overwrite,
            deep,
            host,
            mapping or {},
        )
        with self._history(Access.READ if dry_run else Access.WRITE) as history:
            return restore(history, request, Approval(dry_run, wait, confirm))

    def restore_exactly(
        self,
        snapshot: str,
        *,
        tools: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Plan:
        """Put the stores back whole, after a safety snapshot."""
        from backup_tool.engine.exact import restore_exactly
        from backup_tool.engine.plan import Approval

        with self._history(Access.READ if dry_run else Access.WRITE) as history:
            return restore_exactly(history, snapshot, select_apps(tools), Approval(dry_run, wait, confirm))

    def unpack(
        self, snapshot: str, folder: PathLike, *, tools: Iterable[str] = (), dry_run: bool = False
    ) -> Unpacked:
        """Write a snapshot's raw files under a folder, at their paths relative to the home."""
        from backup_tool.engine.unpack import unpack

        with self._history() as history:
            return unpack(history, snapshot, select_apps(tools), _absolute(folder), dry_run=dry_run)

    def doctor(
        self, *, tools: Iterable[str] = (), kinds: Iterable[str] = (), chats: Iterable[str] = ()
    ) -> list[Finding]:
        """The chats that are hidden or in danger. It only reads, and needs no repository."""
        from backup_tool.engine.doctor.diagnosis import diagnose
        from backup_tool.engine.doctor.treatment import Choice

        choice = Choice(tuple(tools), tuple(kinds), self._ids(chats))
        with self._history(required=False) as history:
            return choice.among(diagnose(history, choice.apps))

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
        from backup_tool.engine.doctor.treatment import Choice, treat
        from backup_tool.engine.plan import Approval

        choice = Choice(tuple(tools), tuple(kinds), self._ids(chats))
        return treat(self._context, choice, Approval(dry_run, wait, confirm))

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
        from backup_tool.engine.plan import Approval
        from backup_tool.engine.relink import relink

        approval = Approval(dry_run, wait, confirm)
        return relink(self._context, os.fspath(old), os.fspath(new), select_apps(tools), approval)

    def undo(self, *, dry_run: bool = False, wait: bool = False, confirm: Confirm = _always) -> Plan:
        """Take back the last restore, fix or relink, except where that would destroy newer work."""
        from backup_tool.engine.plan import Approval
        from backup_tool.engine.undo import undo

        with self._context.repository(Access.READ if dry_run else Access.WRITE) as repository:
            return undo(History(self._context, repository), Approval(dry_run, wait, confirm))

    def verify(self, *, deep: bool = False) -> Verification:
        """Check the repository's structure, and with `deep` every byte."""
        from backup_tool.engine.verify import verify

        with self._context.repository(Access.READ) as repository:
            result = verify(repository, self._context.progress, deep=deep)
        note_verification(self._context, result)
        return result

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
        from backup_tool.engine.offsite.connect import PushOptions
        from backup_tool.engine.offsite.push import push

        self._context.warn_if_synced()
        options = PushOptions(_text(destination), passphrase, encrypt, prune, remember)
        result = push(self._context, options, show_recovery_key)
        if result.is_remembered:
            note_push(self._context)
        return result

    def pull(
        self, destination: PathLike | None = None, *, passphrase: Passphrase = None, salvage: bool = False
    ) -> Pulled:
        """Fetch every machine's snapshots, and mend local damage. The recovery key does as a passphrase."""
        from backup_tool.engine.offsite.pull import pull

        self._context.warn_if_synced()
        return pull(self._context, _text(destination), passphrase, salvage=salvage)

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
    ) -> Archived:
        """Write a snapshot, or some chats of it, as one `.tar.zst` without the login rows."""
        from backup_tool.engine.archive.write import ArchiveRequest, write_archive

        only = ChatFilter(tuple(tools), tuple(projects))
        request = ArchiveRequest(snapshot, _absolute(file), self._ids(chats), only, encrypt, passphrase)
        with self._history() as history:
            return write_archive(history, request)

    def import_snapshot(
        self, source: PathLike, *, passphrase: Passphrase = None, label: str | None = None
    ) -> Imported:
        """Make a snapshot of an archive, or of a folder with copies of the apps' folders."""
        from backup_tool.engine.archive.importing import import_snapshot

        self._context.warn_if_synced()
        return import_snapshot(self._context, _absolute(source), passphrase, label)

    def prune(self, *, keep: Mapping[str, int] | None = None, dry_run: bool = False) -> Pruning:
        """Remove old snapshots, but no only copy. `keep`, as in `{"daily": 7}`, replaces the whole policy."""
        from backup_tool.engine.retention.prune import prune

        if keep and not any(keep.values()):
            raise BadUsage("That would keep no snapshot at all.", "Give a number above 0.")
        context = self._context
        with context.repository(Access.READ if dry_run else Access.EXCLUSIVE) as repository:
            result = prune(
                context, repository, Policy(**keep) if keep else context.config.policy, dry_run=dry_run
            )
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
        from backup_tool.engine.dismiss import Selection, decide

        selection = Selection(self._ids(chats), ChatFilter(tuple(tools), tuple(projects)), before)
        with self._history(Access.WRITE) as history:
            return decide(history, "recall" if undo else "dismiss", selection, _always)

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
        from backup_tool.engine.dismiss import Selection, decide
        from backup_tool.library.search import drop_forgotten

        selection = Selection(self._ids(chats), ChatFilter(tuple(tools), tuple(projects)), before)
        with self._history(Access.WRITE) as history:
            result = decide(history, "forget", selection, confirm)
        if result.applied:
            with self._library() as library:
                drop_forgotten(library, [chat.key for chat in result.chats])
        return result

    def status(self) -> Status:
        """Whether the backups can be relied on."""
        from backup_tool.engine.unattended.status import status

        self._context.warn_if_synced()
        return status(self._context)

    def glance(self) -> Glance:
        """`status` in a few sentences, and the likely next step. It needs no repository."""
        from backup_tool.engine.unattended.glance import glance

        return glance(self._context)

    def troubles(self) -> list[Trouble]:
        """What `status` can tell without opening the repository."""
        from backup_tool.engine.unattended.troubles import troubles

        return list(troubles(self._context, read_record(self._context)))

    def schedule(self) -> ScheduleStatus:
        from backup_tool.engine.unattended.status import schedule_status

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
        from backup_tool.engine.unattended import install as installer

        return installer.install(self._context, every, at, scheduler, with_hooks=hooks, dry_run=dry_run)

    def remove_schedule(self) -> Installation | None:
        from backup_tool.engine.unattended import install as installer

        return installer.remove(self._context)

    def run_unattended(self, *, after_chat: bool = False) -> Run:
        """Do what is due: a live snapshot, upkeep, and an alert. A failure is in the result, not raised."""
        from backup_tool.engine.unattended.run import run

        return run(self._context, self._timing(), after_chat=after_chat)

    def settings(self) -> dict[str, Any]:
        """What the configuration file sets, by dotted key."""
        return configuration.read_settings(self._context.config_path)

    def configure(self, key: str, values: Iterable[str] | None) -> None:
        """Set a key as `config set` does, or unset it with None. `repo` counts from the next instance."""
        path = self._context.config_path
        configuration.change_setting(path, key, None if values is None else several(values))
        self._context = replace(self._context, config=configuration.load_config(path))

    def _ids(self, chats: Iterable[str]) -> tuple[str, ...]:
        """With `tool:id` in place of each nickname."""
        names = several(chats)
        return self.labels().expand(names) if names else ()

    @contextmanager
    def _library(self, snapshot: str | None = None, access: Access = Access.READ) -> Iterator[Library]:
        from backup_tool.library.library import open_library

        with open_library(self._context, access, required=(snapshot or "now").lower() != "now") as library:
            self._mention_interruption(library.repository)
            yield library

    def _timing(self) -> Timing:
        schedule = Schedule.load(self._context.schedule_path)
        return schedule.timing if schedule else Timing()

    @contextmanager
    def _history(self, access: Access = Access.READ, *, required: bool = True) -> Iterator[History]:
        context = self._context
        with context.repository(access) if required else context.repository_if_any() as repository:
            self._mention_interruption(repository)
            yield History(context, repository)

    def _mention_interruption(self, repository: Repository | None) -> None:
        journal = last_journal(repository, self.host_id) if repository else None
        if journal and journal.was_interrupted:
            self._context.progress.notice(
                "The last `chatbak undo` did not finish. Run it again."
                if "undoing" in journal.marks
                else f"The last `chatbak {journal.command}` did not finish. "
                "Run it again to complete it, or `chatbak undo` to take it back."
            )


def run_schedule(settings: PathLike | None = None, *, after_chat: bool = False, check: bool = False) -> Run:
    """Run as the schedule was installed. This sets the process's environment to what it remembers."""
    from backup_tool.engine.unattended.run import Run, report_failure

    path = _absolute(settings or configuration.default_schedule_path())
    if (schedule := Schedule.load(path)) is None:
        raise ScheduleFailed(f"There is no schedule at {path}.", "Run `chatbak schedule install`.")
    for name, value in schedule.variables.items():
        os.environ.update({name: value}) if value else os.environ.pop(name, None)
    try:
        chatbak = Chatbak(schedule.repo, schedule.home, config=schedule.config)
    except ChatbakError as error:
        if not check:  # the user must hear of this too, so do without the home and the configuration
            machine = Machine.detect()
            machine = replace(machine, home=Path(schedule.home or machine.home))
            report_failure(Chatbak(schedule.repo, config=os.devnull, machine=machine)._context, error)
        raise
    return Run() if check else chatbak.run_unattended(after_chat=after_chat)


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
