"""After an upgrade, finds the chats that an older reader could not read and that are gone since.

Snapshots never change. So one that turns out to hold such a chat is added a second time, as an import with
the same files and a new catalogue, and every command then treats the chat like any other.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.app_snapshot import list_chats
from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.erasure_state import is_unfinished
from backup_tool.engine.views.catalogue import store_catalogue
from backup_tool.engine.views.inventory import count_chats
from backup_tool.engine.views.stored import SnapshotTables, stored_view
from backup_tool.errors import ChatbakError
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.repo.manifest import IMPORTED, Manifest, ToolRecord
from backup_tool.repo.repository import new_id
from backup_tool.system import durable
from backup_tool.system.plaintext import count


def reread_old_snapshots(history: History, latest: Manifest) -> Iterator[str]:
    """Reread what this host's snapshots before the `latest` did not understand, and yield the news."""
    for tool, now in latest.tools.items():
        app, marks = APPS[tool], history.repository.cache / "reread"
        due = {
            mark: old
            for old in reversed(history.own)
            if not old.is_partial and tool in old.tools and _may_hold_more(old.tools[tool], now)
            if not (mark := marks / f"{old.id}-{tool}-{now.reader}").exists()
        }
        if not due or is_unfinished(history.repository):
            continue
        try:
            rereader = _Rereader(history, app, latest)
            with history.context.progress.stage(f"Reading {app.title}'s earlier snapshots again"):
                for mark, old in due.items():
                    rereader.reread(old)
                    durable.make_folders(marks)
                    durable.write_file(mark, b"")
        except ChatbakError as error:  # the new snapshot is safe, and the next one tries again
            yield f"{app.title}'s earlier snapshots could not be read again. {error.message_and_hint}"
            continue
        if rereader.found:
            yield (
                f"Earlier snapshots hold {count(len(rereader.found), 'chat')} of {app.title} that an older "
                "chatbak could not read. `chatbak lost` lists those that are gone."
            )


def _may_hold_more(old: ToolRecord, now: ToolRecord) -> bool:
    """Say whether an older reader failed, or met content that today's may understand."""
    if not (old.files and now.catalogue and old.reader < now.reader):
        return False
    return bool(old.catalogue is None or old.not_understood or {*old.unknown} - {*now.unknown})


class _Rereader:
    """Rereads one app's part of old snapshots. Give them newest first, so that few need be added."""

    def __init__(self, history: History, app: App, latest: Manifest) -> None:
        self._history, self._app, self._repository = history, app, history.repository
        self._tables, self._now = SnapshotTables(history.repository), latest.tools[app.name]
        self._current = {chat.id: chat for chat in self._tables.chats(latest, app.name)}
        self._read_files = {entry.blob.digest for entry in self._tables.files(latest, app.name)}
        self._most_messages = Counter[tuple[str, bool]]()
        """By a chat's id, and by whether its lossy copies count too."""
        for chat in (*history.every_version(app.name), *self._current.values()):
            self._note(chat)
        self.found: set[str] = set()

    def reread(self, old: Manifest) -> None:
        """Add a snapshot as an import if it has more of some chat than any catalogue lists."""
        app, repository, record = self._app, self._repository, old.tools[self._app.name]
        if (doubtful := self._doubtful_files(old)) <= self._read_files:
            return
        self._read_files |= doubtful
        before = self._tables.chats(old, app.name)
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

    def _doubtful_files(self, old: Manifest) -> set[str]:
        """Return the digests of the files that a snapshot's reader did not understand."""
        record = old.tools[self._app.name]
        named = {Path(path) for path in record.not_understood}
        named |= {Path(old.host.home, s.root, s.path) for s in {*record.unknown} - {*self._now.unknown}}

        def is_named(path: Path) -> bool:
            return record.catalogue is None or not named.isdisjoint([path, *path.parents])

        entries = self._tables.files(old, self._app.name)
        return {each.blob.digest for each in entries if is_named(Path(old.host.home, each.root, each.path))}

    def _note(self, chat: Chat) -> None:
        for key in ((chat.id, True), (chat.id, chat.remnant)):
            self._most_messages[key] = max(self._most_messages[key], chat.messages)
