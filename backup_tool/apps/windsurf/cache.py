"""What the editor remembers of Cascade's chats unencrypted: titles, and each workspace's open chat."""

import base64
from collections.abc import Iterator
from contextlib import suppress

from backup_tool.model.view import View, once_per_view
from backup_tool.toolkit.editor_state import StateValue
from backup_tool.toolkit.protobuf import Record, byte_fields
from backup_tool.toolkit.vscode import GLOBAL_DATABASE

KEY = "codeium.windsurf"
_SUMMARIES, _OPEN_CHAT = "windsurf.state.cachedTrajectorySummaries", "windsurf.state.cachedActiveTrajectory"
MEMBERS = (_SUMMARIES, _OPEN_CHAT)
"""The other members of the value may hold the API key."""


def summaries(view: View) -> dict[str, Record]:
    """Return the latest protobuf summary of each chat, by its id."""
    entries = [Record(entry) for listing in _records(view, _SUMMARIES) for entry in listing.payloads(1)]
    entries.sort(key=lambda entry: entry.instant(2, 3) or 0)
    return {entry.text(1): entry.child(2) for entry in entries}


def steps(view: View, chat_id: str) -> list[Record]:
    """Return a chat's steps. There are none unless it was the open chat of a workspace."""
    return once_per_view(view, _steps_by_chat).get(chat_id, [])


def _steps_by_chat(view: View) -> dict[str, list[Record]]:
    """Return the longest version of each open chat."""
    chats = [(chat.text(1), byte_fields(chat.payload(2))) for chat in _records(view, _OPEN_CHAT)]
    versions = [(chat_id, [Record(step) for _, step in fields]) for chat_id, fields in chats]
    return dict(sorted(versions, key=lambda version: len(version[1])))


def _records(view: View, kind: str) -> Iterator[Record]:
    for tree in view:
        for name, value in (StateValue(tree, GLOBAL_DATABASE, KEY).document or {}).items():
            if name.startswith(kind) and isinstance(value, str):
                with suppress(ValueError):
                    yield Record(base64.b64decode(value))
