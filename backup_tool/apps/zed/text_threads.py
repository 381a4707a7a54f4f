"""Text threads, from the earlier assistant: one JSON file each, with the whole chat as one text."""

import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, pairwise

from xxhash import xxh3_128_digest

from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.changes import Generated
from backup_tool.model.chat import (
    Chat,
    ContentIds,
    Message,
    Outline,
    OutlineRef,
    Role,
    Tally,
    as_title,
    copy_id,
    copy_title,
)
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.view import Tree, is_prefix, tree_of
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import count_at, objects_at, text_at
from backup_tool.toolkit.refill import is_remainder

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

    @property
    def is_blank(self) -> bool:
        """Whether it has the known shape, and nothing was typed in it."""
        return isinstance(text := self.fields.get("text"), str) and not text.strip()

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
                # The user can type other words under the same id. A cut leaves the first letter.
                yield Message(ids.next(role, words), role, words, slot=f"{mark.get('id')} {words[0]}")


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    paths = [path for path in tree.under(FOLDER) if path.count("/") == 1 and path.lower().endswith(SUFFIX)]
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
            elif tree.files[path].size and not thread.is_blank:
                reading.not_understood.append(str(tree.root.path / path))
                if earlier and not thread.fields:
                    thread.own_id = earlier.id  # nothing in the file tells it now
                    yield _describe(tree, path, thread, tally)


def plan_restore(tree: Tree, want: Wanted, draft: Draft) -> None:
    path, chat_id = want.saved.store.path, want.saved.id
    if want.live and (want.mode is Mode.DIVERGED or (want.mode is Mode.FILL and want.cut)):
        live = tree_of(draft.live, want.live.store)
        if is_remainder(_texts(live, want.live.store.path), _texts(tree, path)):
            draft.put(live, want.live.store.path, tree.files[path], chat_id)
        elif want.cut:  # the user can edit any part of a text thread, so this one stays as it is
            _plan_copy(tree, want.saved, live, draft)
        else:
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


def _plan_copy(tree: Tree, chat: Chat, live: Tree, draft: Draft) -> None:
    path, new_id = chat.store.path, copy_id(chat)
    target = f"{path.removesuffix(SUFFIX)} {new_id[:8]}{SUFFIX}"
    if target not in live.files:
        fields = TextThread(tree, path).fields | {"id": new_id, "summary": copy_title(chat)}
        draft.put(live, target, Generated.of(jsontext.dumps(fields)), new_id)
        draft.copied(chat.id, new_id)


def _texts(tree: Tree, path: str) -> list[str]:
    return [message.text for message in TextThread(tree, path).messages()]


def _describe(tree: Tree, path: str, thread: TextThread, tally: Tally) -> Chat:
    file, summary = tree.files[path], as_title(thread.fields.get("summary"))
    # The oldest have no id, and the name of the file is not one: another thread can take it.
    chat_id = thread.own_id or str(uuid.UUID(bytes=xxh3_128_digest(jsontext.dumps([summary, tally.ids[0]]))))
    damage = "it is too large to read" if thread.is_too_large else "its JSON cannot be read"
    return Chat(
        tool=tree.root.tool,
        id=chat_id,
        store=tree.store(path),
        outline=OutlineRef.to(Outline.of(tally.ids, tally=tally)),
        title=summary or as_title(_NUMBERED.sub("", path.rpartition("/")[2])),
        updated=file.modified_ns // 1_000_000,
        prompts=tally.prompts,
        messages=len(tally.ids),
        place=tree.root.key,
        damage=None if thread.fields else damage,
        fingerprint=file.mark,
    )
