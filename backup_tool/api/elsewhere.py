"""Copies in other places: destinations and archives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from backup_tool.api.arguments import PathLike, absolute, chat_filter
from backup_tool.api.base import Base
from backup_tool.engine.schedule.record import note_push

if TYPE_CHECKING:
    from backup_tool.engine.archive.importing import Imported
    from backup_tool.engine.archive.write import Archived
    from backup_tool.engine.offsite.check import RemoteVerification
    from backup_tool.engine.offsite.pull import Pulled
    from backup_tool.engine.offsite.push import Pushed
    from backup_tool.engine.passphrases import Passphrase


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


class Elsewhere(Base):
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
        redact: bool = False,
    ) -> Archived:
        """Write a snapshot's chats, or some of them, as one `.tar.zst`. `redact` masks their secrets."""
        from backup_tool.engine.archive.write import ArchiveRequest, write_archive

        only = chat_filter(tools, projects)
        request = ArchiveRequest(
            snapshot, absolute(file), self._ids(chats), only, encrypt, passphrase, redact
        )
        with self._history() as history:
            return write_archive(history, request)

    def import_snapshot(
        self, source: PathLike, *, passphrase: Passphrase = None, label: str | None = None
    ) -> Imported:
        """Make a snapshot of an archive, or of a folder with copies of the apps' folders."""
        from backup_tool.engine.archive.importing import import_snapshot

        self._context.warn_if_synced()
        return import_snapshot(self._context, absolute(source), passphrase, label)
