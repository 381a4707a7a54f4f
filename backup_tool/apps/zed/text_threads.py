"""Text threads, from Zed's earlier assistant: one JSON file each, with the whole chat as one text."""

import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, pairwise

from xxhash import xxh3_128_digest

from backup_tool.apps.zed.layout import TEXT_FOLDER, TEXT_SUFFIX
from backup_tool.errors import Unreadable
from backup_tool.model.app import Reading
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import ContentIds, Message, Role, Tally, as_title
from backup_tool.model.outline import Mode
from backup_tool.model.refill import is_remainder
from backup_tool.model.view import Tree, View, is_prefix, once_per_view
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import count_at, objects_at, text_at

_MAX_FILE = 64 << 20
_LEADING_ID = re.compile(r'\s*\{\s*"id"\s*:\s*"([\w-]+)"')
_NUMBER_AND_SUFFIX = re.compile(rf"(?: - \d+)?{re.escape(TEXT_SUFFIX)}$")
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}


class TextThread:
    """One file, read whole. Its `fields` are empty if it is damaged or too large."""

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree, self._file = tree, tree.files[path]
        with tree.open(path) as stream:
            data = stream.read(4096 if self._file.size > _MAX_FILE else self._file.size + 4096)
        self.fields = jsontext.parse_object(data) or {}
        leading = _LEADING_ID.match(jsontext.decode(data[:200]))  # a damaged file may still start with it
        self.own_id = text_at(self.fields, "id") or (leading[1] if leading else "")

    def describe(self, tally: Tally, chat_id: str) -> Chat:
        file, summary = self._file, as_title(self.fields.get("summary"))
        if not chat_id:  # the oldest have no id, and the file's name is not one: another thread can take it
            chat_id = str(uuid.UUID(bytes=xxh3_128_digest(jsontext.dumps([summary, tally.ids[0]]))))
        problem = "it is too large to read" if file.size > _MAX_FILE else "its JSON cannot be read"
        return replace(
            self._tree.chat(file.path, chat_id, tally),
            title=summary or as_title(_NUMBER_AND_SUFFIX.sub("", file.path.rpartition("/")[2])),
            updated=file.modified,
            place=self._tree.root.key,
            damage=None if self.fields else problem,
            fingerprint=file.mark,
        )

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
            # Before version 0.4.0, the roles were kept apart from the messages.
            older_speaker = text_at(self.fields, "message_metadata", str(mark.get("id")), "role")
            role = _ROLES.get((text_at(mark, "metadata", "role") or older_speaker).lower(), "system")
            if words := words.strip():
                # The user can type other words under the same id. A cut leaves the first letter.
                yield Message(ids.next(role, words), role, words, slot=f"{mark.get('id')} {words[0]}")


def read_chats(tree: Tree, reading: Reading) -> Iterator[Chat]:
    paths = [
        path
        for path in tree.under(TEXT_FOLDER)
        if path.count("/") == 1 and path.lower().endswith(TEXT_SUFFIX)
    ]
    ids_by_store = {chat.store: chat.id for chat in reading.known.values()} if paths else {}
    for path in paths:
        known_id = ids_by_store.get(tree.store(path), "")
        if known := reading.unchanged(known_id, tree.files[path].mark):
            yield known
            continue
        with suppress(Unreadable):
            thread = TextThread(tree, path)
            tally = Tally.of(thread.messages())
            if tally.ids or (thread.own_id and not thread.fields):
                yield thread.describe(tally, thread.own_id)
            elif tree.files[path].size and not thread.is_blank:
                reading.not_understood.append(str(tree.root.path / path))
                if known_id and not thread.fields:  # nothing in the file tells its id now
                    yield thread.describe(tally, known_id)


def plan_restore(want: Wanted, tree: Tree, live: Tree, draft: Draft) -> None:
    path, chat_id = want.saved.store.path, want.saved.id
    file = tree.files[path]
    if want.alias:
        _plan_as(want.alias, path, tree, live, draft)
    elif want.live and (want.mode is Mode.DIVERGED or (want.mode is Mode.FILL and want.cut)):
        if is_remainder(_texts(live, want.live.store.path), _texts(tree, path)):
            draft.put(live, want.live.store.path, file, chat_id)
        elif _path_for(alias := Alias.for_copy(want.saved), path) not in live.files:
            # The user can edit any part of a text thread, so the one on disk stays as it is.
            _plan_as(alias, path, tree, live, draft)
            draft.copied(chat_id, alias.id)
    elif want.live and (want.mode is Mode.OVERWRITE or (want.mode.replaces and not want.live.damage)):
        if live.files[want.live.store.path].version != file.version:
            draft.put(live, want.live.store.path, file, chat_id)
    elif want.mode.replaces:
        own_place = draft.counterpart(tree)
        draft.put(own_place, _free_name(path, tree, own_place, draft), file, chat_id)


def _free_name(path: str, saved: Tree, live: Tree, draft: Draft) -> str:
    """Return a name for a text thread. Another may have taken its own, or that file may have newer text."""

    def is_free(name: str) -> bool:
        if draft.planned(live, name) or (name != path and name in saved.files):
            return False
        return name not in live.files or is_prefix(live, name, saved, path)

    numbered = (_NUMBER_AND_SUFFIX.sub(f" - {number}{TEXT_SUFFIX}", path, 1) for number in count(1))
    return next(filter(is_free, chain([path], numbered)))


def _plan_as(alias: Alias, path: str, tree: Tree, live: Tree, draft: Draft) -> None:
    fields = TextThread(tree, path).fields | {"id": alias.id, "summary": alias.title}
    live, target = once_per_view(draft.live, _places).get(alias.id, (live, _path_for(alias, path)))
    draft.put(live, target, Generated.of(jsontext.dumps(fields)), alias.id)


def _places(view: View) -> dict[str, tuple[Tree, str]]:
    """Return the file of each text thread by its id, which the file's name does not tell."""
    return {chat.id: (tree, chat.store.path) for tree in view for chat in read_chats(tree, Reading())}


def _path_for(alias: Alias, path: str) -> str:
    return f"{path.removesuffix(TEXT_SUFFIX)} {alias.id[:8]}{TEXT_SUFFIX}"


def _texts(tree: Tree, path: str) -> list[str]:
    return [message.text for message in TextThread(tree, path).messages()]
