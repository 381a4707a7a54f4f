"""Plans the restore of Windsurf's chats. An encrypted file gets the same bytes under the same name."""

from collections.abc import Sequence

from backup_tool.apps.windsurf import devin
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.view import View, tree_of


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        live = tree_of(draft.live, want.live.store) if want.live else draft.counterpart(tree)
        overwrite = want.mode is Mode.OVERWRITE
        if path.startswith(devin.FOLDER):
            saved_log, live_log = devin.log_at(tree, path), devin.log_at(live, path)
            is_refilled = not overwrite and saved_log.refill(live_log, draft, chat_id)
            if not is_refilled and not saved_log.restore(live_log, draft, chat_id, overwrite=overwrite):
                draft.conflict(chat_id)
        else:
            is_blank = bool(want.live and want.live.damage and not want.saved.damage)
            draft.bring_back(tree, path, chat_id, replace=overwrite or is_blank, to=(live, path))
