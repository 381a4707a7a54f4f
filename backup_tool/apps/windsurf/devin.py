"""A Devin Desktop session: a plain log of Agent Client Protocol notifications. It names no project."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from backup_tool.apps.windsurf.layout import DEVIN
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat
from backup_tool.model.message import ContentIds, Message, Tally, ToolCall, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, object_at, text_at
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.unread import is_known, unknown_message

_SPEECH = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call")


def log_at(tree: Tree, path: str) -> RecordFile:
    return RecordFile(tree, path, ids_at("id"), known_by=["notification"])


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    for path in (path for path in tree.under(DEVIN) if path.endswith(".ndjson")):
        file, chat_id = tree.files[path], path.removeprefix(f"{DEVIN}/").removesuffix(".ndjson")
        log = log_at(tree, path)
        with suppress(Unreadable):
            chat = reading.unchanged(chat_id, file.mark, tree.store(path)) or _describe(log, chat_id)
            if chat.messages or chat.damage:
                yield chat
            elif file.size and not any(object_at(record, "notification") for record in log):
                reading.not_understood.append(str(tree.root.path / path))


def read_messages(records: Iterable[Json]) -> Iterator[Message]:
    """Join consecutive chunks of one kind into a message. The first gives its id, as more may come."""
    ids, updates = ContentIds(), (object_at(record, "notification") for record in records)
    for (kind, _), group in groupby(updates, lambda u: (text_at(u, "sessionUpdate"), u.get("messageId"))):
        chunks = list(group)
        text = "".join(text_at(chunk, "content", "text") for chunk in chunks)
        first = kind + _name_of(chunks[0])
        if kind == "user_message_chunk":
            yield Message(ids.next(first), "user", text)
        elif kind == "agent_message_chunk":
            yield Message(ids.next(first), "assistant", text)
        elif kind == "agent_thought_chunk":
            yield Message(ids.next(first), "assistant", thinking=text)
        elif kind == "tool_call":
            yield Message(ids.next(first), "assistant", tools=tuple(map(_tool_call, chunks)))
        elif not kind.endswith("_update"):  # those change the session's settings or a call's status
            yield from filter(None, (unknown_message(chunk, kind) for chunk in chunks))


def _tool_call(update: Json) -> ToolCall:
    return ToolCall(text_at(update, "title"), as_text(update.get("rawInput") or update.get("locations")))


def _name_of(update: Json) -> str:
    return text_at(update, "toolCallId") or text_at(update, "content", "text")


def _describe(log: RecordFile, chat_id: str) -> Chat:
    """Read a session. Its outline has each chunk, so that a hole in a message is a loss."""
    title, ids, chunks = "", ContentIds(), Tally()

    def records() -> Iterator[Json]:
        nonlocal title
        for record in log:
            update = object_at(record, "notification")
            if (kind := text_at(update, "sessionUpdate")) == "session_info_update":
                title = text_at(update, "title") or title
            elif kind in _SPEECH:
                chunk, slot = _name_of(update), f"{len(chunks.ids)} {kind}"
                chunks.add(Message(ids.next(kind, chunk), "system", chunk, slot=slot))
            yield record

    tally, file = Tally.of(filter(is_known, read_messages(records()))), log.tree.files[log.path]
    return replace(
        log.tree.chat(log.path, chat_id, tally, Outline.of(chunks.ids, tally=chunks)),
        title=as_title(title) or tally.first_prompt,
        updated=file.modified,
        listed=None,
        damage=log.damage,
        has_unread_content=log.has_unread_content,
        fingerprint=file.mark,
    )
