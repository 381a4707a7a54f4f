"""The library: every chat, live or saved, with its labels and its messages."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import with_companions
from backup_tool.engine.history.compare import has_more
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.naming import find_chat, tool_in, with_id
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.views.inventory import NOW
from backup_tool.errors import BadUsage, RepositoryDamaged, Unreadable, describe_bug
from backup_tool.library.cache import ValueCache
from backup_tool.library.chat_list import CachedChatList
from backup_tool.library.entry import OWN, Entry, Sort, cache_name, in_order, without_copies
from backup_tool.library.filters import EntryFilter
from backup_tool.library.huge_texts import TOO_LONG, without_huge_texts
from backup_tool.library.labels import Labels
from backup_tool.model.message import Message, as_title
from backup_tool.model.view import View
from backup_tool.repo.lock import Access
from backup_tool.system import jsontext

if TYPE_CHECKING:
    from backup_tool.engine.views.live import LiveTree

_MESSAGES_THAT_TELL_THE_PROJECT = 400
_VALUES_PER_COMMIT = 50


class Library:
    """Lists, finds and reads chats for the length of one API call. It must be closed."""

    def __init__(self, history: History) -> None:
        self.history, self.context = history, history.context
        repository = history.repository if history.has_repository else None
        self.labels = Labels(repository)
        for message in repository.damaged_documents.values() if repository else ():
            self.context.progress.notice(f"{message} It is ignored.")
        self.cache = ValueCache(self.context)
        self._chat_list = CachedChatList(history, repository, self.cache)
        self._listed: dict[str, Entry] = {}
        self._traces: dict[str, list[Message]] = {}
        """The prompts that survive of chats that are gone for good, by `Entry.name`."""
        self._view: View = ()
        self._view_name, self._open_databases = ("", ""), ExitStack()

    def close(self) -> None:
        self._open_databases.close()
        self.cache.close()

    def live_view(self, tool: str) -> Sequence["LiveTree"]:
        """Return an app's files on disk. A list of chats from the cache has needed no scan until now."""
        return self._chat_list.view_of(APPS[tool])

    def entries(self, snapshot: str | None = None, only: ChatFilter | None = None) -> list[Entry]:
        """Return the chats in a snapshot or in `now`, or by default all chats of every standing."""
        only = ChatFilter() if only is None else only
        if snapshot and snapshot.lower() != NOW:
            manifest = self.history.find(snapshot)
            chats = self.history.inventory(manifest, only.tools_to_read).chats.values()
            found = without_copies([Entry(chat, manifest) for chat in chats])
        else:
            found = self._chat_list.of(only.apps)
            if snapshot:
                found = [Entry(entry.chat) for entry in found if entry.snapshot is None]
        self._listed.update((entry.name, entry) for entry in found)
        return [self.labelled(entry) for entry in self._with_projects(found)]

    def chats(
        self, snapshot: str | None, filters: EntryFilter, sort: Sort = "newest", *, everywhere: bool
    ) -> list[Entry]:
        """Return the chats for a list: one entry each, filtered and sorted."""
        self.warn_if_no_repository(filters.lost)
        shown = (*OWN, "dismissed", "elsewhere") if everywhere else OWN
        entries = (entry for entry in self.entries(snapshot, filters) if entry.standing in shown)
        return in_order(filters.among(entries), sort)

    def chosen(
        self, names: Sequence[str], filters: EntryFilter, snapshot: str | None = None, *, traces: bool = False
    ) -> list[Entry]:
        """Return the named chats that pass the filters, or with no names all that pass."""
        if names:
            return filters.among(self._find_each(names, snapshot, traces=traces))
        return self.chats(snapshot, filters, everywhere=True)

    def find(self, name: str, snapshot: str | None = None, *, traces: bool = False) -> Entry:
        """Find a chat by its nickname, its id, the start of its id, `tool:id`, or else its title.

        With `traces`, a chat that is gone for good is found too, as the prompts that its app still has.
        """
        return self._find_each([name], snapshot, traces=traces)[0]

    def continued_on_disk(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the version on disk of each saved chat that was cut short and then continued."""
        for entry in entries:
            on_disk = self._listed.get(cache_name(entry.chat.key, "remainder"))
            if on_disk and entry.snapshot and has_more(on_disk.chat, than=entry.chat):
                yield self.labelled(on_disk)

    def warn_of_newer_messages(self, entries: Iterable[Entry]) -> None:
        for entry in self.continued_on_disk(entries):
            self.context.progress.notice(
                f"{entry.chat.key} has newer messages on disk, which this saved copy lacks. "
                "They are in its version `now` (`--snapshot now`)."
            )

    def warn_if_no_repository(self, wants_lost: bool = False) -> None:
        """Warn if the repository is missing, so that the user does not think that no snapshot has a chat."""
        if self.history.has_repository:
            return
        notice, absent = self.context.progress.notice, f"There is no repository at {self.context.repo_path}"
        if self._had_snapshots:
            notice(f"{absent}, so lost chats cannot be found. Is its drive connected?")
        elif wants_lost:
            notice(f"{absent}, so no chat counts as lost. `chatbak doctor` finds hidden chats without one.")

    @contextmanager
    def editing_labels(self) -> Iterator[Labels]:
        """Hold the write lock while labels are edited. The first label creates the repository."""
        with self.context.repository(Access.WRITE, create=not self._had_snapshots) as repository:
            self.labels = Labels(repository)
            yield self.labels

    def labelled(self, entry: Entry) -> Entry:
        key = entry.chat.key
        nickname, tags = self.labels.nicknames.get(key), self.labels.tags_of(key)
        is_current = (nickname, tags) == (entry.nickname, entry.tags)
        return entry if is_current else replace(entry, nickname=nickname, tags=tags)

    def view_of(self, entry: Entry) -> View:
        """Return the files that hold a chat. Their databases stay open until another view is needed."""
        from backup_tool.engine.views.utf16 import readable_view  # slow to import

        tool, saved = entry.chat.tool, entry.snapshot
        if self._view_name != (name := (saved.id if saved else NOW, tool)):
            self._open_databases.close()
            self._view = (
                readable_view(self.history.repository, saved, tool) if saved else self.live_view(tool)
            )
            self._view_name = name
            for tree in self._view:
                self._open_databases.enter_context(tree.keeping_open())
        return self._view

    def whole_messages(self, entry: Entry) -> Iterator[Message]:
        """Return a chat's messages with erased secrets masked. Use these to compare or to find secrets."""
        if entry.name in self._traces:
            messages = iter(self._traces[entry.name])
        else:
            messages = APPS[entry.chat.tool].reader.messages(self.view_of(entry), entry.chat)
        withheld = self.history.withheld
        return map(withheld.masked_message, messages) if withheld.secrets else messages

    def messages(self, entry: Entry) -> Iterator[Message]:
        """Yield a chat's messages to show, export or index, with huge texts cut."""
        for number, (message, was_cut) in enumerate(map(without_huge_texts, self.whole_messages(entry)), 1):
            if was_cut:
                self.context.progress.notice(f"Message {number} of {entry.name} is {TOO_LONG}")
            yield message

    def in_reading_order(self, entries: Sequence[Entry], title: str) -> Iterator[Entry]:
        """Yield the entries in the order that is cheapest to read, and report progress."""
        return self.with_progress(reading_order(entries), title)

    def with_progress(self, ordered: Sequence[Entry], title: str) -> Generator[Entry, None, None]:
        """Yield the entries, and report how much of them has been read."""
        if not ordered:
            return
        sizes = self._estimated_sizes(ordered)
        with self.context.progress.stage(title, sum(sizes)) as advance:
            for entry, size in zip(ordered, sizes, strict=True):
                yield entry
                advance(size)

    @contextmanager
    def skip_if_unreadable(self, entry: Entry) -> Iterator[None]:
        """Turn a failure to read one chat into a notice, so that the other chats are still read."""
        try:
            yield
        except (Unreadable, RepositoryDamaged) as error:
            self.context.progress.notice(f"{entry.chat.key} is skipped. {error.message}")
        except (LookupError, ValueError, TypeError, AttributeError, RuntimeError, StopIteration) as error:
            self.context.progress.notice(
                f"{entry.chat.key} is skipped ({describe_bug(error)}). Please report this bug."
            )

    def cached_values(
        self, kind: str, entries: Sequence[Entry], title: str, read: Callable[[Entry], Any]
    ) -> dict[str, Any]:
        """Return `read(entry)`, a JSON value, for each readable chat by its `name`. It is cached."""
        if not entries:
            return {}
        cached = self.cache.get(kind, {entry.name: entry.version for entry in entries})
        found = {name: jsontext.loads(value) for name, value in cached.items()}
        unsaved: list[tuple[str, str, bytes]] = []
        for entry in self.in_reading_order([entry for entry in entries if entry.name not in found], title):
            with self.skip_if_unreadable(entry):
                found[entry.name] = read(entry)
                unsaved.append((entry.name, entry.version, jsontext.dumps(found[entry.name])))
            if len(unsaved) == _VALUES_PER_COMMIT:
                self.cache.put(kind, unsaved)
                unsaved = []
        self.cache.put(kind, unsaved)
        return found

    def with_previews(self, entries: Sequence[Entry]) -> list[Entry]:
        def first_prompt(entry: Entry) -> str:
            return next((as_title(m.text) for m in self.messages(entry) if m.role == "user" and m.text), "")

        found = self.cached_values("preview", entries, "Reading the first prompts", first_prompt)
        return [replace(entry, preview=found.get(entry.name, "")) for entry in entries]

    def with_files(self, entries: Sequence[Entry]) -> list[Entry]:
        """Give each chat the files that it read or edited."""
        from backup_tool.library.files import in_project, read_uses

        found = self.cached_values(
            "files", entries, "Reading tool calls", lambda e: read_uses(self.messages(e))
        )
        return [replace(entry, files=in_project(entry.chat, found.get(entry.name, {}))) for entry in entries]

    def using_file(self, entries: Sequence[Entry], path: str, *, anywhere: bool) -> list[Entry]:
        """Return the chats that used a file or a folder, with just those files, the edits first."""
        from backup_tool.library.files import path_matcher

        if not path.strip() or "\0" in path:
            raise BadUsage("That is not a path.", "Name a file or a folder.")
        is_wanted = path_matcher(path, anywhere=anywhere)
        edited, read = list[Entry](), list[Entry]()
        for entry in self.with_files(entries):
            if uses := tuple(filter(is_wanted, entry.files or ())):
                (edited if uses[0].action == "edited" else read).append(replace(entry, files=uses))
        return edited + read

    @cached_property
    def _had_snapshots(self) -> bool:
        """Whether snapshots were ever taken. If so, a missing repository is likely on an unplugged drive."""
        return any(RunRecord.load(self.context).successes.values())

    def _find_each(self, names: Iterable[str], snapshot: str | None, *, traces: bool) -> list[Entry]:
        self.warn_if_no_repository()
        names = self.labels.expand(names)
        # If every name says its tool, the other apps need not be scanned.
        tools = set(map(tool_in, names))
        only = ChatFilter(tuple(tools) if tools <= APPS.keys() else ())
        by_key = {str(e.chat.key): e for e in self.entries(snapshot, only) if not e.shown_from}
        chats = [entry.chat for entry in by_key.values()]
        where = f"in {snapshot}" if snapshot else "on disk or in any snapshot"

        def find(name: str) -> Entry:
            if name in by_key:
                return by_key[name]
            may_be_trace = traces and not snapshot and not with_id(name, chats)
            trace = self._find_trace(name, only, {chat.id for chat in chats}) if may_be_trace else None
            return trace or by_key[str(find_chat(name, chats, where))]

        return list({entry.name: entry for entry in map(find, names)}.values())

    def _find_trace(self, name: str, only: ChatFilter, present: set[str]) -> Entry | None:
        """Find by its id a chat that is gone for good, among the prompts that the apps still have."""
        traces = [
            trace
            for app in with_companions(only.apps)
            for trace in app.doctor.traces(self.live_view(app.name), present)
            if self.history.withheld.shows(trace.as_chat())
        ]
        if not (found := with_id(name, (trace.as_chat() for trace in traces))):
            return None
        key = find_chat(name, found)
        trace = next(trace for trace in traces if trace.as_chat().key == key)
        self._traces[cache_name(key)] = trace.messages
        return self.labelled(Entry(trace.as_chat(), None, "vanished"))

    def _with_projects(self, entries: list[Entry]) -> list[Entry]:
        """Give each chat that has no project the one that its tool calls point to."""
        if not (unplaced := [entry for entry in entries if not entry.chat.project]):
            return entries
        from backup_tool.library import projects  # its patterns are slow to compile

        def read_folder(entry: Entry) -> str | None:
            return projects.folder_worked_in(islice(self.messages(entry), _MESSAGES_THAT_TELL_THE_PROJECT))

        folders = self.cached_values("folder", unplaced, "Working out projects", read_folder)
        known = {entry.chat.project for entry in entries if entry.chat.project}

        def placed(entry: Entry) -> Entry:
            if entry.chat.project or not (folder := folders.get(entry.name)):
                return entry
            chat = replace(entry.chat, project=projects.enclosing_project(known, folder))
            return replace(entry, chat=chat, project_inferred=True)

        return list(map(placed, entries))

    def _estimated_sizes(self, entries: Sequence[Entry]) -> list[int]:
        """Estimate the bytes to read for each chat: its tool's bytes, in proportion to its messages."""
        messages = Counter[str]()
        for entry in self._listed.values():
            messages[entry.chat.tool] += entry.chat.messages
        views = [(tool, self.live_view(tool)) for tool in {e.chat.tool for e in entries if not e.snapshot}]
        live = {tool: sum(file.size for tree in view for file in tree.files.values()) for tool, view in views}
        return [
            (entry.snapshot.tools[entry.chat.tool].size if entry.snapshot else live[entry.chat.tool])
            * entry.chat.messages
            // (messages[entry.chat.tool] or 1)
            for entry in entries
        ]


def reading_order(entries: Iterable[Entry]) -> list[Entry]:
    """Sort entries by the files that hold them, those on disk first."""
    return sorted(entries, key=lambda e: (e.snapshot.id if e.snapshot else "", e.chat.tool, e.chat.store))
