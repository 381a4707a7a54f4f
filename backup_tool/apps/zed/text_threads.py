"""Text threads, from Zed's earlier assistant: one JSON file each, with the whole chat as one text."""

import re
from collections.abc import Iterator
from itertools import count, pairwise

from backup_tool.model.message import ContentIds, Message, Role
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import count_at, objects_at, text_at

FOLDER, SUFFIX = "conversations", ".zed.json"

_MAX_FILE = 64 << 20
_LEADING_ID = re.compile(r'\s*\{\s*"id"\s*:\s*"([\w-]+)"')
_NUMBER_AND_SUFFIX = re.compile(rf"(?: - \d+)?{re.escape(SUFFIX)}$")
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}


class TextThread:
    """One file, read whole. Its `fields` are empty if it is damaged or too large."""

    def __init__(self, tree: Tree, path: str) -> None:
        size = tree.files[path].size
        self._is_too_large = size > _MAX_FILE
        with tree.open(path) as stream:
            data = stream.read(4096 if self._is_too_large else size + 4096)
        self.fields = jsontext.parse_object(data) or {}
        leading = _LEADING_ID.match(jsontext.decode(data[:200]))  # a damaged file may still start with it
        self.own_id = text_at(self.fields, "id") or (leading[1] if leading else "")

    @property
    def damage(self) -> str | None:
        if self.fields:
            return None
        return "it is too large to read" if self._is_too_large else "its JSON cannot be read"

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


def paths_in(tree: Tree) -> list[str]:
    return [path for path in tree.under(FOLDER) if path.count("/") == 1 and path.lower().endswith(SUFFIX)]


def title_in(path: str) -> str:
    return _NUMBER_AND_SUFFIX.sub("", path.rpartition("/")[2])


def numbered_paths(path: str) -> Iterator[str]:
    """Yield, without end, the names that Zed gives to threads with the same title."""
    return (_NUMBER_AND_SUFFIX.sub(f" - {number}{SUFFIX}", path, 1) for number in count(1))
