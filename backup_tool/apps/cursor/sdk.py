"""Reads and restores the chats of Cursor's SDK.

Each has a database of blobs like the CLI's. Its name, its project and the id of its state are in an index
that all the agents of one project share.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from backup_tool.apps.cursor.cli import DEFAULT_NAME, plan_lost_blobs
from backup_tool.apps.cursor.formats.agent_store import AgentStore, open_cli_store
from backup_tool.apps.cursor.layout import SDK_STORES
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import as_title
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Table, Text
from backup_tool.system import jsontext
from backup_tool.toolkit.cells import bytes_in, instant_in, text_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.table_target import Template, open_target

_STORE = re.compile(f"{SDK_STORES}/agents/*/store\\.db".replace("*", "[^/]+"))
_INDEX = re.compile(f"{SDK_STORES}/index\\.db".replace("*", "[^/]+"))
_ROWS_OF_AN_AGENT = (
    ("agents", ("agent_id",), "agent_id = CAST(? AS TEXT)"),
    ("runs", ("run_id",), "agent_id = CAST(? AS TEXT)"),
    ("run_events", ("run_id", "seq"), "run_id IN (SELECT run_id FROM runs WHERE agent_id = CAST(? AS TEXT))"),
)
"""Each table of the index, the columns that identify a row, and the condition for one agent's rows."""


def is_store(path: str) -> bool:
    return bool(_STORE.fullmatch(path))


@contextmanager
def open_store(tree: Tree, path: str) -> Iterator[AgentStore]:
    """Open a chat's database, with the facts from its row in the index. Without that it has no state."""
    with open_cli_store(tree, path) as store:
        agent_id, row = text_at(store.meta, "agentId"), None
        if _index_of(path) in tree.files:
            with tree.database(_index_of(path)) as index:
                row = Table(index, "agents").get({"agent_id": Text.of(agent_id)})
        state = jsontext.parse_object(bytes_in(row, "latest_checkpoint_ref_json"))
        facts = {name: text_in(row, name) for name in ("name", "workspace_ref")}
        times = {name: instant_in(row, name) for name in ("created_at", "updated_at")}
        yield replace(store, root_id=text_at(state, "blobId"), meta={"agentId": agent_id, **facts, **times})


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    for path in filter(is_store, tree.under("projects")):
        with suppress(Unreadable), open_store(tree, path) as store:
            if store.root_id:
                yield _describe(tree, path, store, reading)


def read_projects(view: View) -> Iterator[str]:
    """Yield each agent's project. An agent has its prompt stored before it has a state, and so a chat."""
    for tree in view:
        for path in filter(_INDEX.fullmatch, tree.under("projects")):
            with suppress(Unreadable), tree.database(path) as index:
                yield from (text_in(row, "workspace_ref") for row in Table(index, "agents").select())


def plan_restore(saved: Tree, want: Wanted, draft: Draft) -> None:
    """Plan a chat's blobs, which are only ever added, and its rows in the index."""
    chat_id, path, live = want.saved.id, want.saved.store.path, draft.counterpart(saved)
    if path in live.files:
        plan_lost_blobs(saved, path, live, path, chat_id, draft)
    else:
        draft.bring_back(saved, path, chat_id)
    if not want.mode.replaces:
        return
    index = _index_of(path)
    edits = draft.database(live, index).edits
    with saved.database(index) as source:
        for name, columns, condition in _ROWS_OF_AN_AGENT:
            with open_target(live, index, name, draft, Template.of(source)) as target:
                for row in map(target.fit, Table(source, name).select(condition, [Text.of(chat_id)])):
                    target.require(*columns)
                    if target.table.get(match := {column: row[column] for column in columns}) != row:
                        edits.copy(name, match, row, saved.files[index], chat_id)


def _describe(tree: Tree, path: str, store: AgentStore, reading: Reading) -> Chat:
    facts = store.meta
    fingerprint = f"{tree.files[path].mark} {store.root_id} {facts['updated_at']}"
    if known := reading.unchanged(facts["agentId"], fingerprint, tree.store(path)):
        return known
    chat, name = store.describe(tree, path, facts["agentId"]), as_title(facts["name"])
    return replace(
        chat,
        title=chat.title if name in ("", DEFAULT_NAME) else name,
        project=facts["workspace_ref"] or None,
        created=facts["created_at"],
        updated=facts["updated_at"],
        fingerprint=fingerprint,
    )


def _index_of(path: str) -> str:
    return path.rsplit("/", 3)[0] + "/index.db"
