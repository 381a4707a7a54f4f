"""Finding, reading and counting chats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Unpack

from backup_tool.api.arguments import PathLike, absolute
from backup_tool.api.base import Base
from backup_tool.library.where import Filters, Sort, Where, several

if TYPE_CHECKING:
    from backup_tool.library.entry import Entry
    from backup_tool.library.export.export import Export, Format
    from backup_tool.library.search.related import Similar
    from backup_tool.library.search.search import Hit
    from backup_tool.library.secrets.report import Secrets
    from backup_tool.library.statistics import Statistics, Totals
    from backup_tool.library.transcript import Transcript, Trim
    from backup_tool.library.versions import ChatDiff


class Reading(Base):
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
        from backup_tool.library.search.query import Query
        from backup_tool.library.search.search import Search, search

        words = Query(query, case_sensitive=case_sensitive)
        with self._library() as library:
            return search(library, Search(words, Filters(where), several(roles), tool_output, limit, redact))

    def similar(self, chat: str, *, limit: int | None = 10, **where: Unpack[Where]) -> list[Similar]:
        """The chats that share the most telling words with this one, the closest first."""
        from backup_tool.library.search.related import similar

        with self._library() as library:
            return similar(library, library.find(chat), Filters(where), limit)

    @contextmanager
    def show(
        self, chat: str, snapshot: str | None = None, *, trim: Trim | None = None
    ) -> Iterator[Transcript]:
        """A stream of a chat's messages, to be read inside the `with` block. The chat is its `entry`."""
        from backup_tool.library.transcript import WHOLE, Transcript

        with self._library(snapshot) as library:
            entry = library.find(chat, snapshot, traces=True)
            library.mention_newer_halves([entry])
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
        **where: Unpack[Where],
    ) -> Export:
        """Write chats, by default all, into a folder. One chat can go to a file such as `chat.html`.

        Without `overwrite`, a file that is there with other content is left alone, and named in `kept`.
        Sure secrets are masked in all formats but JSON, unless `trim` has `redact=False`.
        """
        from backup_tool.library.export.export import export
        from backup_tool.library.transcript import WHOLE

        with self._library(snapshot) as library:
            entries = library.chosen(several(chats), Filters(where), snapshot, traces=True)
            return export(library, entries, absolute(to), form, trim or WHOLE, overwrite=overwrite)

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

    def projects(self, *, sizes: bool = True, **where: Unpack[Where]) -> dict[str | None, Totals]:
        """By folder, the most chats first. Without `sizes` no message is read, and bytes and tokens are 0."""
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, Filters(where), sizes=sizes).projects

    def stats(self, **where: Unpack[Where]) -> Statistics:
        """Chats, prompts, bytes, tokens and cost, by tool, project and month."""
        from backup_tool.library.statistics import statistics

        with self._library() as library:
            return statistics(library, Filters(where), sizes=True)

    def secrets(self, *, possible: bool = False) -> Secrets:
        """List the keys, tokens and logins in all snapshots. `possible` adds the less certain matches."""
        from backup_tool.library.secrets.report import list_secrets

        with self._library("latest") as library:
            return list_secrets(library, possible=possible)
