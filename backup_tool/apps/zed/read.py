"""Finds Zed's chats and reads their messages.

Zed keeps no record of an edited prompt, so an edit looks like a loss. The threads of external agents are
in those agents' own stores. A thread that is in two data folders counts once, as the fuller copy.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.zed import layout, text_threads, thread_json, threads
from backup_tool.apps.zed.sidebar import ChannelSidebars, Listing, folders_in
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.rows import Row, Table, row_digest, table_names
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.fields import count_at, object_at, objects_at, text_at

_UNREAD_MESSAGE = "whatever it holds"
"""Stands for messages that Zed can read and chatbak cannot, so that no restore replaces them.

Its hash is in stored outlines, so it never changes.
"""
_REMOTE = "remote://"
"""Marks a folder on another machine, so that `doctor` and `relink` do not look for it here."""


class ZedReader(ChatReader):
    """Reads the agent's threads, and the text threads that came before them."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            yield from _read_threads(tree, reading)
            yield from text_threads.read_chats(tree, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        tree = tree_of(view, chat.store)
        if chat.store.path == layout.THREADS_DATABASE:
            yield from thread_json.messages(threads.read_thread(tree, chat.id))
        else:
            yield from text_threads.TextThread(tree, chat.store.path).messages()

    def spending(self, view: View, chat: Chat) -> Spending:
        if chat.store.path != layout.THREADS_DATABASE:
            return Spending()
        usage = object_at(threads.read_thread(tree_of(view, chat.store), chat.id), "cumulative_token_usage")
        cached = count_at(usage, "cache_read_input_tokens") + count_at(usage, "cache_creation_input_tokens")
        return Spending(count_at(usage, "input_tokens"), count_at(usage, "output_tokens"), cached)


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the threads of Zed's own agent that only a sidebar still names."""
    for tree in view:
        for path, rows in ChannelSidebars(tree).channels.items():
            for thread_id, row in rows.items():
                title = text_in(row, "title")
                if thread_id and title and thread_id not in present and not row.get("agent_id"):
                    project = next(iter(folders_in(row)), None)
                    yield Trace(tree, path, thread_id, title, project, instant_in(row, "updated_at"))


def _read_threads(tree: Tree, reading: Reading) -> Iterator[Chat]:
    if layout.THREADS_DATABASE not in tree.files:
        lmdb_files = (path for path in tree.under("threads") if path.endswith("/data.mdb"))
        reading.not_understood.extend(str(tree.root.path / path) for path in lmdb_files)
        return
    sidebars = ChannelSidebars(tree)
    with suppress(Unreadable), tree.database(layout.THREADS_DATABASE) as connection:
        if not set(threads.COLUMNS) <= set(Table(connection, layout.THREADS).columns):
            if table_names(connection):
                reading.not_understood.append(str(tree.root.path / layout.THREADS_DATABASE))
            return
        is_history_broken = not sidebars.channels and threads.with_bad_times(connection)
        for row in threads.read_rows(connection):
            listing = Listing(listed=False) if is_history_broken else sidebars.listing(row)
            if chat := _read_thread(tree, row, listing, reading):
                yield chat


def _read_thread(tree: Tree, row: Row, listing: Listing, reading: Reading) -> Chat | None:
    chat_id, store = text_in(row, "id"), tree.store(layout.THREADS_DATABASE)
    fingerprint = row_digest(row) + xxh3_64_hexdigest(ascii(listing).encode())
    if known := reading.unchanged(chat_id, fingerprint, store):
        return known
    content = threads.unpack(row)
    tally = Tally.of(thread_json.messages(content.thread))
    if not tally.ids and not content.damage:
        if not content.thread["messages"]:
            return None
        content = threads.UNKNOWN_FORMAT
    folders, parent = listing.folders or folders_in(row), text_in(row, "parent_id") or None
    began_in = next(iter(objects_at(content.thread, "initial_project_snapshot", "worktree_snapshots")), None)
    project = folders[0] if folders else text_at(began_in, "worktree_path")
    if project and listing.is_remote:
        project = _REMOTE + project
    outline = Outline.of([_UNREAD_MESSAGE]) if content.may_be_sound else None
    return replace(
        tree.chat(layout.THREADS_DATABASE, chat_id, tally, outline),
        title=as_title(listing.title or text_in(row, "summary")) or tally.first_prompt,
        project=project or None,
        branch=text_at(began_in, "git_state", "current_branch") or None,
        created=instant_in(row, "created_at"),
        updated=instant_in(row, "updated_at"),
        parent=parent,
        relation="subagent" if parent else None,
        listed=listing.listed,
        archived=listing.archived,
        place="\n".join((store.root, *folders)),
        damage=content.damage,
        has_unread_content=content is threads.UNKNOWN_FORMAT,
        fingerprint=fingerprint,
    )
