"""Plans a new chat: a rollout, its name, and the row that lists it.

The rollout has the legacy layout, which Codex displays without any rows in its database of history.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from uuid import uuid4

from backup_tool.apps.codex import index, layout
from backup_tool.apps.codex.home import CodexHome, homes
from backup_tool.apps.codex.providers import Providers
from backup_tool.apps.codex.relist import IndexPlanner
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.new_chat import NewChat
from backup_tool.sqlite.rows import Table
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso
from backup_tool.toolkit.cells import text_in

_KINDS = {"user": ("input_text", "user_message"), "assistant": ("output_text", "agent_message")}


def plan_new_chat(new: NewChat, draft: Draft) -> Chat:
    home, chat_id = homes(draft.live)[0], str(uuid4())
    start = time.strftime("%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S", time.localtime(new.start / 1000))
    path = f"sessions/{start}-{chat_id}.jsonl"
    meta = {
        "id": chat_id,
        "timestamp": to_iso(new.start),
        "cwd": new.project,
        "originator": "chatbak",
        "cli_version": "0.0.0",
        "source": "cli",
        "model_provider": _provider_in_use(home),
    }
    draft.put(home.tree, path, Generated.of_lines(_records(new, meta)), chat_id)
    if names := draft.file_list(home.tree, layout.NAMES, index.NAMES_SHAPE):
        names.set(chat_id, {"id": chat_id, "thread_name": new.title, "updated_at": to_iso(new.time)}, chat_id)
    chat = new.stored_as(home.tree, path, chat_id)
    with ExitStack() as stack:
        IndexPlanner(home, home, draft, stack).plan_row(chat, meta, chat_id, path, new.title)
    return chat


def _records(new: NewChat, meta: Json) -> Iterator[Json]:
    """Yield each message twice: the model is sent the items, and the window shows the events."""
    yield {"timestamp": meta["timestamp"], "type": "session_meta", "payload": meta}
    for message in new.messages():
        (part, event), stamp = _KINDS[message.role], {"timestamp": to_iso(message.time)}
        item = {"type": "message", "role": message.role, "content": [{"type": part, "text": message.text}]}
        yield stamp | {"type": "response_item", "payload": item}
        yield stamp | {"type": "event_msg", "payload": {"type": event, "message": message.text}}


def _provider_in_use(home: CodexHome) -> str:
    """Return the provider of models that Codex runs with, as its picker hides the chats of any other."""
    return Providers(home).configured or _provider_of_latest_chat(home) or "openai"


def _provider_of_latest_chat(home: CodexHome) -> str:
    """Tell from the index, since the provider can also be set on the command line."""
    if (path := home.database(layout.STATE)) and path not in home.databases.corrupt:
        with home.databases.database(path) as connection:
            threads = Table(connection, layout.THREADS)
            if "updated_at" in threads.columns:
                for row in threads.select("1 ORDER BY updated_at DESC LIMIT 1"):
                    return text_in(row, "model_provider")
    return ""
