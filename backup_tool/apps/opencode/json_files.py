"""Reads the files in `storage/`, which held the sessions before there was a database.

The move into the database copied them and left them where they were.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

from backup_tool.apps.opencode.layout import STORAGE
from backup_tool.apps.opencode.tables import NO_PROJECT, as_cell
from backup_tool.apps.opencode.version1 import V1Transcript
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Text
from backup_tool.toolkit.fields import count_at, text_at


class SessionFiles(V1Transcript):
    """One session's files, read as the rows that the app makes of them."""

    def __init__(self, tree: Tree, path: str) -> None:
        """`path` is the session's own file, which may be missing."""
        super().__init__()
        self.tree, self.path, self.id = tree, path, _id_in(path)

    @classmethod
    def find(cls, tree: Tree) -> Iterator["SessionFiles"]:
        paths = {_id_in(path): path for path in _json_files(tree, f"{STORAGE}/session", depth=2)}
        for path in _json_files(tree, f"{STORAGE}/message", depth=2):
            session_id = path.split("/")[-2]
            paths.setdefault(session_id, f"{STORAGE}/session/{NO_PROJECT}/{session_id}.json")
        return (cls(tree, path) for path in paths.values())

    @cached_property
    def session(self) -> Row | None:
        """Its row, or None if its own file is missing or broken."""
        if not (info := self.tree.json_object(self.path)):
            return None
        return {
            **{name: Text.of(text_at(info, name)) for name in ("slug", "directory", "title", "version")},
            "id": Text.of(self.id),
            "project_id": Text.of(self.path.split("/")[-2]),
            "parent_id": Text.of(text_at(info, "parentID")) or None,
            "time_created": count_at(info, "time", "created"),
            "time_updated": count_at(info, "time", "updated"),
            "time_archived": count_at(info, "time", "archived") or None,
        }

    @cached_property
    def paths(self) -> list[str]:
        """Its files. The one that lists it comes last, so that it is written last."""
        parts = [path for message in self._messages for path in self._parts(_id_in(message))]
        own = (f"{STORAGE}/todo/{self.id}.json", self.path)
        return [*parts, *self._messages, *(path for path in own if path in self.tree.files)]

    @property
    def folders(self) -> list[str]:
        """The folders of its messages and their parts."""
        return [
            f"{STORAGE}/message/{self.id}",
            *(f"{STORAGE}/part/{_id_in(path)}" for path in self._messages),
        ]

    @property
    def project_path(self) -> str:
        return f"{STORAGE}/project/{self.path.split('/')[-2]}.json"

    def rows(self) -> Iterator[tuple[Row, Iterable[Row]]]:
        times = {path: count_at(self.tree.json_object(path), "time", "created") for path in self._messages}
        for path in sorted(times, key=times.__getitem__):  # the clock in ids wraps every two years
            message = self._row(path, times[path])
            parts = self._parts(_id_in(path))
            yield message, [{**self._row(part, times[path]), "message_id": message["id"]} for part in parts]

    @cached_property
    def _messages(self) -> list[str]:
        return _json_files(self.tree, f"{STORAGE}/message/{self.id}", depth=1)

    def _parts(self, message_id: str) -> list[str]:
        return _json_files(self.tree, f"{STORAGE}/part/{message_id}", depth=1)

    def _row(self, path: str, time: int) -> Row:
        document = self.tree.json_object(path)
        data = {name: v for name, v in document.items() if name not in ("id", "sessionID", "messageID")}
        ids = {"id": Text.of(_id_in(path)), "session_id": Text.of(self.id)}
        return {**ids, "time_created": time, "time_updated": time, "data": as_cell(data)}


def has_stray_files(tree: Tree) -> bool:
    """Say whether there are parts whose message is gone."""
    messages = set(map(_id_in, _json_files(tree, f"{STORAGE}/message", depth=2)))
    owners = {path.split("/")[-2] for path in _json_files(tree, f"{STORAGE}/part", depth=2)}
    return not (owners <= messages or tree.unread)


def _json_files(tree: Tree, folder: str, depth: int) -> list[str]:
    slashes = folder.count("/") + depth
    found = (path for path in tree.under(folder) if path.count("/") == slashes and path.endswith(".json"))
    return [path for path in found if not _id_in(path).startswith(".")]  # macOS leaves `._NAME` on some disks


def _id_in(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".json")
