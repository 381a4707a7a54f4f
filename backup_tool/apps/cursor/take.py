"""Plans to take chats with the saved global database itself, when most of its chats are missing here."""

from collections.abc import Iterable, Sequence
from typing import Self

from backup_tool.apps.cursor.formats import state_db
from backup_tool.apps.cursor.formats.chat_rows import ChatRows, owned_keys
from backup_tool.apps.cursor.formats.state_db import BLOB, BUBBLE, CONTENT, FILE_CONTENT, StateDb
from backup_tool.model.draft import DatabaseDraft, Draft, Wanted
from backup_tool.model.taken_rows import SavedImage, TakenRows
from backup_tool.sqlite.grafting import can_graft
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.vscode import GLOBAL_DATABASE


class ImageTaker:
    """Names the rows to keep of a saved image. They are those that a copy row by row would write."""

    def __init__(
        self, source: StateDb, target: StateDb, absent: set[str], image: SavedImage, plan: DatabaseDraft
    ) -> None:
        self._saved, self._live, self._absent = source.content, target.content, absent
        self._image, self._edits = image, plan.edits
        self._taken = plan.taken = TakenRows(image, CONTENT)
        self._live_shared = {*self._live.each_key(BLOB), *self._live.each_key(FILE_CONTENT)}
        self.is_all_wanted = image.is_all_wanted
        """If so, it has taken every shared row, and so does not read the chats to find those they use."""
        if self.is_all_wanted:
            self._take_shared(self._saved.each_key(BLOB), None)
            self._take_shared(self._saved.each_key(FILE_CONTENT), None)

    @classmethod
    def if_quicker(
        cls, source: StateDb, target: StateDb, wants: Sequence[Wanted], draft: Draft
    ) -> Self | None:
        """Return a taker if the chats of which the target has no row hold most of the saved messages."""
        plan, missing = draft.database(target.tree, GLOBAL_DATABASE), [want.saved for want in wants]
        image = None if plan.taken else draft.image_to_start_from(missing[0])
        if image is None or not can_graft(target.connection, source.connection, CONTENT):
            return None
        with_rows = owned_keys(target.content, {chat.id for chat in missing})
        missing = [c for c in missing if not (c.id in with_rows or target.content.keys(f"{BUBBLE}{c.id}:"))]
        if 2 * sum(chat.messages for chat in missing) <= source.content.count(BUBBLE):
            return None
        return cls(source, target, {chat.id for chat in missing}, image, plan)

    def take(self, chat_id: str, rows: ChatRows) -> bool:
        """Take a chat's rows, unless the target has some of them. Say whether it did."""
        if chat_id not in self._absent:
            return False
        self._taken.add(rows.keys, chat_id)
        if not self.is_all_wanted:
            for _ in rows.owned():  # this finds what they refer to
                pass
            self._take_shared((key for key, _ in rows.shared()), chat_id)
        return True

    def _take_shared(self, keys: Iterable[str], owner: str | None) -> None:
        """Take those of these rows that the target lacks, and repair those that it has damaged."""

        def is_missing(key: str) -> bool:
            if key not in self._live_shared:
                return True
            is_damaged = not state_db.is_sound(CONTENT, self._live.row(key) or {"value": None})
            if is_damaged and (row := self._saved.row(key)) and state_db.is_sound(CONTENT, row):
                self._edits.copy(CONTENT, key_match(key), row, self._image.file, owner, shared=True)
            return False

        self._taken.add(filter(is_missing, keys), owner, shared=True)
