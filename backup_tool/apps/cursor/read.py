"""Finds the editor's chats and reads their messages.

Chats are found by their content, since any list can be incomplete. Each is read from the first place that
has it: the global database, a workspace's database, a store of the agent host or the SDK, or a transcript.

Cursor records no edit or retry; it only stops listing the old messages. So editing the first prompt of a
longer chat looks the same as losing its list.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.cursor import sdk
from backup_tool.apps.cursor.formats.agent_store import host_database, open_host_store
from backup_tool.apps.cursor.formats.composer import Composer
from backup_tool.apps.cursor.formats.early_chats import find_early_chats
from backup_tool.apps.cursor.formats.sidebar import CursorWorkspace, Sidebar, SidebarEntry, read_workspaces
from backup_tool.apps.cursor.formats.state_db import BUBBLE, CHUNK, CONTENT, MCP, ROOT, TABLES, StateDb
from backup_tool.apps.cursor.formats.transcripts import AgentTranscript, file_name, find_transcripts, slug_of
from backup_tool.apps.cursor.layout import HOST_SESSIONS
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat, Relation
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.rows import Table, table_names
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import count_at, object_at, text_at, texts_at
from backup_tool.toolkit.unread import is_real_content, prose_in
from backup_tool.toolkit.vscode import GLOBAL_DATABASE, WORKSPACES, identifier_to_project

READ_WHOLE_BELOW = 64 << 20
"""A smaller database is always read in full, which takes a fraction of a second.

In a larger one, a bubble that is overwritten with just as many bytes is noticed only by `lost --deep`, or
once its chat changes.
"""

_PLACEHOLDER_ID = "empty-state-draft"
_KEYS_WITHOUT_CHAT_TEXT = (
    *("composer.", "composerDraft:", "composerRoot", "composerVirtual", "composerTranscript", "inlineDiff"),
    *("patch-graph:", "bcCachedDetails:", "cloudAgent:", "ai_hashes.", "model-nudge.", MCP),
)
_KEYS_OF_CHATS = (
    *(BUBBLE, CHUNK, "agentKv:", "composerConversationState:", "checkpointId:", "codeBlock", "ofsContent:"),
    *("messageRequestContext:", "localAgentMailboxCursor:"),
)
"""Cursor leaves some of these behind when it deletes a chat."""
_LARGEST_EMPTY_TRANSCRIPT = 1 << 10  # one that failed at once holds only a line about the error


class CursorReader(ChatReader):
    """Reads the chats of Cursor's editor and Agents Window."""

    records_rewinds = False

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        transcripts = find_transcripts(view)
        workspaces = {tree: read_workspaces(tree) for tree in view}
        # A transcript's folder tells its project only by a match with a project that is known.
        known = (workspace.project for own in workspaces.values() for workspace in own.values())
        projects, in_databases, unplaced = defaultdict[str, set[str]](set), set(), []
        for project in filter(None, known):
            projects[slug_of(project)].add(project)
        for tree in view:
            for chat in _chats_in_databases(tree, workspaces[tree], reading):
                in_databases.add(name := file_name(chat.id))
                if chat.project:
                    projects[slug_of(chat.project)].add(chat.project)
                if chat.project or name not in transcripts:
                    yield chat
                else:
                    unplaced.append(chat)
        for chat in unplaced:
            yield replace(chat, project=transcripts[file_name(chat.id)][0].project_among(projects))
        for name in sorted(transcripts.keys() - in_databases):
            transcript = transcripts[name][0]
            with suppress(Unreadable):
                if remnant := _read_transcript(transcript, name, reading):
                    yield replace(remnant, project=transcript.project_among(projects) or remnant.project)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        tree, path = tree_of(view, chat.store), chat.store.path
        if path == GLOBAL_DATABASE:
            with StateDb.open(tree, path) as database:
                yield from Composer(database.content, chat.id).messages()
        elif path.startswith(WORKSPACES):
            yield from find_early_chats(tree, path)[chat.id].messages()
        elif path.startswith(HOST_SESSIONS):
            with open_host_store(tree, chat.id) as store:
                yield from store.messages()
        elif sdk.is_store(path):
            with sdk.open_store(tree, path) as store:
                yield from store.messages()
        else:
            yield from AgentTranscript(tree, path).messages()

    def spending(self, view: View, chat: Chat) -> Spending:
        if chat.store.path != GLOBAL_DATABASE:
            return Spending()
        with StateDb.open(tree_of(view, chat.store), GLOBAL_DATABASE) as database:
            return Composer(database.content, chat.id).spending()


def _chats_in_databases(
    tree: Tree, workspaces: dict[str, CursorWorkspace], reading: Reading
) -> Iterator[Chat]:
    seen = set()
    if GLOBAL_DATABASE in tree.files:
        with suppress(Unreadable), StateDb.open(tree, GLOBAL_DATABASE) as database:
            sidebar, has_messages = Sidebar(database, workspaces), False
            chat_ids = sorted(key.removeprefix(ROOT) for key in database.content.keys(ROOT))
            for chat_id, entry in sidebar.entries(chat_ids):
                if chat := _read_composer(sidebar, chat_id, entry, reading):
                    seen.add(chat.id)
                    has_messages |= chat.messages > 0
                    yield chat
            is_unread = _has_unknown_rows(database, seen) or (not has_messages and _has_content(database))
            if is_unread and GLOBAL_DATABASE not in tree.corrupt:
                reading.not_understood.append(str(tree.root.path / GLOBAL_DATABASE))
    for workspace in workspaces.values():
        if workspace.has_early_chats:
            with suppress(Unreadable):
                yield from _read_early_chats(tree, workspace, skip=seen)
    for path in tree.under(HOST_SESSIONS):
        chat_id = path.removeprefix(HOST_SESSIONS).split("/")[1]
        if path == host_database(chat_id) and chat_id not in seen:
            with suppress(Unreadable):
                if chat := _read_hosted_chat(tree, chat_id, reading):
                    yield chat
    yield from sdk.read_chats(tree, reading)


def _read_composer(sidebar: Sidebar, chat_id: str, entry: SidebarEntry, reading: Reading) -> Chat | None:
    """Read a chat of the global database, unless its fingerprint shows that it has not changed."""
    tree, content, known = sidebar.tree, sidebar.database.content, reading.known.get(chat_id)
    is_hosted, opened_in = host_database(chat_id) in tree.files, sidebar.opened_in.get(chat_id)
    filing = _digest(
        jsontext.dumps([tree.root.key, entry.head, entry.workspace_id, entry.listed, opened_in, is_hosted])
    )
    if known and chat_id in reading.vouched_for and known.store == tree.store(GLOBAL_DATABASE):
        may_be_mended = reading.thorough and known.damage  # by a blob, which names no chat
        if (known.fingerprint.startswith(filing) or known.store_corrupt) and not may_be_mended:
            return known
    composer = Composer(content, chat_id, blobs_elsewhere=is_hosted)
    if composer.raw_root is None or chat_id == _PLACEHOLDER_ID:
        return None
    shape = filing + _digest(composer.raw_root, *composer.chunks.values())
    # The sizes show a bubble that was blanked while the root stayed as it is.
    sizes = content.roll(composer.bubble_prefix)

    def fingerprint_with(missing_blobs: Iterable[str]) -> str:
        return shape + _digest(sizes, jsontext.dumps(sorted(missing_blobs)))

    if known and tree.files[GLOBAL_DATABASE].size >= READ_WHOLE_BELOW:
        # Looking for blobs is slow, so a quick pass assumes that a chat which lacked none still lacks none.
        if not reading.thorough and known.fingerprint == fingerprint_with([]):
            return known
        if known.fingerprint == fingerprint_with(composer.missing_blobs):
            return known
    if not composer.is_draft:
        return _describe_composer(sidebar, composer, entry, fingerprint_with(composer.missing_blobs))
    if composer.is_more_than_a_draft:
        reading.not_understood.append(str(tree.root.path / GLOBAL_DATABASE))
    return None


def _digest(*pieces: bytes | None) -> str:
    return xxh3_64_hexdigest(b"".join((piece or b"") + b"\0" for piece in pieces))


def _describe_composer(sidebar: Sidebar, composer: Composer, entry: SidebarEntry, fingerprint: str) -> Chat:
    tree, root, head = sidebar.tree, composer.root, entry.head
    tally, outline, damage = composer.examine()
    workspace_id = sidebar.workspace_id(composer.id, entry, root)
    newer, older = sorted((root, head), key=lambda record: -(parse_instant(record.get("lastUpdatedAt")) or 0))
    origin = object_at(root, "subagentInfo") or object_at(head, "subagentInfo")
    return replace(
        tree.chat(GLOBAL_DATABASE, composer.id, tally, outline),
        title=as_title(newer.get("name")) or as_title(older.get("name")) or tally.first_prompt,
        project=identifier_to_project(sidebar.identifier(workspace_id, head, root)) if workspace_id else None,
        created=parse_instant(root.get("createdAt") or head.get("createdAt")) or tally.first_time,
        updated=max(parse_instant(newer.get("lastUpdatedAt")) or 0, tally.last_time or 0) or None,
        prompts=max(0, tally.prompts - count_at(origin, "sideChatSeedTurnCount")),
        parent=text_at(origin, "parentComposerId") or None,
        relation=_relation(composer.id, root, origin),
        children=(*texts_at(root, "subagentComposerIds"), *texts_at(root, "subComposerIds")),
        listed=entry.listed,
        archived=head.get("isArchived", root.get("isArchived")) is True,
        place=f"{tree.root.key}/{workspace_id or ''}",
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
    """Say whether there is real content under keys of an unknown kind that name none of these chats."""
    prose = 0
    for key in database.content.keys_except((ROOT, *_KEYS_OF_CHATS, *_KEYS_WITHOUT_CHAT_TEXT)):
        if chat_ids.isdisjoint(key.split(":")):
            prose += prose_in(database.content.json_object(key))
        if is_real_content(prose):
            return True
    return False


def _has_content(database: StateDb) -> bool:
    """Say whether a database has more than settings and empty drafts."""
    if any(map(database.content.get, database.content.keys_except((ROOT, *_KEYS_WITHOUT_CHAT_TEXT)))):
        return True
    others = set(table_names(database.connection)).difference(TABLES)
    if not database.content.exists:  # if the table is there, it has other columns
        others.add(CONTENT)
    return any(not Table(database.connection, name).is_empty() for name in others)


def _read_early_chats(tree: Tree, workspace: CursorWorkspace, skip: Container[str]) -> Iterator[Chat]:
    for chat_id, early in find_early_chats(tree, workspace.database).items():
        if chat_id in skip:
            continue
        entry, tally = early.entry, Tally.of(early.messages())
        yield replace(
            tree.chat(workspace.database, chat_id, tally),
            title=as_title(entry.get("chatTitle") or entry.get("name")) or tally.first_prompt,
            project=workspace.project,
            created=parse_instant(entry.get("createdAt")) or tally.first_time,
            updated=parse_instant(entry.get("lastSendTime") or entry.get("lastUpdatedAt")),
            place=f"{tree.root.key}/{workspace.id}",
        )


def _read_hosted_chat(tree: Tree, chat_id: str, reading: Reading) -> Chat | None:
    path = host_database(chat_id)
    fingerprint = " ".join(tree.files[each].mark for each in tree.under(f"{HOST_SESSIONS}/{chat_id}"))
    if known := reading.unchanged(chat_id, fingerprint, tree.store(path)):
        return known
    with open_host_store(tree, chat_id) as store:
        if not store.blob_ids:
            return None
        chat = store.describe(tree, path, chat_id)
    return replace(
        chat,
        title=as_title(store.meta.get("name")) or chat.title,
        created=parse_instant(store.meta.get("createdAtMs")),
        archived=store.meta.get("isArchived") is True,
        # A chat that began in the global database cannot be opened without its rows there.
        remnant=store.meta.get("origin") != "host-native",
        fingerprint=fingerprint,
    )


def _read_transcript(transcript: AgentTranscript, name: str, reading: Reading) -> Chat | None:
    tree, file = transcript.tree, transcript.tree.files[transcript.path]
    if known := reading.unchanged(name, file.mark, tree.store(file.path)):
        return known
    if chat := transcript.as_remnant(name):
        return replace(chat, fingerprint=file.mark)
    if file.size > _LARGEST_EMPTY_TRANSCRIPT:
        reading.not_understood.append(str(tree.root.path / file.path))
    return None
