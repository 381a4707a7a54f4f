"""A plan under construction: what the engine asks of an app, and where the app answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from backup_tool.apps import jsonl
from backup_tool.apps.changes import Change, EditRows, Generated, PutDatabase, PutFile, RemoveFile
from backup_tool.apps.chat import Chat
from backup_tool.apps.json_list import JsonList, ListShape
from backup_tool.apps.row_edits import RowEdits
from backup_tool.apps.stores import Database
from backup_tool.apps.view import File, Tree, View, is_prefix
from backup_tool.system.rows import Row, Schema, Text

Action = Literal[
    "restore", "repair", "relist", "copy", "unchanged", "conflict", "unavailable", "remove", "unpack", "undo"
]


class Mode(Enum):
    """How the saved version of a chat stands to the one on disk."""

    FILL = auto()
    """The disk has every message. Add what is missing or broken, and change nothing else."""
    REPLACE = auto()
    """The saved version holds all that the disk does."""
    DIVERGED = auto()
    """Each has messages that the other lacks. The one on disk must stay."""
    OVERWRITE = auto()
    """The user asked for the saved version, whatever is on disk."""

    @property
    def replaces(self) -> bool:
        return self in (Mode.REPLACE, Mode.OVERWRITE)


@dataclass(frozen=True)
class Wanted:
    saved: Chat
    live: Chat | None
    mode: Mode


class DatabaseDraft:
    def __init__(self) -> None:
        self.edits = RowEdits()
        self.schema: Schema | None = None
        self._lists: dict[tuple[str, str], tuple[JsonList, Row | None]] = {}

    def json_list(
        self, table: str, key: str, shape: ListShape, current: Callable[[], Row | None]
    ) -> JsonList:
        """The list in the `value` of a key-value row, for editing. Raises `ValueError`."""
        if (table, key) not in self._lists:
            row = current()
            value = row and row["value"]
            self._lists[table, key] = JsonList(value if isinstance(value, bytes) else None, shape), row
        return self._lists[table, key][0]

    def owners(self) -> set[str | None]:
        return self.edits.owners.union(*(entries.edit.owners.values() for entries, _ in self._lists.values()))

    def finish(self) -> RowEdits:
        for (table, key), (entries, row) in self._lists.items():
            if entries.edit.owners:
                was_blob = row is not None and type(row["value"]) is bytes
                match = {"key": Text.of(key)}
                value = entries.dump() if was_blob else Text(entries.dump())
                self.edits.put(table, match, match | {"value": value}, None, entries.edit)
        return self.edits


class Draft:
    def __init__(
        self, live: View, counterpart: Callable[[Tree], Tree], rule_for: Callable[[str], object]
    ) -> None:
        self.live = live
        self.counterpart = counterpart
        """The live tree in which the files of a saved tree belong."""
        self.notes: dict[str, None] = {}
        self.verdicts: dict[str, tuple[Action, str]] = {}
        """(action, reason) by chat id, where the changes themselves do not tell."""
        self._rule_for = rule_for
        self._appended: dict[tuple[Tree, str], dict[bytes, str]] = {}
        self._files: dict[tuple[str, str], Change] = {}
        self._databases: dict[tuple[Tree, str], DatabaseDraft] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def conflict(self, chat_id: str) -> None:
        reason = "it has gone on differently since, so it is left alone; --overwrite replaces it"
        self.verdicts[chat_id] = ("conflict", reason)

    def copied(self, chat_id: str, copy_id: str) -> None:
        reason = f"it has gone on differently since, so the saved version comes back beside it as {copy_id}"
        self.verdicts[chat_id] = ("copy", reason)

    def append(self, tree: Tree, path: str, line: bytes, owner: str) -> None:
        """Plan to add a line to a log that all chats share."""
        self._appended.setdefault((tree, path), {})[line] = owner

    def put(
        self, tree: Tree, path: str, content: File | Generated, owner: str | None, *, fresh: bool = False
    ) -> None:
        """Plan to write a file. `fresh` dates it now, instead of when it was last changed."""
        if not tree.knows(path):
            self.note(f"{tree.root.path / path} is excluded or cannot be read, so it is left as it is.")
            return
        exists = path in tree.files
        change: Change
        if isinstance(content, File) and isinstance(self._rule_for(path), Database):
            change = PutDatabase(root=tree.root, path=path, exists=exists, owner=owner, image=content)
        else:
            modified = content.modified_ns if isinstance(content, File) and not fresh else None
            change = PutFile(
                root=tree.root, path=path, exists=exists, owner=owner, content=content, modified_ns=modified
            )
        self.add(change)

    def remove(self, tree: Tree, path: str, owner: str | None) -> None:
        self.add(RemoveFile(root=tree.root, path=path, exists=True, owner=owner))

    def add(self, change: Change) -> None:
        self._files.setdefault((change.root.key, change.path), change)

    def bring_back(
        self, saved: Tree, path: str, owner: str | None, *, replace: bool = False, fresh: bool = False
    ) -> None:
        """Put a saved file back if it is missing or cut short, or with `replace` if it differs at all."""
        live, file = self.counterpart(saved), saved.files[path]
        if path in live.files:
            if live.files[path].version == file.version:
                return
            if isinstance(self._rule_for(path), Database):
                needed = replace
            elif is_prefix(live, path, saved, path):
                needed = live.files[path].size < file.size
            else:
                needed = replace
            if not needed:
                return
        self.put(live, path, file, owner, fresh=fresh)

    def database(self, tree: Tree, path: str) -> DatabaseDraft:
        if (tree, path) not in self._databases:
            self._databases[tree, path] = DatabaseDraft()
        return self._databases[tree, path]

    def owners(self) -> set[str | None]:
        """The ids of the chats for which anything is changed."""
        of_files = {change.owner for change in self._files.values()}
        of_files.update(owner for lines in self._appended.values() for owner in lines.values())
        return of_files.union(*(database.owners() for database in self._databases.values()))

    def finish(self) -> Iterator[Change]:
        """Files come before databases, so that no list names content that is not there yet."""
        for (tree, path), lines in self._appended.items():
            self.put(tree, path, jsonl.extended(tree, path, list(lines)), None)
        yield from self._files.values()
        for (tree, path), database in self._databases.items():
            if database.owners() - {None}:
                edits, schema = database.finish(), database.schema
                yield EditRows(
                    root=tree.root, path=path, exists=path in tree.files, edits=edits, schema=schema
                )
