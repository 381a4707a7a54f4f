"""The list of every chat on disk or in a snapshot. It is cached until a file or the repository changes.

What scans and reads is imported only once something has changed, as loading it takes a while.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from xxhash import xxh3_128_hexdigest

from backup_tool.engine.context import with_companions
from backup_tool.engine.history import dismissals
from backup_tool.engine.history.history import History
from backup_tool.engine.views.catalogue import chat_from_record, chat_to_record
from backup_tool.engine.views.roots import scan_settings, state_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.library.cache import ValueCache
from backup_tool.library.entry import Entry
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.progress import Advance, Progress
from backup_tool.repo.repository import Repository
from backup_tool.system import jsontext
from backup_tool.system.watch import Stamps

if TYPE_CHECKING:
    from backup_tool.engine.views.live import LiveTree


class CachedChatList:
    """Lists the chats of some apps."""

    def __init__(self, history: History, repository: Repository | None, cache: ValueCache) -> None:
        self._context, self._repository, self._cache = history.context, repository, cache
        self._manifests = {manifest.id: manifest for manifest in history.in_order_of_time()}
        self._rules = history.withheld.name
        self._snapshots = _digest([sorted(self._manifests), self._rules])
        self._dismissals = repository.document_names(dismissals.FOLDER) if repository else []
        self._families: dict[str, list[Entry]] = {}
        self._views: dict[str, list[LiveTree]] = {}

    def view_of(self, app: App) -> list["LiveTree"]:
        from backup_tool.engine.views.live import scan

        if app.name not in self._views:
            self._views[app.name] = scan(self._context, app, {})
        return self._views[app.name]

    def of(self, apps: Sequence[App]) -> list[Entry]:
        """Return the apps' chats. Each app is read and cached together with its companions, as a family."""
        found: dict[str, Entry] = {}
        for app in apps:
            family = with_companions([app])
            name = " ".join(member.name for member in family)
            if name not in self._families:
                self._families[name] = self._list_family(name, family)
            found.update((entry.name, entry) for entry in self._families[name])
        return list(found.values())

    def _list_family(self, family: str, apps: Sequence[App]) -> list[Entry]:
        """Return the cached list if nothing has changed, or else read the chats and cache them."""
        files, save_stamps = self._digest_of_files(family, apps)
        state = _digest([files, self._snapshots, self._dismissals, self._context.config.exclude])
        if (cached := self._load(f"chats of {family}", state)) is not None:
            return cached
        from backup_tool.engine.history.survey import Survey
        from backup_tool.library.gathering import gather

        trees = [tree for app in apps for tree in self.view_of(app)]
        watcher = _WarningWatcher(self._context.progress)
        history = History(replace(self._context, progress=watcher), self._repository)
        # The chats from the last scan spare reading unchanged files, until a newer snapshot can do that.
        seen = self._load(f"last scan of {family}", self._snapshots, with_outlines=True) or ()
        survey = Survey(history, apps, seen=[entry.chat for entry in seen])
        self._views.update(survey.trees)
        if not any(history.withheld.left_out.has_titles_in_paths(app.name) for app in apps):
            save_stamps()
        entries = list(gather(history, survey.inventory, {app.name for app in apps}))
        # A list that came with a warning is not reused: the warning must be repeated while the trouble lasts,
        # and the trouble may end without any file changing.
        is_final = not watcher.has_warned and all(
            file.settled for tree in trees for file in tree.files.values()
        )
        self._save(f"chats of {family}", state if is_final else "", entries)
        self._save(f"last scan of {family}", self._snapshots, map(Entry, survey.inventory.chats.values()))
        return entries

    def _digest_of_files(self, family: str, apps: Sequence[App]) -> tuple[str, Callable[[], None]]:
        """Return a hash of the apps' files. They are scanned only if a file or a folder has a new stamp.

        The function saves the new stamps. It is for the caller to say that their paths may be kept.
        """
        context, kind = self._context, f"stamps of {family}"
        # No stamp tells a folder that was deleted from one whose drive is unplugged.
        seen, home = context.machine.saved_roots, context.machine.home
        roots = (
            r for app in apps if seen.get(app.name) for r in context.roots(app) if r.key in seen[app.name]
        )
        states = [state_of(root, home) for root in roots]
        settings = ascii(
            (scan_settings(context, apps), states, [a.reader_version for a in apps], self._rules)
        )
        if saved := self._cache.get(kind, {"": settings}).get(""):
            digest, stamps = jsontext.loads(saved)
            if Stamps(**stamps).still_hold():
                return str(digest), lambda: None
        from backup_tool.engine.views.live import stamps_of

        trees = [tree for app in apps for tree in self.view_of(app)]
        files = [
            (
                tree.root.key,
                tree.state,
                tree.app.reader_version,
                tree.unread,
                {path: file.stamp for path, file in tree.files.items()},
            )
            for tree in trees
        ]
        digest = _digest(files)
        value = jsontext.dumps([digest, vars(stamps_of(trees))])
        save = partial(self._cache.put, kind, [("", settings, value)])
        if saved and value != saved and jsontext.loads(saved)[0] == digest:  # the paths are the same
            save()
        return digest, save

    def _save(self, kind: str, version: str, entries: Iterable[Entry]) -> None:
        """Cache entries as JSON, and their packed outlines apart, as those are large and seldom needed."""
        rows, outlines = [], bytearray()
        for entry in entries:
            record, start = chat_to_record(entry.chat, entry.chat.outline.digest), len(outlines)
            outlines += _outline_of(entry.chat)
            snapshot = entry.snapshot.id if entry.snapshot else None
            rows.append((record, start, len(outlines), snapshot, entry.loss, entry.standing))
        name = xxh3_128_hexdigest(outlines)
        self._cache.put(f"outlines of {kind}", [("", name, bytes(outlines))])
        self._cache.put(kind, [("", version, jsontext.dumps([name, rows]))])

    def _load(self, kind: str, version: str, *, with_outlines: bool = False) -> list[Entry] | None:
        """Return the cached entries, if any. Their outlines are read at once only if they will be needed."""
        if (value := self._cache.get(kind, {"": version}).get("")) is None:
            return None
        name, rows = jsontext.loads(value)

        @cache
        def outlines() -> bytes | None:
            return self._cache.get(f"outlines of {kind}", {"": name}).get("")

        def packed(start: int, end: int) -> bytes:
            if (found := outlines()) is None:
                raise RepositoryDamaged("The cached list of chats is damaged, or was replaced meanwhile.")
            return found[start:end]

        # What the disk has left of a chat is compared with its saved version.
        if (with_outlines or any(row[-1] == "remainder" for row in rows)) and outlines() is None:
            return None
        return [
            Entry(
                chat_from_record(record, OutlineRef(record["outline"], partial(packed, start, end))),
                self._manifests.get(snapshot),
                loss,
                standing,
            )
            for record, start, end, snapshot, loss, standing in rows
        ]


class _WarningWatcher(Progress):
    """Passes progress on, and notes whether there was a warning."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self.has_warned = progress, False

    def stage(self, title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
        return self._progress.stage(title, total_bytes)

    def notice(self, text: str) -> None:
        self.has_warned = True
        self._progress.notice(text)


def _outline_of(chat: Chat) -> bytes:
    with suppress(RepositoryDamaged):  # its messages may still be readable
        return chat.outline.packed()
    return Outline().pack()


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(jsontext.dumps(value))
