"""Changes the folders in each list, in each conversation's database, and in the project files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from backup_tool.apps.antigravity.conversation import Conversation
from backup_tool.apps.antigravity.indexes import ID, TABLE, PackedIndex
from backup_tool.apps.antigravity.products import HISTORY, PROJECTS, Product, find_products
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.sqlite.rows import Cell, Row, Text
from backup_tool.system import jsontext
from backup_tool.toolkit.cells import bytes_in, text_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.protobuf import replaced

_IN_METADATA = ((1, 1), (1, 2), (7,))
_IN_SUMMARY = ((9, 1), (9, 2), *((17, *path) for path in _IN_METADATA))
_IN_PROJECT = ("projectResources.resources.folderUri", "projectResources.resources.gitFolder.folderUri")


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for product in find_products(mover.draft.live):
        ids = {chat.id for chat in chats} & product.chat_ids
        for chat_id in sorted(ids):
            _relink_conversation(Conversation(product, chat_id), mover)
        if ids:
            _relink_lists(product, ids, mover)


def _relink_conversation(copy: Conversation, mover: Mover) -> None:
    def edit(row: Row) -> tuple[str, Row]:
        data = bytes_in(row, "data")
        return copy.id, {"data": _moved(_IN_METADATA, mover, data)} if data else {}

    if copy.database and copy.database.path not in copy.tree.corrupt:
        mover.rows(copy.tree, copy.database.path, "trajectory_metadata_blob", edit)
    path = f"{PROJECTS}/{copy.summary.project_id}.json"
    mover.rewrite(copy.tree, path, mover.document(copy.tree, path, *_IN_PROJECT), None)


def _relink_lists(product: Product, ids: set[str], mover: Mover) -> None:
    for index in product.candidates:
        if not ids & index.summaries.keys() or index.objection or index.path in index.tree.corrupt:
            continue
        if isinstance(index, PackedIndex):
            edited = {
                chat_id: _moved(_IN_SUMMARY, mover, index.raw_summary(chat_id)) for chat_id in sorted(ids)
            }
            changed = {
                chat_id: data for chat_id, data in edited.items() if data != index.raw_summary(chat_id)
            }
            index.plan_summaries(changed, mover.draft)
            for chat_id in changed:  # the list is one change, with one owner
                mover.draft.verdicts[chat_id] = ("relink", "")
        else:
            mover.rows(index.tree, index.path, TABLE, partial(_edit_row, ids, mover))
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
    with suppress(ValueError):
        document = {"uris": jsontext.loads(bytes_in(row, "workspace_uris"))}
        if mover.relocation.update(document, "uris"):
            cells["workspace_uris"] = Text(jsontext.dumps(document["uris"]))
    return (chat_id, cells) if chat_id in ids else None


def _moved(paths: Sequence[Sequence[int]], mover: Mover, data: bytes) -> bytes:
    def move(uri: bytes) -> bytes:
        place = mover.relocation.moved(uri.decode("utf-8", "replace"))
        return place.encode("utf-8", "replace") if place else uri

    for path in paths:
        data = replaced(data, path, move)
    return data
