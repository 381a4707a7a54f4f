"""Plans a new chat, which is one transcript in its project's folder."""

from collections.abc import Iterator
from uuid import uuid4

from backup_tool.apps.claude_code.relink import folder_name
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.message import Message
from backup_tool.model.new_chat import NewChat
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

_NO_MODEL = "<synthetic>"
"""The client's own mark on a reply that none of its models wrote."""


def plan_new_chat(new: NewChat, draft: Draft) -> Chat:
    tree, chat_id = draft.live[0], str(uuid4())
    path = f"projects/{folder_name(new.project)}/{chat_id}.jsonl"
    draft.put(tree, path, Generated.of_lines(_records(new, chat_id)), chat_id)
    return new.stored_as(tree, path, chat_id)


def _records(new: NewChat, chat_id: str) -> Iterator[Json]:
    # The picker hides the chats of other entry points.
    common = {"sessionId": chat_id, "cwd": new.project, "entrypoint": "cli", "userType": "external"}
    parent = None
    for message in new.messages():
        links = {"parentUuid": parent, "isSidechain": False, "type": message.role, "uuid": message.id}
        yield {**links, "message": _body(message), "timestamp": to_iso(message.time), **common}
        parent = message.id
    yield {"type": CUSTOM_TITLE, "customTitle": new.title, "sessionId": chat_id}


def _body(message: Message) -> Json:
    if message.role == "user":
        return {"role": "user", "content": message.text}
    return {
        "id": message.id,
        "type": "message",
        "role": "assistant",
        "model": _NO_MODEL,
        "content": [{"type": "text", "text": message.text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }
