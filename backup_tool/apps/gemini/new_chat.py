"""Plans a new chat, which is one session file in its project's folder."""

import time
from collections.abc import Iterator
from uuid import uuid4

from backup_tool.apps.gemini.projects import ProjectFolders, project_hash, usual_slug
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.new_chat import NewChat
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

_NOT_SENT = ("/", "?", "<session_context>", "<hook_context>")
"""The client takes a prompt that starts so for a command or its own context, and drops it on resuming."""


def plan_new_chat(new: NewChat, draft: Draft) -> Chat:
    tree, chat_id = draft.live[0], str(uuid4())
    projects = ProjectFolders(tree)
    slug = projects.slug_for(new.project, usual_slug(new.project), draft)
    minute = time.strftime("%Y-%m-%dT%H-%M", time.gmtime(new.time / 1000))
    path = f"tmp/{slug}/chats/session-{minute}-{chat_id[:8]}.jsonl"
    projects.mark(slug, new.project, draft, chat_id)
    draft.put(tree, path, Generated.of_lines(_records(new, chat_id)), chat_id)
    return new.stored_as(tree, path, chat_id)


def _records(new: NewChat, chat_id: str) -> Iterator[Json]:
    times = {"startTime": to_iso(new.start), "lastUpdated": to_iso(new.time)}
    yield {"sessionId": chat_id, "projectHash": project_hash(new.project), **times, "kind": "main"}
    for message in new.messages():
        record = {"id": message.id, "timestamp": to_iso(message.time)}
        if message.role == "user":
            text = f"> {message.text}" if message.text.startswith(_NOT_SENT) else message.text
            yield record | {"type": "user", "content": [{"text": text}]}
        else:
            yield record | {"type": "gemini", "content": message.text}
    yield {"$set": {"summary": new.title}}
