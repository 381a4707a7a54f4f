"""After an upgrade, finds the chats that an older reader could not read and that are gone since.

Snapshots never change. So one that turns out to hold such a chat is added a second time, as an import with
the same files and a new catalogue, and every command then treats the chat like any other.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.app_snapshot import list_chats
from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.erasure_state import is_unfinished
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
from backup_tool.repo.manifest import IMPORTED, FileEntry, Manifest
from backup_tool.repo.repository import new_id
from backup_tool.system import durable
from backup_tool.system.plaintext import count


def reread_old_snapshots(history: History, latest: Manifest) -> Iterator[str]:
    """Reread what this host's snapshots before the `latest` did not understand, and yield the news."""
    for tool, now in latest.tools.items():
        app, mark = APPS[tool], history.repository.cache / "reread" / f"{tool}-{now.reader}"
        whole = (each for each in with_files_of(tool, history.own) if not each.is_partial)
        due = [each for each in whole if each.tools[tool].reader < now.reader]
        if not (due and now.catalogue) or mark.exists() or is_unfinished(history.repository):
            continue
        try:
            rereader = _Rereader(history, app, latest)
            with history.context.progress.stage(f"Reading {app.title}'s earlier snapshots again"):
                for old in reversed(due):
                    rereader.reread(old)
            durable.make_folders(mark.parent)
            durable.write_file(mark, b"")
        except ChatbakError as error:  # the new snapshot is safe, and the next one tries again
            yield f"{app.title}'s earlier snapshots could not be read again. {error.message_and_hint}"
            continue
        if rereader.found:
            yield (
                f"Earlier snapshots hold {count(len(rereader.found), 'chat')} of {app.title} that an older "
                "chatbak could not read. `chatbak lost` lists those that are gone."
            )


class _Rereader:
    """Rereads one app's part of old snapshots. Give them newest first, so that few need be added."""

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
        self.found: set[str] = set()

    def reread(self, old: Manifest) -> None:
        """Add a snapshot as an import if it has more of some chat than any catalogue lists."""
        app, repository, record = self._app, self._repository, old.tools[self._app.name]
        before, entries = self._tables.chats(old, app.name), self._tables.files(old, app.name)
        unread = [entry for entry in entries if entry.blob.digest not in self._read_files]
        doubtful = self._not_understood(old, unread)
        if not (doubtful or self._has_unlisted_chat(old, before, unread)):
            return
        self._read_files.update(entry.blob.digest for entry in doubtful)
        understood = {c.id for c in before if c.messages and not (c.has_unread_content or c.remnant)}
        with repository.writer(self._history.context.reserve) as writer:
            view = stored_view(repository, old, app.name)
            listing = list_chats(app, view, self._current, writer, repository.reader)
            chats = listing.chats or []
            passed_over = understood | self._history.withheld.hidden_in(app.name, chats, are_current=False)
            longer = (chat for chat in chats if chat.messages > self._most_messages[chat.id, chat.remnant])
            news = [chat for chat in longer if chat.id not in passed_over]
            if not news:
                return
            record = replace(
                record,
                catalogue=store_catalogue(chats, writer),
                chats=len(chats),
                reader=app.reader_version,
                not_understood=tuple(listing.not_understood),
            )
            size = writer.publish()
        repository.commit(
            Manifest(
                id=new_id(),
                created=old.created,
                sequence=0,
                host=old.host,
                tools={app.name: record},
                label=f"{old.short_id} read again",
                reason=IMPORTED,
                excludes=old.excludes,
                stored_bytes=size,
                chats=count_chats(chats),
                only_some_chats=old.only_some_chats,
                masked=old.masked,
            )
        )
        for chat in news:
            self._note(chat)
            self.found.add(chat.id)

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
