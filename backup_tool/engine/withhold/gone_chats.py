"""Finds a chat that is neither on disk nor in a snapshot, by what still names it."""

import re
from collections.abc import Iterator
from contextlib import suppress

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.naming import tool_in
from backup_tool.engine.views.live import scan
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import RepositoryDamaged, Unreadable
from backup_tool.model.chat import ChatKey
from backup_tool.system import jsontext
from backup_tool.toolkit.prompt_history import is_prompt_history

_CHAT_ID = re.compile(rb'"(?:sessionId|session_id|conversationId)"\s*:\s*"([^"\\]+)"')


def gone_chats_called(name: str, history: History) -> set[ChatKey]:
    """Return the chats with this whole id, which may follow `TOOL:`, in dismissals and prompt histories."""
    only, wanted = tool_in(name), name.strip().lower()
    keys = history.dismissals.chats.union(
        ChatKey(tool, jsontext.decode(chat_id))
        for tool, line in _lines_of_histories(history, only)
        for chat_id in _CHAT_ID.findall(line)
    )
    return {key for key in keys if wanted in (key.id.lower(), str(key).lower())}


def _lines_of_histories(history: History, only: str) -> Iterator[tuple[str, bytes]]:
    """Yield each line of each version of a prompt history, with its tool. `only` names one tool, or none."""
    context, repository = history.context, history.repository
    tools = [tool for tool, app in APPS.items() if only in ("", tool) and not app.allow_list.takes_any_file]
    for app in (app for app in select_apps(context.config.tools) if app.name in tools):
        for tree in scan(context, app, {}):
            for path in filter(is_prompt_history, tree.files):
                with suppress(Unreadable), tree.open(path) as stream:
                    yield from ((app.name, line) for line in stream)
    tables = SnapshotTables(repository)
    for tool in tools:
        entries = (entry for manifest in repository.manifests for entry in tables.files(manifest, tool))
        for blob in {e.blob.digest: e.blob for e in entries if is_prompt_history(e.path)}.values():
            with suppress(RepositoryDamaged), repository.reader.open(blob) as stream:
                yield from ((tool, line) for line in stream)
