"""A Devin Desktop session: a plain log of Agent Client Protocol notifications. It names no project."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from backup_tool.model.chat import Chat
from backup_tool.model.message import ContentIds, Message, Tally, ToolCall, as_title
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, object_at, text_at
from backup_tool.toolkit.record_file import RecordFile, ids_at

FOLDER = "User/acp-events"
_SPEECH = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call")


def log_at(tree: Tree, path: str) -> RecordFile:
    return RecordFile(tree, path, ids_at("id"), known_by=["notification"])


def read_messages(records: Iterable[Json]) -> Iterator[Message]:
    """Join chunks in a row of one kind into a message. Its id is by the first, as more may yet come."""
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
            calls = tuple(ToolCall(text_at(c, "title"), as_text(c.get("rawInput"))) for c in chunks)
            yield Message(ids.next(first), "assistant", tools=calls)


def _name_of(update: Json) -> str:
    return text_at(update, "toolCallId") or text_at(update, "content", "text")


def describe(log: RecordFile, chat_id: str) -> Chat:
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

    tally, file = Tally.of(read_messages(records())), log.tree.files[log.path]
    return Chat(
        tool=log.tree.root.tool,
        id=chat_id,
        store=log.tree.store(log.path),
        outline=OutlineRef.to(Outline.of(chunks.ids, tally=chunks)),
        title=as_title(title) or tally.first_prompt,
        updated=file.modified_ns // 1_000_000,
        prompts=tally.prompts,
        messages=len(tally.ids),
        listed=None,
        damage=log.damage,
        has_unread_content=log.has_unread_content,
        fingerprint=file.mark,
    )
