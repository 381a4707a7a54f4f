"""The Python API. Every front end goes through it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from backup_tool import config as configuration
from backup_tool.apps.chat import Message
from backup_tool.config import IfOpen
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.diff import ChatChange, Diff, diff, find_lost
from backup_tool.engine.exact import restore_exactly
from backup_tool.engine.filters import ChatFilter
from backup_tool.engine.history import History
from backup_tool.engine.journal import last_journal
from backup_tool.engine.listing import ListedChat, Sort, Source, list_chats, list_sources, read_chat
from backup_tool.engine.plan import Approval, Plan
from backup_tool.engine.restore import RestoreRequest, restore
from backup_tool.engine.snapshot import AskIfOpen, SnapshotOptions, SnapshotResult, take_snapshot
from backup_tool.engine.survey import Survey
from backup_tool.engine.undo import undo
from backup_tool.engine.unpack import Unpacked, unpack
from backup_tool.engine.verify import Verification, verify
from backup_tool.progress import Progress
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system.lock import Access
from backup_tool.system.machine import Machine

PathLike = str | os.PathLike[str]
Confirm = Callable[[Plan], bool]


def _always(_plan: Plan) -> bool:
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
        settings = configuration.load_config(_absolute(config or configuration.default_config_path()))
        self._context = Context(
            machine or Machine.detect(Path(home) if home else None),
            settings,
            _absolute(repo or settings.repo or configuration.default_repo_path()),
            _absolute(cache or configuration.default_cache_path()),
            progress or Progress(),
        )

    @property
    def repo(self) -> Path:
        return self._context.repo_path

    @property
    def host_id(self) -> str:
        return self._context.machine.host_id

    def sources(self, *, tools: Iterable[str] = (), include_empty: bool = False) -> list[Source]:
        """The folders that hold chats, and which apps are open."""
        return list_sources(self._context, select_apps(tools), include_empty=include_empty)

    def snapshot(
        self,
        *,
        tools: Iterable[str] = (),
        label: str | None = None,
        if_open: IfOpen | None = None,
        ask: AskIfOpen | None = None,
        dry_run: bool = False,
    ) -> SnapshotResult:
        """Take a snapshot, creating the repository if need be. With no `ask`, an open app is skipped."""
        defaults = self._context.config
        options = SnapshotOptions(
            select_apps(list(tools) or defaults.tools), label, if_open or defaults.if_open, ask
        )
        with self._context.repository_if_any() as repository:
            self._mention_interruption(repository)
        return take_snapshot(self._context, options, dry_run=dry_run)

    def snapshots(self) -> list[Manifest]:
        """Every host's snapshots, oldest first."""
        with self._history() as history:
            return history.in_order_of_time()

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
        with self._history() as history:
            return diff(history, first, second, ChatFilter(tuple(tools), tuple(projects)), files=files)

    def lost(
        self, *, tools: Iterable[str] = (), projects: Iterable[str] = (), deep: bool = False
    ) -> list[ChatChange]:
        """Every chat that some snapshot holds better than the disk does."""
        only = ChatFilter(tuple(tools), tuple(projects))
        with self._history() as history:
            history.require_snapshots()
            now = Survey(history, only.apps_to_read, deep=deep).inventory
            copies = history.good_copies(history.manifests, only.tools_to_read)
            return [change for change in find_lost(copies, now) if only.accepts(change.chat)]

    def chats(
        self,
        snapshot: str | None = None,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        sort: Sort = "newest",
    ) -> list[ListedChat]:
        """The chats in a snapshot, or by default those on disk and the lost ones."""
        with self._history(required=snapshot not in (None, "now")) as history:
            return list_chats(history, snapshot, ChatFilter(tuple(tools), tuple(projects)), sort)

    @contextmanager
    def show(self, chat: str, snapshot: str | None = None) -> Iterator[tuple[ListedChat, Iterator[Message]]]:
        """A chat and a stream of its messages, to be read inside the `with` block."""
        with self._history(required=snapshot not in (None, "now")) as history:
            yield read_chat(history, chat, snapshot)

    def restore(
        self,
        snapshot: str | None = None,
        *,
        chats: Iterable[str] = (),
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        overwrite: bool = False,
        deep: bool = False,
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = _always,
    ) -> Plan:
        """Bring back what is lost and keep all that is newer. `confirm` sees the plan before any write."""
        request = RestoreRequest(
            snapshot, tuple(chats), ChatFilter(tuple(tools), tuple(projects)), overwrite, deep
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
        with self._history(Access.READ if dry_run else Access.WRITE) as history:
            return restore_exactly(history, snapshot, select_apps(tools), Approval(dry_run, wait, confirm))

    def unpack(
        self, snapshot: str, folder: PathLike, *, tools: Iterable[str] = (), dry_run: bool = False
    ) -> Unpacked:
        """Write a snapshot's raw files under a folder, at their paths relative to the home."""
        with self._history() as history:
            return unpack(history, snapshot, select_apps(tools), _absolute(folder), dry_run=dry_run)

    def undo(self, *, dry_run: bool = False, wait: bool = False, confirm: Confirm = _always) -> Plan:
        """Take back the last restore, except where that would destroy newer work."""
        with self._context.repository(Access.READ if dry_run else Access.WRITE) as repository:
            return undo(History(self._context, repository), Approval(dry_run, wait, confirm))

    def verify(self, *, deep: bool = False) -> Verification:
        """Check the repository's structure, and with `deep` every byte."""
        with self._context.repository(Access.READ) as repository:
            return verify(repository, self._context.progress, deep=deep)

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


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
