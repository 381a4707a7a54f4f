"""Plans a project's new folder in each list, in each conversation's database, and in the project files.

The folder inside an encrypted conversation cannot be changed.
"""

from collections.abc import Sequence
from functools import partial

from backup_tool.apps.antigravity.formats.conversation import ConversationCopy
from backup_tool.apps.antigravity.formats.lists import ProtobufSummaryList
from backup_tool.apps.antigravity.formats.products import Product, find_products
from backup_tool.apps.antigravity.formats.summary import workspace_uris
from backup_tool.apps.antigravity.layout import HISTORY, ID, PROJECTS, TABLE
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.sqlite.rows import Cell, Row, Text
from backup_tool.system import jsontext
from backup_tool.toolkit.cells import bytes_in, text_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.protobuf import replaced

# The fields that hold a folder's URI.
_IN_METADATA = ((1, 1), (1, 2), (7,))
_IN_SUMMARY = ((9, 1), (9, 2), *((17, *path) for path in _IN_METADATA))
_IN_PROJECT = ("projectResources.resources.folderUri", "projectResources.resources.gitFolder.folderUri")


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for product in find_products(mover.draft.live):
        ids = {chat.id for chat in chats} & product.chat_ids
        for chat_id in sorted(ids):
            _relink_conversation(ConversationCopy(product, chat_id), mover)
        if ids:
            _relink_lists(product, ids, mover)


def _relink_conversation(copy: ConversationCopy, mover: Mover) -> None:
    def edit(row: Row) -> tuple[str, Row]:
        data = bytes_in(row, "data")
        return copy.id, {"data": _moved(_IN_METADATA, mover, data)} if data else {}

    if copy.database and copy.database.path not in copy.tree.corrupt:
        mover.rows(copy.tree, copy.database.path, "trajectory_metadata_blob", edit)
    path = f"{PROJECTS}/{copy.summary.project_id}.json"
    mover.rewrite(copy.tree, path, mover.document(copy.tree, path, *_IN_PROJECT), None)


def _relink_lists(product: Product, ids: set[str], mover: Mover) -> None:
    for chat_list in product.all_lists:
        is_editable = not chat_list.unknown_format and chat_list.path not in chat_list.tree.corrupt
        if not is_editable or ids.isdisjoint(chat_list.summaries):
            continue
        if isinstance(chat_list, ProtobufSummaryList):
            changed = {}
            for chat_id in sorted(ids):
                old = chat_list.raw_summary(chat_id)
                if (new := _moved(_IN_SUMMARY, mover, old)) != old:
                    changed[chat_id] = new
                    mover.draft.decide(chat_id, "relink")  # the list is one change, which has only one owner
            chat_list.plan_summaries(changed, mover.draft)
        else:
            mover.rows(chat_list.tree, chat_list.path, TABLE, partial(_edit_row, ids, mover))
    path = f"{product.folder}/{HISTORY}"
    prompts = mover.lines(
        product.tree, path, "workspace", only=lambda line: text_at(line, "conversationId") in ids
    )
    mover.rewrite(product.tree, path, prompts, None)


def _edit_row(ids: set[str], mover: Mover, row: Row) -> tuple[str, Row] | None:
    chat_id = text_in(row, ID).lower()
    cells: dict[str, Cell] = {}
    if summary := bytes_in(row, "raw_summary"):
        cells["raw_summary"] = _moved(_IN_SUMMARY, mover, summary)
    document = {"uris": workspace_uris(row)}
    if mover.relocation.update(document, "uris"):
        cells["workspace_uris"] = Text(jsontext.dumps(document["uris"]))
    return (chat_id, cells) if chat_id in ids else None


def _moved(paths: Sequence[Sequence[int]], mover: Mover, data: bytes) -> bytes:
    """Return a protobuf message with the URIs in these fields moved."""

    def move(uri: bytes) -> bytes:
        place = mover.relocation.moved(uri.decode("utf-8", "replace"))
        return place.encode("utf-8", "replace") if place else uri

    for path in paths:
        data = replaced(data, path, move)
    return data
