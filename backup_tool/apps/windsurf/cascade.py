"""Cascade's chats. Each is one encrypted file, of which only the size and the time can be known.

The editor caches a little of them unencrypted: titles, projects, and each workspace's open chat.
"""

import base64
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.windsurf.layout import CACHE_KEY, CASCADE, OPEN_CHAT, SUMMARIES
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Tally, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.places import uri_to_project
from backup_tool.model.view import Tree, View, once_per_view
from backup_tool.toolkit import cascade_steps, encrypted
from backup_tool.toolkit.editor_state import StateValue
from backup_tool.toolkit.protobuf import Record, byte_fields
from backup_tool.toolkit.vscode import GLOBAL_DATABASE

_CONTENT_PART = "content"
"""Its hash is in stored outlines, so it never changes."""
_UNTITLED = "(encrypted, with no cached title)"
_NO_TEXT = "This chat is encrypted, and only Windsurf can open it."
_CACHED_TEXT = "This chat is encrypted. What follows is from Windsurf's cache, and may be incomplete."


def read_chats(view: View, reading: Reading) -> Iterator[Chat]:
    summaries = _summaries(view)
    for tree in view:
        for path in tree.under(CASCADE):
            if path.count("/") == 1 and path.lower().endswith(".pb"):
                chat_id = path.removeprefix(f"{CASCADE}/").removesuffix(".pb")
                summary = summaries.get(chat_id, Record())
                with suppress(Unreadable):
                    yield _describe(tree, path, chat_id, summary, reading.known.get(chat_id))


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the chats that the editor's cache still names, as after Cascade has dropped its oldest."""
    if not any(tree.under(CASCADE) for tree in view):
        return  # the files are on another computer, as for a remote window
    for tree in view:
        for chat_id, summary in _summaries([tree]).items():
            if chat_id not in present and (title := summary.text(1)):
                project, left = uri_to_project(summary.text(9, 1)), list(_cached_messages(view, chat_id))
                yield Trace(tree, GLOBAL_DATABASE, chat_id, title, project, summary.instant(3), left)


def read_messages(view: View, chat_id: str) -> Iterator[Message]:
    """Yield a notice, and then the chat's messages if it was the open chat of a workspace."""
    cached = list(_cached_messages(view, chat_id))
    yield Message("encrypted", "system", _CACHED_TEXT if cached else _NO_TEXT)
    yield from cached


def _summaries(view: View) -> dict[str, Record]:
    entries = [Record(entry) for listing in _cached(view, SUMMARIES) for entry in listing.payloads(1)]
    entries.sort(key=lambda entry: entry.instant(2, 3) or 0)  # so that each chat's latest summary counts
    return {entry.text(1): entry.child(2) for entry in entries}


def _cached_messages(view: View, chat_id: str) -> Iterator[Message]:
    for number, step in enumerate(once_per_view(view, _steps_by_chat).get(chat_id, [])):
        prompt = cascade_steps.read_prompt(step)
        message = prompt if prompt.text else cascade_steps.read_reply(step)
        if message:
            yield replace(message, id=str(number))


def _describe(tree: Tree, path: str, chat_id: str, summary: Record, known: Chat | None) -> Chat:
    """Describe one chat. The cache forgets chats, so what an earlier snapshot knew is kept."""
    with tree.open(path) as stream:
        head = stream.read(encrypted.HEAD)
    if any(head):
        has, lacks = encrypted.size_marks(head, tree.files[path].size)
        outline = Outline.of(parts=[*has, _CONTENT_PART], missing=lacks)
    else:
        outline = Outline.of(missing=[_CONTENT_PART])
    return replace(
        tree.chat(path, chat_id, Tally(), outline),
        title=as_title(summary.text(1)) or (known.title if known else _UNTITLED),
        project=uri_to_project(summary.text(9, 1)) or (known.project if known else None),
        created=summary.instant(7) or (known.created if known else None),
        updated=tree.files[path].modified,
        listed=None,
        damage=None if any(head) else "its encrypted file is blank",
    )


def _steps_by_chat(view: View) -> dict[str, list[Record]]:
    """Return the longest version of each open chat."""
    chats = [(chat.text(1), byte_fields(chat.payload(2))) for chat in _cached(view, OPEN_CHAT)]
    versions = [(chat_id, [Record(step) for _, step in fields]) for chat_id, fields in chats]
    return dict(sorted(versions, key=lambda version: len(version[1])))


def _cached(view: View, kind: str) -> Iterator[Record]:
    for tree in view:
        for name, value in (StateValue(tree, GLOBAL_DATABASE, CACHE_KEY).document or {}).items():
            if name.startswith(kind) and isinstance(value, str):
                with suppress(ValueError):
                    yield Record(base64.b64decode(value))
