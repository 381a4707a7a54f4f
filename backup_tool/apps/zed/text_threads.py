"""Text threads, from the earlier assistant: one JSON file each, with the whole chat as one text."""

import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, pairwise

from xxhash import xxh3_128_digest

from backup_tool.apps.app import Reading
from backup_tool.apps.chat import Chat, ContentIds, Message, Outline, OutlineRef, Role, Tally, as_title
from backup_tool.apps.draft import Draft, Mode, Wanted
from backup_tool.apps.fields import count_at, objects_at, text_at
from backup_tool.apps.view import Tree, is_prefix, tree_of
from backup_tool.errors import Unreadable
from backup_tool.system import jsontext

FOLDER, SUFFIX = "conversations", ".zed.json"

_MAX_FILE = 64 << 20
_LEADING_ID = re.compile(r'\s*\{\s*"id"\s*:\s*"([\w-]+)"')
_NUMBERED = re.compile(rf"(?: - \d+)?{re.escape(SUFFIX)}$")
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}


class TextThread:
    def __init__(self, tree: Tree, path: str) -> None:
        size = tree.files[path].size
        with tree.open(path) as stream:
            data = stream.read(size + 4096 if size <= _MAX_FILE else 4096)
        self.fields = jsontext.parse_object(data) or {}
        self.is_too_large = size > _MAX_FILE
        leading = _LEADING_ID.match(jsontext.decode(data[:200]))  # all that is left of a damaged file
        self.own_id = text_at(self.fields, "id") or (leading[1] if leading else "")

    def messages(self) -> Iterator[Message]:
        text = text_at(self.fields, "text").encode("utf-8", "surrogatepass")  # `start` counts bytes
        marks = sorted(objects_at(self.fields, "messages"), key=lambda mark: count_at(mark, "start"))
        ids = ContentIds()
        for mark, following in pairwise([*marks, {"start": len(text)}]):
            words = text[count_at(mark, "start") : count_at(following, "start")].decode("utf-8", "replace")
            speaker = text_at(mark, "metadata", "role") or text_at(  # apart, before version 0.4.0
                self.fields, "message_metadata", str(mark.get("id")), "role"
            )
            if words := words.strip():
                role = _ROLES.get(speaker.lower(), "system")
                yield Message(ids.next(role, words), role, words)


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    paths = tree.under(FOLDER)
    known = {chat.store: chat for chat in reading.known.values()} if paths else {}
    for path in paths:
        earlier = known.get(tree.store(path))
        if earlier and earlier.fingerprint == tree.files[path].mark:
            yield earlier
            continue
        with suppress(Unreadable):
            thread = TextThread(tree, path)
            tally = Tally.of(thread.messages())
            if tally.ids or (thread.own_id and not thread.fields):
                yield _describe(tree, path, thread, tally)
            elif (tree.files[path].size and not thread.fields) or text_at(thread.fields, "text").strip():
                reading.not_understood.append(str(tree.root.path / path))


def plan_restore(tree: Tree, want: Wanted, draft: Draft) -> None:
    path, chat_id = want.saved.store.path, want.saved.id
    if want.mode is Mode.DIVERGED:
        draft.conflict(chat_id)
    elif want.live and (want.mode is Mode.OVERWRITE or (want.mode.replaces and not want.live.damage)):
        live, file = tree_of(draft.live, want.live.store), tree.files[path]
        if live.files[want.live.store.path].version != file.version:
            draft.put(live, want.live.store.path, file, chat_id)
    elif want.mode.replaces:
        live = draft.counterpart(tree)
        # Zed gives a free name to the next thread with that title, and a damaged file may hold newer text.
        names = chain([path], (_NUMBERED.sub(f" - {number}{SUFFIX}", path, 1) for number in count(1)))
        name = next(
            name
            for name in names
            if (name == path or name not in tree.files)
            and not draft.planned(live, name)
            and (name not in live.files or is_prefix(live, name, tree, path))
        )
        draft.put(live, name, tree.files[path], chat_id)


def _describe(tree: Tree, path: str, thread: TextThread, tally: Tally) -> Chat:
    file, summary = tree.files[path], as_title(thread.fields.get("summary"))
    # The oldest have no id, and the name of the file is not one: another thread can take it.
    chat_id = thread.own_id or str(uuid.UUID(bytes=xxh3_128_digest(jsontext.dumps([summary, tally.ids[0]]))))
    damage = "it is too large to read" if thread.is_too_large else "its JSON cannot be read"
    return Chat(
        tool=tree.root.tool,
        id=chat_id,
        store=tree.store(path),
        outline=OutlineRef.to(Outline.of(tally.ids)),
        title=summary or as_title(_NUMBERED.sub("", path.rpartition("/")[2])),
        updated=file.modified_ns // 1_000_000,
        prompts=tally.prompts,
        messages=len(tally.ids),
        place=tree.root.key,
        damage=None if thread.fields else damage,
        fingerprint=file.mark,
    )
