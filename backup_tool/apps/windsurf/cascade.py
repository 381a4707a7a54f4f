"""A Cascade chat: one encrypted file, of which only the size and the time can be known."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backup_tool.apps.windsurf import cache
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, Message, Outline, OutlineRef, as_title
from backup_tool.model.view import Tree, View
from backup_tool.toolkit import cascade_steps, encrypted
from backup_tool.toolkit.protobuf import Record
from backup_tool.toolkit.vscode import uri_to_project

FOLDER = "cascade"
_UNTITLED = "(encrypted, with no cached title)"
_NO_TEXT = "This chat is encrypted, and only Windsurf can open it."
_CACHED_TEXT = "This chat is encrypted. What follows is from Windsurf's cache, and may be incomplete."


def read_chat(tree: Tree, path: str, summaries: Mapping[str, Record], reading: Reading) -> Chat:
    """Raises `Unreadable`. The cache forgets chats, so what an earlier snapshot knew is kept."""
    file, chat_id = tree.files[path], path.removeprefix(f"{FOLDER}/").removesuffix(".pb")
    summary, known = summaries.get(chat_id, Record()), reading.known.get(chat_id)
    with tree.open(path) as stream:
        head = stream.read(encrypted.HEAD)
    has, lacks = encrypted.size_marks(head, file.size) if any(head) else (set(), set())
    (has if any(head) else lacks).add("content")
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


def read_messages(view: View, chat: Chat) -> Iterator[Message]:
    steps = cache.steps(view, chat.id)
    yield Message("encrypted", "system", _CACHED_TEXT if steps else _NO_TEXT)
    for number, step in enumerate(steps):
        prompt = cascade_steps.read_prompt(step)
        if message := prompt if prompt.text else cascade_steps.read_reply(step):
            yield replace(message, id=str(number))
