"""Reads Windsurf's chats of both kinds, and puts them back."""

from collections.abc import Iterator, Sequence

from backup_tool.apps.windsurf import cascade, devin, layout
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import Message
from backup_tool.model.outline import Mode
from backup_tool.model.view import View, tree_of


class WindsurfReader(ChatReader):
    """Reads Cascade's chats and Devin Desktop's sessions."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        yield from cascade.read_chats(view, reading)
        for tree in view:
            yield from devin.read_chats(tree, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        if chat.store.path.startswith(layout.DEVIN):
            return devin.read_messages(devin.log_at(tree_of(view, chat.store), chat.store.path))
        return cascade.read_messages(view, chat.id)


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        live = tree_of(draft.live, want.live.store) if want.live else draft.counterpart(tree)
        overwrite = want.mode is Mode.OVERWRITE
        if path.startswith(layout.DEVIN):
            saved_log, live_log = devin.log_at(tree, path), devin.log_at(live, path)
            is_refilled = not overwrite and saved_log.refill(live_log, draft, chat_id)
            if not is_refilled and not saved_log.restore(live_log, draft, chat_id, overwrite=overwrite):
                draft.conflict(chat_id)
        else:  # an encrypted file gets the same bytes under the same name
            is_blank = bool(want.live and want.live.damage and not want.saved.damage)
            draft.bring_back(tree, path, chat_id, replace=overwrite or is_blank, to=(live, path))
