"""All chats with their labels, and their messages, for the length of one operation."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.compare import has_more
from backup_tool.engine.history.filters import ChatFilter, find_chat
from backup_tool.engine.history.history import History
from backup_tool.engine.schedule.record import read_record
from backup_tool.engine.views.inventory import NOW, Echoes
from backup_tool.engine.views.utf16 import readable_view
from backup_tool.errors import NotFound, RepositoryDamaged, Unreadable, describe_bug
from backup_tool.library.entry import OWN, Entry, cache_name, in_order
from backup_tool.library.holdings import Holdings
from backup_tool.library.labels import Labels
from backup_tool.library.shelf import Shelf
from backup_tool.library.where import Filters, Sort
from backup_tool.model.chat import Message, as_title
from backup_tool.model.view import View
from backup_tool.repo.lock import Access
from backup_tool.system import jsontext

_MESSAGES_THAT_TELL_THE_PROJECT = 400
_FACTS_PER_COMMIT = 50


class Library:
    def __init__(self, history: History) -> None:
        self.history, self.context = history, history.context
        repository = history.repository if history.has_repository else None
        self.labels = Labels(repository)
        for message in repository.damaged_documents.values() if repository else ():
            self.context.progress.notice(f"{message} It is ignored.")
        self.shelf = Shelf(self.context)
        self._holdings = Holdings(history, repository, self.shelf)
        self._held: dict[str, Entry] = {}
        self._traces: dict[str, list[Message]] = {}
        self._view: View = ()
        self._view_name, self._open_databases = ("", ""), ExitStack()

    def close(self) -> None:
        self._open_databases.close()
        self.shelf.close()

    def entries(self, snapshot: str | None = None, only: ChatFilter | None = None) -> list[Entry]:
        """Those of a snapshot, or of `now`, or by default all, whatever their standing."""
        only = only or ChatFilter()
        if snapshot and snapshot.lower() != NOW:
            manifest = self.history.find(snapshot)
            chats = self.history.inventory(manifest, only.tools_to_read).chats.values()
            echoes = Echoes(chats)
            found = [Entry(chat, manifest) for chat in chats if chat not in echoes]
        else:
            found = self._holdings.of(only.apps)
            if snapshot:
                found = [Entry(entry.chat) for entry in found if entry.snapshot is None]
        self._held.update((entry.name, entry) for entry in found)
        return [self.labelled(entry) for entry in self._with_projects(found)]

    def chats(
        self, snapshot: str | None, filters: Filters, sort: Sort = "newest", *, everywhere: bool
    ) -> list[Entry]:
        self.mention_absent_repository(filters)
        shown = (*OWN, "dismissed", "elsewhere") if everywhere else OWN
        entries = (entry for entry in self.entries(snapshot, filters.only) if entry.standing in shown)
        return in_order(filters.among(entries), sort)

    def chosen(
        self, names: Sequence[str], filters: Filters, snapshot: str | None = None, *, traces: bool = False
    ) -> list[Entry]:
        """The named chats that pass the filters, or with no names all that pass."""
        if names:
            return filters.among(self._find_each(names, snapshot, traces=traces))
        return self.chats(snapshot, filters, everywhere=True)

    def find(self, name: str, snapshot: str | None = None, *, traces: bool = False) -> Entry:
        """By nickname, id, the start of one, or `tool:id`.

        With `traces`, a chat that is gone for good is found too, as the prompts that its app still has.
        """
        return self._find_each([name], snapshot, traces=traces)[0]

    def newer_halves(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """What the disk has of each saved chat that was cut short and then went on."""
        for entry in entries:
            on_disk = self._held.get(cache_name(entry.chat.key, "remainder"))
            if on_disk and entry.snapshot and has_more(on_disk.chat, than=entry.chat):
                yield self.labelled(on_disk)

    def mention_newer_halves(self, entries: Iterable[Entry]) -> None:
        for entry in self.newer_halves(entries):
            self.context.progress.notice(
                f"{entry.chat.key} has newer messages on disk, which this saved copy lacks. "
                "They are in its version `now` (`--snapshot now`)."
            )

    def mention_absent_repository(self, filters: Filters) -> None:
        """Silence would read as: no snapshot has such a chat."""
        if not self.history.has_repository and (filters.lost or self._had_snapshots):
            self.context.progress.notice(
                f"There is no repository at {self.context.repo_path}, so lost chats cannot be found. "
                "Is its drive connected?"
                if self._had_snapshots
                else f"There is no repository at {self.context.repo_path}, so no chat counts as lost. "
                "`chatbak doctor` finds hidden chats without one."
            )

    @contextmanager
    def editing_labels(self) -> Iterator[Labels]:
        """The lock for writing is held only this long. The first label makes the repository."""
        with self.context.repository(Access.WRITE, create=not self._had_snapshots) as repository:
            self.labels = Labels(repository)
            yield self.labels

    def labelled(self, entry: Entry) -> Entry:
        key = entry.chat.key
        nickname, tags = self.labels.nicknames.get(key), self.labels.tags_of(key)
        is_current = (nickname, tags) == (entry.nickname, entry.tags)
        return entry if is_current else replace(entry, nickname=nickname, tags=tags)

    def view_of(self, entry: Entry) -> View:
        tool, saved = entry.chat.tool, entry.snapshot
        if self._view_name != (name := (saved.id if saved else NOW, tool)):
            self._open_databases.close()
            live = self._holdings.live_views
            self._view = readable_view(self.history.repository, saved, tool) if saved else live[tool]
            self._view_name = name
            for tree in self._view:
                self._open_databases.enter_context(tree.keeping_open())
        return self._view

    def messages(self, entry: Entry) -> Iterator[Message]:
        if entry.name in self._traces:
            messages = iter(self._traces[entry.name])
        else:
            messages = APPS[entry.chat.tool].reader.messages(self.view_of(entry), entry.chat)
        withheld = self.history.withheld
        return map(withheld.masked_message, messages) if withheld.secrets else messages

    def one_by_one(self, entries: Sequence[Entry], title: str) -> Iterator[Entry]:
        """In the order that is cheapest to read, with progress."""
        if not entries:
            return
        ordered = sorted(
            entries, key=lambda e: (e.snapshot.id if e.snapshot else "", e.chat.tool, e.chat.store)
        )
        sizes = self._shares(ordered)
        with self.context.progress.stage(title, sum(sizes)) as advance:
            for entry, size in zip(ordered, sizes, strict=True):
                yield entry
                advance(size)

    @contextmanager
    def passing_over(self, entry: Entry) -> Iterator[None]:
        """A chat that cannot be read costs a notice, and not the other chats."""
        try:
            yield
        except (Unreadable, RepositoryDamaged) as error:
            self.context.progress.notice(f"{entry.chat.key} is passed over. {error.message}")
        except (LookupError, ValueError, TypeError, AttributeError, RuntimeError, StopIteration) as error:
            self.context.progress.notice(
                f"{entry.chat.key} is passed over ({describe_bug(error)}). Please report this bug."
            )

    def facts(
        self, kind: str, entries: Sequence[Entry], title: str, read: Callable[[Entry], Any]
    ) -> dict[str, Any]:
        """A JSON value about each readable chat, by its `name`. It is read once for each version."""
        if not entries:
            return {}
        cached = self.shelf.get(kind, {entry.name: entry.version for entry in entries})
        found = {name: jsontext.loads(value) for name, value in cached.items()}
        unsaved: list[tuple[str, str, bytes]] = []
        for entry in self.one_by_one([entry for entry in entries if entry.name not in found], title):
            with self.passing_over(entry):
                found[entry.name] = read(entry)
                unsaved.append((entry.name, entry.version, jsontext.dumps(found[entry.name])))
            if len(unsaved) == _FACTS_PER_COMMIT:
                self.shelf.put(kind, unsaved)
                unsaved = []
        self.shelf.put(kind, unsaved)
        return found

    def with_previews(self, entries: Sequence[Entry]) -> list[Entry]:
        def first_prompt(entry: Entry) -> str:
            return next((as_title(m.text) for m in self.messages(entry) if m.role == "user" and m.text), "")

        found = self.facts("preview", entries, "Reading the first prompts", first_prompt)
        return [replace(entry, preview=found.get(entry.name, "")) for entry in entries]

    @cached_property
    def _had_snapshots(self) -> bool:
        """If so, a repository that is not there is on a drive that is unplugged."""
        return any(read_record(self.context).successes.values())

    def _find_each(self, names: Iterable[str], snapshot: str | None, *, traces: bool) -> list[Entry]:
        self.mention_absent_repository(Filters({}))
        names = self.labels.expand(names)
        tools = {name.partition(":")[0].lower() if ":" in name else "" for name in names}
        only = ChatFilter(tuple(tools) if tools <= APPS.keys() else ())
        by_key = {str(e.chat.key): e for e in self.entries(snapshot, only) if not e.shown_from}
        chats = [entry.chat for entry in by_key.values()]
        where = f"in {snapshot}" if snapshot else "on disk or in any snapshot"

        def find(name: str) -> Entry:
            try:
                return by_key.get(name) or by_key[str(find_chat(name, chats, where))]
            except NotFound:
                if traces and not snapshot:
                    return self._find_trace(name, {chat.id for chat in chats})
                raise

        return list({entry.name: entry for entry in map(find, names)}.values())

    def _find_trace(self, name: str, present: set[str]) -> Entry:
        views = self._holdings.live_views.items()
        traces = [
            (t.as_chat(), t.prompts) for tool, view in views for t in APPS[tool].doctor.traces(view, present)
        ]
        traces = [pair for pair in traces if self.history.withheld.shows(pair[0])]
        key = find_chat(name, (chat for chat, _ in traces))
        chat, prompts = next(pair for pair in traces if pair[0].key == key)
        self._traces[cache_name(key)] = prompts
        return self.labelled(Entry(chat, None, "vanished"))

    def _with_projects(self, entries: list[Entry]) -> list[Entry]:
        if not (homeless := [entry for entry in entries if not entry.chat.project]):
            return entries
        from backup_tool.library import projects  # its patterns are slow to compile

        def folder(entry: Entry) -> str | None:
            return projects.folder_worked_in(islice(self.messages(entry), _MESSAGES_THAT_TELL_THE_PROJECT))

        folders = self.facts("folder", homeless, "Working out projects", folder)
        known = {entry.chat.project for entry in entries if entry.chat.project}
        return [
            replace(
                entry, chat=replace(entry.chat, project=projects.among(known, found)), project_inferred=True
            )
            if (found := not entry.chat.project and folders.get(entry.name))
            else entry
            for entry in entries
        ]

    def _shares(self, entries: Sequence[Entry]) -> list[int]:
        """Roughly how many bytes reading each takes: its tool's bytes, shared out by messages."""
        messages = Counter[str]()
        for entry in self._held.values():
            messages[entry.chat.tool] += entry.chat.messages
        views = self._holdings.live_views.items()
        live = {tool: sum(file.size for tree in view for file in tree.files.values()) for tool, view in views}
        return [
            (entry.snapshot.tools[entry.chat.tool].size if entry.snapshot else live[entry.chat.tool])
            * entry.chat.messages
            // (messages[entry.chat.tool] or 1)
            for entry in entries
        ]
