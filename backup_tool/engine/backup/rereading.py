"""After an upgrade, finds the chats that an older reader could not read and that are gone since.

A snapshot that turns out to hold such a chat is replaced, as `erase` replaces one, by one whose catalogue
lists it too. Its files and its place in time stay, so every command treats the chat like any other.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.app_snapshot import list_chats
from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.exclusions import Erasure
from backup_tool.engine.privacy.projects import Projects, with_subagents
from backup_tool.engine.views.catalogue import read_catalogue, store_catalogue
from backup_tool.engine.views.inventory import count_chats
from backup_tool.engine.views.stored import (
    SnapshotTables,
    StoredTree,
    root_in,
    store_of,
    stored_view,
    with_files_of,
)
from backup_tool.errors import ChatbakError
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.repo.repository import new_id
from backup_tool.system import durable
from backup_tool.system.plaintext import count


def reread_old_snapshots(history: History, latest: Manifest) -> Iterator[str]:
    """Reread what this host's snapshots before the `latest` did not understand, and yield the news."""
    failure = None
    for tool, now in latest.tools.items():
        notes, done = history.repository.cache / "reread" / f"{tool}-{now.reader}", set[str]()
        with suppress(OSError, ValueError):
            done.update(notes.read_text("ascii").split())
        whole = (each for each in with_files_of(tool, history.own) if not each.is_partial)
        due = [each for each in whole if each.tools[tool].reader < now.reader and done.isdisjoint(each.ids)]
        if not (due and now.catalogue):
            continue
        app, rereader = APPS[tool], None
        with history.context.progress.stage(f"Reading {app.title}'s earlier snapshots again"):
            for old in reversed(due):
                try:
                    rereader = rereader or _Rereader(history, app, latest)
                    done.add(rereader.reread(old).id)
                except ChatbakError as error:  # the new snapshot is safe, and the next one tries again
                    failure = f"Snapshot {old.short_id} could not be read again. {error.message_and_hint}"
        with suppress(ChatbakError):  # without the notes, the same is only read once more
            durable.make_folders(notes.parent)
            durable.write_file(notes, "\n".join(sorted(done)).encode())
        if rereader and rereader.found:
            yield from rereader.news()
            history.repository.read_again()  # the next app must build on the replacements
            history = History(history.context, history.repository)
    if failure:
        yield failure


class _Rereader:
    """Rereads one app's part of old snapshots. Give them newest first, so that few need be replaced."""

    def __init__(self, history: History, app: App, latest: Manifest) -> None:
        self._history, self._app, self._repository = history, app, history.repository
        self._tables, self._now = SnapshotTables(history.repository), latest.tools[app.name]
        self._current = {chat.id: chat for chat in self._tables.chats(latest, app.name)}
        files = self._tables.files_by_store(latest, app.name)
        self._current_stores, self._read_files = set(files), {entry.blob.digest for entry in files.values()}
        self._most_messages = Counter[tuple[str, bool]]()
        """By a chat's id, and by whether its lossy copies count too."""
        for chat in (*history.every_version(app.name), *self._current.values()):
            self._note(chat)
        self.found: dict[str, Chat] = {}
        self._has_erased = False

    def reread(self, old: Manifest) -> Manifest:
        """Return a snapshot, after replacing it if it has more of some chat than any catalogue lists."""
        app, repository, record = self._app, self._repository, old.tools[self._app.name]
        before = {chat.id: chat for chat in self._tables.chats(old, app.name)}
        unread = [e for e in self._tables.files(old, app.name) if e.blob.digest not in self._read_files]
        doubtful = self._not_understood(old, unread)
        if not (doubtful or self._has_unlisted_chat(old, list(before.values()), unread)):
            return old
        self._read_files.update(entry.blob.digest for entry in doubtful)
        # Those that were understood keep their lines, so a large database need not be read whole.
        understood = {
            c.id: c for c in before.values() if c.messages and not (c.has_unread_content or c.remnant)
        }
        with repository.writer(self._history.context.reserve) as writer:
            view, known = stored_view(repository, old, app.name), self._current | understood
            listing = list_chats(app, view, known, writer, repository.reader, understood)
            others = [chat for chat in listing.chats or () if chat.id not in understood]
            news = [chat for chat in others if chat.messages > self._most_messages[chat.id, chat.remnant]]
            if not news:
                return old
            # Any further chat would seem to vanish in the next snapshot, whose catalogue stays as it is.
            needed = {name for chat in news for name in chat.needs} - before.keys()
            added = [*news, *(chat for chat in others if chat.id in needed)] if record.catalogue else others
            chats = [chat for _, chat in sorted((before | {chat.id: chat for chat in added}).items())]
            record = replace(
                record,
                catalogue=store_catalogue(chats, writer),
                chats=len(chats),
                not_understood=record.not_understood if record.catalogue else tuple(listing.not_understood),
            )
            writer.publish()
        self._extend_erasures(old, chats)
        counts = Counter(old.chats) + Counter(count_chats([c for c in chats if c.id not in before]))
        tools = old.tools | {app.name: record}
        repository.commit(new := replace(old, id=new_id(), replaces=old.ids, tools=tools, chats=dict(counts)))
        for chat in news:
            self._note(chat)
            self.found[chat.id] = chat
        return new

    def news(self) -> Iterator[str]:
        """Yield what the user must know of the chats that were found."""
        app = self._app
        hidden = self._history.withheld.hidden_in(app.name, list(self.found.values()), are_current=False)
        if shown := self.found.keys() - hidden:
            yield (
                f"Earlier snapshots hold {count(len(shown), 'chat')} of {app.title} that an older "
                "chatbak could not read. `chatbak lost` lists those that are gone."
            )
        if self._has_erased:
            yield (
                f"Earlier snapshots turn out to hold more of {app.title}'s chats from an erased project. "
                "Run `chatbak erase` to take them out too."
            )

    def _extend_erasures(self, old: Manifest, chats: list[Chat]) -> None:
        """Record as erased the chats that went unseen when their project was erased. That hides them."""
        exclusions, machine = self._history.withheld.exclusions, self._history.context.machine
        going = with_subagents(chats, (), Projects(digests=exclusions.projects_at(old.created)))
        if unseen := [c.key for c in chats if c.id in going and not self._most_messages[c.id, True]]:
            exclusions.record(self._repository, Erasure.of(machine.now_ms(), machine.host_id, unseen, {}, ()))
            self._has_erased = True

    def _not_understood(self, old: Manifest, entries: list[FileEntry]) -> list[FileEntry]:
        """Return those of a snapshot's files that its reader is known to have had trouble with."""
        record = old.tools[self._app.name]
        named = {Path(path) for path in record.not_understood}
        named |= {Path(old.host.home, s.root, s.path) for s in {*record.unknown} - {*self._now.unknown}}
        if record.catalogue is None:
            return entries
        paths = ((entry, Path(old.host.home, entry.root, entry.path)) for entry in entries if named)
        return [entry for entry, path in paths if not named.isdisjoint([path, *path.parents])]

    def _has_unlisted_chat(self, old: Manifest, listed: list[Chat], entries: list[FileEntry]) -> bool:
        """Say whether the files that are gone since hold a chat that the old reader passed over in silence.

        Only those files are read, and each once, so this is quick even beside a large database.
        """
        known = self._current_stores.union(chat.store for chat in listed)
        gone = [entry for entry in entries if store_of(entry) not in known and not entry.health]
        self._read_files.update(entry.blob.digest for entry in gone)
        tool, reader = self._app.name, self._repository.reader
        view = [
            StoredTree(reader, root_in(old.host, tool, root), root, gone) for root in old.tools[tool].roots
        ]
        with suppress(Exception):  # a reader need not cope with a part of its app's files
            chats = read_catalogue(self._app, view, Reading()) if gone else []
            return any(chat.messages and not self._most_messages[chat.id, True] for chat in chats)
        return False

    def _note(self, chat: Chat) -> None:
        for key in ((chat.id, True), (chat.id, chat.remnant)):
            self._most_messages[key] = max(self._most_messages[key], chat.messages)
