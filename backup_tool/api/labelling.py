"""Nicknames and tags."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from backup_tool.api.base import Base
from backup_tool.library.where import Filters, Where, several

if TYPE_CHECKING:
    from backup_tool.library.entry import Entry
    from backup_tool.library.labelling import Tagging
    from backup_tool.library.labels import Labels
    from backup_tool.library.search.related import Suggestion


class Labelling(Base):
    def set_nickname(self, chat: str, nickname: str | None) -> Entry:
        """None removes it."""
        from backup_tool.library.labelling import set_nickname

        with self._library() as library:
            return set_nickname(library, chat, nickname)

    def add_tags(self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[Where]) -> Tagging:
        """To the named chats, or to all that pass the filters."""
        from backup_tool.library.labelling import set_tags

        with self._library() as library:
            return set_tags(library, several(names), several(chats), Filters(where), present=True)

    def remove_tags(self, names: Iterable[str], chats: Iterable[str] = (), **where: Unpack[Where]) -> Tagging:
        """From the named chats, or from all that pass the filters."""
        from backup_tool.library.labelling import set_tags

        with self._library() as library:
            return set_tags(library, several(names), several(chats), Filters(where), present=False)

    def tags(self, chats: Iterable[str] = (), **where: Unpack[Where]) -> dict[str, int]:
        """Each tag with its number of chats, the most used first."""
        from backup_tool.library.labelling import count_tags

        with self._library() as library:
            return count_tags(library.chosen(several(chats), Filters(where)))

    def suggest_tags(
        self, chats: Iterable[str] = (), *, limit: int = 5, **where: Unpack[Where]
    ) -> list[Suggestion]:
        """For each chat, up to `limit` words that set it apart. Nothing is changed."""
        from backup_tool.library.search.related import suggest_tags

        with self._library() as library:
            return suggest_tags(library, library.chosen(several(chats), Filters(where)), limit)

    def labels(self) -> Labels:
        """The nicknames and tags as the repository has them. This reads no chat, so it is quick."""
        from backup_tool.library.labels import Labels

        with self._context.repository_if_any() as repository:
            return Labels(repository)
