"""Lists conversations with no snapshot: by another list's entry, or one made from the conversation."""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.apps.antigravity.conversation import Conversation
from backup_tool.apps.antigravity.indexes import Index, PackedIndex, TableIndex
from backup_tool.apps.antigravity.products import Product, find_products
from backup_tool.apps.antigravity.summary import Summary
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.toolkit import vscode


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    for product in find_products(draft.live):
        # An entry with no conversation can break the whole chat panel.
        own = [chat for chat in chats if product.conversation_paths(chat.id)]
        # Which of its own lists a version goes by is not known for certain, so they are kept in step.
        beside = (index for index in product.candidates if index.tree is product.tree and index.exists)
        for index in dict.fromkeys((*product.in_use, *beside)):
            if missing := [chat for chat in own if index.shows(chat.id) is False]:
                _add_to(index, product, missing, draft)
        for chat in () if product.in_use else own:
            reason = "Antigravity has no list yet; start it once, quit it, and run this again"
            draft.verdicts.setdefault(chat.id, ("unavailable", reason))


def _add_to(index: Index, product: Product, chats: Sequence[Chat], draft: Draft) -> None:
    summaries = {chat.id: _summary(product, chat) for chat in chats}
    entries = {}
    for chat_id, summary in summaries.items():
        kept = (other.raw_summary(chat_id) for other in product.candidates)
        entries[chat_id] = next(filter(None, kept), None) or summary.as_entry()
        draft.verdicts[chat_id] = ("relist", "")
    if isinstance(index, PackedIndex):
        index.plan_summaries(entries, draft)
    elif isinstance(index, TableIndex):
        index.plan_rows({key: summary.as_row(key, entries[key]) for key, summary in summaries.items()}, draft)


def _summary(product: Product, chat: Chat) -> Summary:
    summary = Conversation(product, chat.id).summary
    uri = summary.folder_uri or (vscode.project_to_uri(chat.project) if chat.project else "")
    return replace(summary, title=chat.title, folder_uri=uri, updated=chat.updated)
