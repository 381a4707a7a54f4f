"""Reads and restores the command-line chats. Each is a folder with a database, and there is no list."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from posixpath import basename, dirname

from backup_tool.apps.cursor.formats.agent_store import META_ROW, open_cli_store
from backup_tool.apps.cursor.formats.blobs import is_intact
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import Message, as_title
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.outline import Mode
from backup_tool.model.stores import AllowList, Database
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.rows import Table, Text
from backup_tool.system import jsontext
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.table_target import Template, open_target
from backup_tool.toolkit.vscode import hashed

DEFAULT_NAME = "New Agent"


class CursorCliReader(ChatReader):
    """Reads the chats of the command-line agent."""

    records_rewinds = False

    def __init__(self, allow_list: AllowList) -> None:
        self._allow_list = allow_list

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            for path in tree.files:
                if isinstance(rule := self._allow_list.rule_for(path), Database) and not rule.is_unknown:
                    with suppress(Unreadable):
                        if chat := _read_chat(tree, path, reading):
                            yield chat

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        with open_cli_store(tree_of(view, chat.store), chat.store.path) as store:
            yield from store.messages()


def _read_chat(tree: Tree, path: str, reading: Reading) -> Chat | None:
    folder = dirname(path)
    chat_id = basename(folder)
    fingerprint = " ".join(tree.files[name].mark for name in tree.under(folder))
    if known := reading.unchanged(chat_id, fingerprint, tree.store(path)):
        return known
    with open_cli_store(tree, path) as store:
        if not store.root_id and not store.blob_ids:
            return None
        chat = store.describe(tree, path, chat_id)
    facts = tree.json_object(f"{folder}/meta.json")
    title, name = as_title(facts.get("title")), as_title(store.meta.get("name"))
    return replace(
        chat,
        title=next((each for each in (title, name) if each not in ("", DEFAULT_NAME)), chat.title or name),
        project=text_at(facts, "cwd") or None,
        created=parse_instant(store.meta.get("createdAt") or facts.get("createdAtMs")),
        updated=parse_instant(facts.get("updatedAtMs")) or chat.updated,
        has_unread_content=chat.has_unread_content or not (store.root_id or chat.messages),
        fingerprint=fingerprint,
    )


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        if want.alias or want.mode is Mode.DIVERGED:
            _plan_copy(tree, want, draft)
            continue
        if want.live:
            live, target = tree_of(draft.live, want.live.store), want.live.store.path
            if want.mode is Mode.FILL:
                plan_lost_blobs(tree, path, live, target, chat_id, draft)
            else:
                draft.put(live, target, tree.files[path], chat_id)
        if want.live is None or want.live.store.path == path:
            # The database goes last, as it is what makes the folder a chat.
            for other in sorted(tree.under(dirname(path)), key=lambda name: name == path):
                draft.bring_back(tree, other, chat_id, replace=want.mode.replaces)


def _plan_copy(saved: Tree, want: Wanted, draft: Draft) -> None:
    """Plan a saved chat under another id, in a folder beside the one that has the chat now."""
    chat, alias = want.saved, want.alias or Alias.for_copy(want.saved)
    folder = dirname(chat.store.path)
    facts = saved.json_object(f"{folder}/meta.json")
    earlier = next(
        (t.store(p) for t in draft.live for p in t.files if p.endswith(f"/{alias.id}/store.db")), None
    )
    live, beside = draft.counterpart(saved), folder
    if store := earlier or (want.live.store if want.live else None):
        live, beside = tree_of(draft.live, store), dirname(store.path)
        facts |= {name: cwd for name, cwd in live.json_object(f"{beside}/meta.json").items() if name == "cwd"}
    target = f"{dirname(beside)}/{alias.id}"
    if not want.alias:
        if earlier and draft.was_there(live, earlier.path):
            with open_cli_store(live, earlier.path) as copy:
                outline = copy.describe(live, earlier.path, alias.id).outline.load()
            draft.copied_before(chat.id, alias.id, is_whole=outline.holds(chat.outline.load()))
            return
        draft.copied(chat.id, alias.id)
    if facts:
        content = Generated.of(jsontext.dumps(facts | {"title": alias.title}))
        draft.put(live, f"{target}/meta.json", content, alias.id)
    if (prompts := f"{folder}/prompt_history.json") in saved.files:
        draft.bring_back(saved, prompts, alias.id, replace=True, to=(live, f"{target}/{basename(prompts)}"))
    _plan_rows_as(alias, saved, chat.store.path, live, f"{target}/store.db", draft)


def _plan_rows_as(alias: Alias, saved: Tree, path: str, live: Tree, target: str, draft: Draft) -> None:
    edits = draft.database(live, target).edits
    with (
        saved.database(path) as source,
        open_cli_store(saved, path) as store,
        open_target(live, target, "blobs", draft, Template.of(source)) as blobs,
    ):
        blobs.require("id", "data")
        for row in Table(source, "blobs").select():
            if blobs.table.get({"id": row["id"]}) != row:
                edits.copy("blobs", {"id": row["id"]}, row, saved.files[path], alias.id)
        meta = jsontext.dumps(store.meta | {"agentId": alias.id, "name": alias.title})
        edits.put("meta", META_ROW, {**META_ROW, "value": Text.of(meta.hex())}, alias.id)


def plan_lost_blobs(saved: Tree, path: str, live: Tree, target: str, chat_id: str, draft: Draft) -> None:
    file = saved.files[path]
    with open_cli_store(live, target) as current, saved.database(path) as connection:
        for row in Table(connection, "blobs").select():
            data = current.fetch(blob_id := str(row["id"]))
            if data is None or (is_intact(blob_id, bytes_in(row, "data")) and not is_intact(blob_id, data)):
                draft.database(live, target).edits.copy("blobs", {"id": row["id"]}, row, file, chat_id)


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    by_hash = {hashed(old): new for old, new in mover.relocation.pairs}
    recorded = {
        (tree, basename(dirname(path))): text_at(tree.json_object(path), "cwd")
        for tree in mover.draft.live
        for path in tree.under("chats")
        if path.endswith("/meta.json")
    }
    for chat in chats:
        tree, old = tree_of(mover.draft.live, chat.store), dirname(chat.store.path)
        top, project_hash, *_ = old.split("/")
        # An older chat does not record its project, so only the hash can tell.
        project = mover.relocation.project(chat.project) if chat.project else by_hash.get(project_hash)
        if project:
            _move(tree, old, _chat_folder(project, chat) if top == "chats" else old, chat.id, mover)
        elif top == "chats":  # an interrupted run may have left some of its files behind
            project = chat.project or recorded.get((tree, chat.id), "")
            if earlier := mover.relocation.origin(project):
                _move(tree, _chat_folder(earlier, chat), _chat_folder(project, chat), chat.id, mover)


def _move(tree: Tree, old: str, new: str, owner: str, mover: Mover) -> None:
    facts = {f"{old}/meta.json": mover.document(tree, f"{old}/meta.json", "cwd")}
    mover.move(tree, with_folder(tree.under(old), old, new), owner, facts)


def _chat_folder(project: str, chat: Chat) -> str:
    return f"chats/{hashed(project)}/{chat.id}"
