"""Finds the editor's chats. They are found by their content, since any list can be incomplete."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from xxhash import xxh3_64

from backup_tool.apps.cursor import early_chats, host_store
from backup_tool.apps.cursor.composer import Composer
from backup_tool.apps.cursor.sidebar import Entry, Sidebar, Workspace, read_workspaces
from backup_tool.apps.cursor.state_db import BUBBLE, CHUNK, CONTENT, HEADERS, ITEMS, ROOT, StateDb
from backup_tool.apps.cursor.transcripts import file_name, find_transcripts, slug_of
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, OutlineRef, Relation, as_title
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Table, table_names
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import count_at, object_at, text_at, texts_at
from backup_tool.toolkit.unread import is_real_content, prose_in

READ_WHOLE_BELOW = 64 << 20
"""A smaller database is always read in full, which takes a fraction of a second."""

_PLACEHOLDER = "empty-state-draft"
_NOT_CHAT_TEXT = (
    "composer.",
    "composerDraft:",
    "composerRoot",
    "composerVirtual",
    "composerTranscript",
    "inlineDiff",
    "patch-graph:",
    "bcCachedDetails:",
    "cloudAgent:",
    "ai_hashes.",
    "model-nudge.",
)
_OF_CHATS = (
    *(BUBBLE, CHUNK, "agentKv:", "composerConversationState:", "checkpointId:", "codeBlock", "ofsContent:"),
    *("messageRequestContext:", "localAgentMailboxCursor:"),
)
"""The families that belong to a chat. Cursor leaves some behind when it deletes one."""
_LARGEST_EMPTY_TRANSCRIPT = 1 << 10  # one that failed at once holds only a line about the error


def read_chats(view: View, reading: Reading) -> Iterator[Chat]:
    transcripts = find_transcripts(view)
    workspaces = {tree: read_workspaces(tree) for tree in view}
    projects = {slug_of(w.project): w.project for ws in workspaces.values() for w in ws.values() if w.project}
    in_databases = set()
    for tree in view:
        for chat in _chats_in_databases(tree, workspaces[tree], reading):
            in_databases.add(name := file_name(chat.id))
            if chat.project:
                projects.setdefault(slug_of(chat.project), chat.project)
            elif name in transcripts:
                chat = replace(chat, project=projects.get(transcripts[name][0].slug.lower()))
            yield chat
    for name in sorted(transcripts.keys() - in_databases):
        transcript = transcripts[name][0]
        project = projects.get(transcript.slug.lower())
        with suppress(Unreadable):
            if remnant := transcript.as_chat(
                transcript.tree.root.tool, name, project, reading.known.get(name)
            ):
                yield remnant
            elif transcript.tree.files[transcript.path].size > _LARGEST_EMPTY_TRANSCRIPT:
                reading.not_understood.append(str(transcript.tree.root.path / transcript.path))


def _chats_in_databases(tree: Tree, workspaces: dict[str, Workspace], reading: Reading) -> Iterator[Chat]:
    seen = set()
    if vscode.GLOBAL_DATABASE in tree.files:
        with suppress(Unreadable), StateDb.open(tree, vscode.GLOBAL_DATABASE) as database:
            sidebar, readable = Sidebar(tree, database, workspaces), False
            for key in sorted(database.content.keys(ROOT)):
                if chat := _read_chat(sidebar, key.removeprefix(ROOT), reading):
                    seen.add(chat.id)
                    readable = readable or chat.messages > 0
                    yield chat
            is_unread = _has_unknown_rows(database, seen) or (not readable and _has_content(database))
            if is_unread and vscode.GLOBAL_DATABASE not in tree.corrupt:
                reading.not_understood.append(str(tree.root.path / vscode.GLOBAL_DATABASE))
    for workspace in workspaces.values():
        if workspace.has_content:
            with suppress(Unreadable):
                yield from (chat for chat in early_chats.read_chats(tree, workspace) if chat.id not in seen)
    yield from host_store.read_chats(tree, reading, skip=seen)


def _read_chat(sidebar: Sidebar, chat_id: str, reading: Reading) -> Chat | None:
    tree, known = sidebar.tree, reading.known.get(chat_id)
    if known and chat_id in reading.vouched_for and known.store == tree.store(vscode.GLOBAL_DATABASE):
        return known
    entry = sidebar.entry(chat_id)
    hosted = host_store.database_of(chat_id) in tree.files
    composer = Composer(sidebar.database.content, chat_id, blobs_elsewhere=hosted)
    if composer.raw_root is None or chat_id == _PLACEHOLDER:
        return None
    filing = [tree.root.key, entry.head, entry.workspace, entry.listed, sidebar.opened_in(chat_id), hosted]
    shape = _digest(
        composer.raw_root, *composer.chunks.values(), jsontext.dumps(filing), composer.bubble_roll()
    )
    if tree.files[vscode.GLOBAL_DATABASE].size < READ_WHOLE_BELOW:
        known = None
    sizes = composer.bubble_roll(with_sizes=True)  # a bubble can be blanked while the root stays as it is
    if known and not reading.thorough and known.fingerprint == shape + _digest(sizes, b"[]"):
        return known
    fingerprint = shape + _digest(sizes, jsontext.dumps(sorted(composer.missing_blobs)))
    if known and known.fingerprint == fingerprint:
        return known
    if not composer.is_draft:
        return _describe(sidebar, composer, entry, fingerprint)
    if composer.is_more_than_a_draft:
        reading.not_understood.append(str(tree.root.path / vscode.GLOBAL_DATABASE))
    return None


def _describe(sidebar: Sidebar, composer: Composer, entry: Entry, fingerprint: str) -> Chat:
    tree, root, head = sidebar.tree, composer.root, entry.head
    tally, outline, damage = composer.examine()
    workspace = sidebar.owner(composer.id, entry, root)
    identifier = sidebar.identifier(workspace, head, root) if workspace else {}
    records = sorted((root, head), key=lambda record: -(parse_instant(record.get("lastUpdatedAt")) or 0))
    origin = object_at(root, "subagentInfo") or object_at(head, "subagentInfo")
    archived = head.get("isArchived", root.get("isArchived")) is True
    return Chat(
        tool=tree.root.tool,
        id=composer.id,
        store=tree.store(vscode.GLOBAL_DATABASE),
        outline=OutlineRef.to(outline),
        title=as_title(records[0].get("name")) or as_title(records[1].get("name")) or tally.first_prompt,
        project=vscode.identifier_to_project(identifier),
        created=parse_instant(root.get("createdAt") or head.get("createdAt")) or tally.first_time,
        updated=max(parse_instant(records[0].get("lastUpdatedAt")) or 0, tally.last_time or 0) or None,
        prompts=max(0, tally.prompts - count_at(origin, "sideChatSeedTurnCount")),
        messages=len(tally.ids),
        parent=text_at(origin, "parentComposerId") or None,
        relation=_relation(composer.id, root, origin),
        children=(*texts_at(root, "subagentComposerIds"), *texts_at(root, "subComposerIds")),
        listed=entry.listed,
        archived=archived,
        place=f"{tree.root.key}/{workspace or ''}",
        damage=damage,
        has_unread_content=composer.has_unread_bubbles(tally),
        fingerprint=fingerprint,
    )


def _relation(chat_id: str, root: Json, origin: Json) -> Relation | None:
    if root.get("isBestOfNSubcomposer") is True:
        return "best-of-n"
    if text_at(origin, "subagentTypeName") == "side-chat":
        return "side-chat"
    return "subagent" if text_at(origin, "parentComposerId") or chat_id.startswith("task-") else None


def _has_unknown_rows(database: StateDb, chat_ids: set[str]) -> bool:
    """Say whether there is real content under keys of an unknown family that name none of these chats."""
    prose = 0
    for key in database.content.keys_except((ROOT, *_OF_CHATS, *_NOT_CHAT_TEXT)):
        if chat_ids.isdisjoint(key.split(":")):
            prose += prose_in(database.content.json_object(key))
        if is_real_content(prose):
            return True
    return False


def _has_content(database: StateDb) -> bool:
    """Whether there is more here than settings and empty drafts."""
    if any(database.content.get(key) for key in database.content.keys_except((ROOT, *_NOT_CHAT_TEXT))):
        return True
    others = set(table_names(database.connection)) - {ITEMS, HEADERS, "remoteAgentHeaders"}
    if database.content.exists:
        others.discard(CONTENT)
    return any(not Table(database.connection, name).is_empty() for name in others)


def _digest(*pieces: bytes | None) -> str:
    digest = xxh3_64()
    for piece in pieces:
        digest.update(piece or b"")
        digest.update(b"\0")
    return digest.hexdigest()
