"""Finds Windsurf's chats and reads what can be read of them.

A Cascade chat is one encrypted file, of which only the size and the time can be known. Its title and
project come from the editor's cache. Devin Desktop's sessions are plain text.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.windsurf import cache, devin
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, as_title
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.places import uri_to_project
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.toolkit import cascade_steps, encrypted
from backup_tool.toolkit.fields import object_at
from backup_tool.toolkit.protobuf import Record

CASCADE = "cascade"

_CONTENT_PART = "content"
"""Its hash is in stored outlines, so it never changes."""
_UNTITLED = "(encrypted, with no cached title)"
_NO_TEXT = "This chat is encrypted, and only Windsurf can open it."
_CACHED_TEXT = "This chat is encrypted. What follows is from Windsurf's cache, and may be incomplete."


class WindsurfReader(ChatReader):
    """Reads Cascade's chats and Devin Desktop's sessions."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        summaries = cache.summaries(view)
        for tree in view:
            for path in tree.under(CASCADE):
                if path.count("/") == 1 and path.lower().endswith(".pb"):
                    with suppress(Unreadable):
                        yield _read_cascade_chat(tree, path, summaries, reading)
            for path in tree.under(devin.FOLDER):
                with suppress(Unreadable):
                    if path.endswith(".ndjson") and (chat := _read_devin_chat(tree, path, reading)):
                        yield chat

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        if chat.store.path.startswith(devin.FOLDER):
            yield from devin.read_messages(devin.log_at(tree_of(view, chat.store), chat.store.path))
            return
        steps = cache.steps(view, chat.id)
        yield Message("encrypted", "system", _CACHED_TEXT if steps else _NO_TEXT)
        for number, step in enumerate(steps):
            prompt = cascade_steps.read_prompt(step)
            message = prompt if prompt.text else cascade_steps.read_reply(step)
            if message:
                yield replace(message, id=str(number))


def _read_cascade_chat(tree: Tree, path: str, summaries: Mapping[str, Record], reading: Reading) -> Chat:
    file, chat_id = tree.files[path], path.removeprefix(f"{CASCADE}/").removesuffix(".pb")
    with tree.open(path) as stream:
        head = stream.read(encrypted.HEAD)
    if any(head):
        has, lacks = encrypted.size_marks(head, file.size)
        has.add(_CONTENT_PART)
    else:
        has, lacks = set(), {_CONTENT_PART}
    # The cache forgets chats, so what an earlier snapshot knew is kept.
    summary, known = summaries.get(chat_id, Record()), reading.known.get(chat_id)
    return Chat(
        tool=tree.root.tool,
        id=chat_id,
        store=tree.store(path),
        outline=OutlineRef.to(Outline.of((), (), has, lacks)),
        title=as_title(summary.text(1)) or (known.title if known else _UNTITLED),
        project=uri_to_project(summary.text(9, 1)) or (known.project if known else None),
        created=summary.instant(7) or (known.created if known else None),
        updated=file.modified_ns // 1_000_000,
        listed=None,
        damage=None if any(head) else "its encrypted file is blank",
    )


def _read_devin_chat(tree: Tree, path: str, reading: Reading) -> Chat | None:
    file, chat_id = tree.files[path], path.removeprefix(f"{devin.FOLDER}/").removesuffix(".ndjson")
    log = devin.log_at(tree, path)
    chat = reading.unchanged(chat_id, file.mark, tree.store(path)) or devin.describe(log, chat_id)
    if chat.messages or chat.damage:
        return chat
    if file.size and not any(object_at(record, "notification") for record in log):
        reading.not_understood.append(str(tree.root.path / path))
    return None
