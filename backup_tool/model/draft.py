"""A plan under construction: what the engine asks of an app, and where the app answers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

from xxhash import xxh3_64

from backup_tool.errors import RepositoryDamaged, Unreadable
from backup_tool.model.changes import Change, EditRows, Generated, GraftRows, PutDatabase, PutFile, RemoveFile
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.json_list import EditableList, JsonList, ListShape, OtherShape
from backup_tool.model.list_file import ListFile
from backup_tool.model.outline import MessageIds, Mode
from backup_tool.model.refill import refill_lines
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.store_names import DAMAGED_SUFFIX, database_beside
from backup_tool.model.stores import Database
from backup_tool.model.taken_rows import SavedImage, TakenRows
from backup_tool.model.view import File, Tree, View, is_prefix
from backup_tool.sqlite.rows import Row, Schema, Text
from backup_tool.system import jsonl, jsontext
from backup_tool.system.stamps import SIDECARS

_DIVERGED = "the saved and the current chat each have changes that the other lacks"
_LARGEST_SIDE_FILE = 8 << 20

Action = Literal[
    "restore",
    "repair",
    "relist",
    "relink",
    "copy",
    "create",
    "unchanged",
    "conflict",
    "unavailable",
    "remove",
    "unpack",
    "undo",
]


class Decision(NamedTuple):
    """What a plan does with one chat, and the reason to show the user."""

    action: Action
    reason: str = ""


@dataclass(frozen=True)
class Wanted:
    """A chat to restore: its saved version, the one on disk if any, and how they relate."""

    saved: Chat
    live: Chat | None
    mode: Mode
    alias: Alias | None = None
    """If given, the saved chat is written under this, over any chat with that id, and `live` is left alone.

    That is how `sync` makes a copy, and brings it forward later. Only an app that `takes_aliases` gets one.
    """
    is_from_elsewhere: bool = False
    """It was saved on another machine, whose projects have other paths."""

    @cached_property
    def cut(self) -> MessageIds:
        """The messages on disk that have less text than they have in the saved version."""
        if self.live and self.live.outline.digest != self.saved.outline.digest:
            with suppress(RepositoryDamaged):
                return MessageIds(self.saved.outline.load_with_sizes().cut_in(self.live.outline.load()))
        return MessageIds()


class DatabaseDraft:
    """The planned edits to one database, and its schema if it has to be created first."""

    def __init__(self) -> None:
        self.edits = RowEdits()
        self.schema: Schema | None = None
        self.taken: TakenRows | None = None
        """The rows that come with a saved image, before `edits` are made."""
        self._lists: dict[tuple[str, str], tuple[JsonList, Row | None]] = {}

    def create(self, schema: Schema, rows: Iterable[tuple[str, Row]] = ()) -> None:
        """Plan to make the database anew. It starts with these rows, which are for no chat."""
        self.schema = schema
        for table, row in rows:
            self.edits.put(table, {name: cell for name, cell in row.items() if cell is not None}, row, None)

    def json_list(
        self, table: str, key: str, shape: ListShape, current: Callable[[], Row | None]
    ) -> JsonList:
        """Return the list in a key-value row, for editing. Raise `ValueError` if it has another shape."""
        if (table, key) not in self._lists:
            row = current()
            value = row["value"] if row else None
            self._lists[table, key] = JsonList(value if isinstance(value, bytes) else None, shape), row
        return self._lists[table, key][0]

    def owners(self) -> set[str | None]:
        of_lists = (entries.edit.owners.values() for entries, _ in self._lists.values())
        return self.edits.owners.union(*of_lists, self.taken.owners if self.taken else ())

    def finish(self) -> RowEdits:
        for (table, key), (entries, row) in self._lists.items():
            if entries.edit.owners:
                was_blob = row is not None and type(row["value"]) is bytes
                match = {"key": Text.of(key)}
                value = entries.dump() if was_blob else Text(entries.dump())
                self.edits.put(table, match, match | {"value": value}, None, entries.edit)
        return self.edits


class Draft:
    """Collects the changes that one app plans, with notes and verdicts for the user. It writes nothing.

    Of two changes to one file, the first stands. An `owner` is the id of the chat that a change is for.
    """

    def __init__(
        self,
        live: View,
        counterpart: Callable[[Tree], Tree],
        rule_for: Callable[[str], object],
        now: int,
        *,
        is_own_work: Callable[[Tree, str], bool] = lambda _tree, _path: False,
        is_unfinished: Callable[[Tree, str], bool] = lambda _tree, _path: False,
    ) -> None:
        self.live, self.now = live, now
        self.counterpart = counterpart
        """The live tree in which the files of a saved tree belong."""
        self.notes: dict[str, None] = {}
        self.verdicts: dict[str, Decision] = {}
        self.superseded: set[str] = set()
        """The healthy chats that give way to another machine's later version, which is relinked afterwards.

        Their files differ from that one's in every line that names a folder, and yet nothing is lost.
        """
        self.takes_only_chats = False
        """If set, the memory notes and the lists of typed prompts stay behind. They belong to no one chat."""
        self.is_own_work = is_own_work
        """Whether a live file is just what an earlier restore wrote, so that no copy of it need be kept."""
        self.is_unfinished = is_unfinished
        """Whether a live file is among those that an interrupted restore set out to write."""
        self.image_to_start_from: Callable[[Chat], SavedImage | None] = lambda _chat: None
        """The saved database of a wanted chat, if the one on disk is so small that it may be built anew."""
        self._rule_for = rule_for
        self._files: dict[tuple[str, str], Change] = {}
        self._lists: dict[tuple[Tree, str], ListFile | None] = {}
        self._databases: dict[tuple[Tree, str], DatabaseDraft] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def is_database(self, path: str) -> bool:
        return isinstance(self._rule_for(path), Database)

    def _goes_as_database(self, tree: Tree, path: str, content: File) -> bool:
        """Say whether a write has to mind SQLite's sidecars, which would be replayed onto a new file."""
        if self.is_database(path) or content.is_database:
            return True
        beside = (path + suffix for suffix in SIDECARS if path + suffix in tree.files)
        return (path in tree.files and tree.files[path].is_database) or any(map(database_beside, beside))

    def was_there(self, tree: Tree, path: str) -> bool:
        """Say whether a live file exists, and not just because an interrupted restore got as far as it."""
        return path in tree.files and not self.is_unfinished(tree, path)

    def is_vacant(self, tree: Tree, folder: str) -> bool:
        return not any(self.was_there(tree, path) for path in tree.under(folder))

    def decide(self, chat_id: str, action: Action, reason: str = "") -> None:
        """Say what is done with a chat, where the changes themselves do not tell."""
        self.verdicts[chat_id] = Decision(action, reason)

    def conflict(self, chat_id: str) -> None:
        self.decide(chat_id, "conflict", f"{_DIVERGED}, so it is left alone; --overwrite replaces it")

    def copied(self, chat_id: str, copy_id: str) -> None:
        self.decide(chat_id, "copy", f"{_DIVERGED}, so the saved version comes back beside it as {copy_id}")

    def copied_before(self, chat_id: str, copy_id: str, *, is_whole: bool) -> None:
        """Leave alone the copy that an earlier restore made, whether or not it still has every message."""
        if is_whole:
            self.decide(chat_id, "unchanged", f"it was restored as {copy_id}")
        else:
            self.conflict(chat_id)

    def tell_if_relinked(self, want: Wanted) -> None:
        """Warn if the saved file names a project that the chat on disk has since been relinked from."""
        old = want.saved.project
        new = want.live.project if want.live else None
        if old and new and old != new and want.saved.id not in self.superseded:
            self.note(
                f"Some chats come back as they were in {old}. To file them under {new} again, run: "
                f'chatbak relink "{old}" "{new}"'
            )

    def put(
        self, tree: Tree, path: str, content: File | Generated, owner: str | None, *, fresh: bool = False
    ) -> None:
        """Plan to write a file. `fresh` dates it now, instead of when it was last changed."""
        if not tree.knows(path):
            self.note(f"{tree.root.path / path} is excluded or cannot be read, so it is left as it is.")
            return
        exists = path in tree.files
        change: Change
        if isinstance(content, File) and self._goes_as_database(tree, path, content):
            change = PutDatabase(root=tree.root, path=path, exists=exists, owner=owner, image=content)
        else:
            modified = content.modified_ns if isinstance(content, File) and not fresh else None
            change = PutFile(
                root=tree.root, path=path, exists=exists, owner=owner, content=content, modified_ns=modified
            )
        self.add(change)

    def keep_beside(self, tree: Tree, path: str, owner: str | None) -> None:
        """Copy a file before it is replaced. What cannot be parsed may hold messages that no snapshot has."""
        if owner in self.superseded or self.is_own_work(tree, path):
            return
        content, digest = Generated.of_file(tree, path), xxh3_64()
        for block in content.blocks():
            digest.update(block)
        beside = f"{path}{DAMAGED_SUFFIX}{digest.hexdigest()[:8]}"
        if beside not in tree.files:
            self.put(tree, beside, content, owner)
        self.note(f"The file that is replaced is kept as {tree.root.path / beside}.")

    def keep_unread_lines(
        self,
        live: Tree,
        target: str,
        saved: Tree,
        path: str,
        owner: str | None,
        is_harmless: Callable[[bytes], object] = jsontext.parse_object,
    ) -> None:
        """Keep a copy of a JSON Lines file if a line that the saved one lacks may be a message."""
        with live.open(target) as now, saved.open(path) as then:
            is_at_stake = not all(map(is_harmless, jsonl.lines_not_in(now, then)))
        if is_at_stake and not is_prefix(live, target, saved, path):
            self.keep_beside(live, target, owner)

    def refill_lines(self, live: Tree, target: str, saved: Tree, path: str, owner: str | None) -> bool:
        """Plan to put back the lines of a log that were blanked or cut, and say whether there are any."""
        if target not in live.files or live.files[target].version == saved.files[path].version:
            return False
        content = refill_lines(partial(live.open, target), partial(saved.open, path))
        if content:
            self.put(live, target, content, owner)
        return content is not None

    def remove(self, tree: Tree, path: str, owner: str | None) -> None:
        self.add(RemoveFile(root=tree.root, path=path, exists=True, owner=owner))

    def add(self, change: Change) -> None:
        self._files.setdefault(change.store, change)

    def planned(self, tree: Tree, path: str) -> Change | None:
        return self._files.get((tree.root.key, path))

    def bring_back(
        self,
        saved: Tree,
        path: str,
        owner: str | None,
        *,
        replace: bool = False,
        fresh: bool = False,
        to: tuple[Tree, str] | None = None,
    ) -> None:
        """Put a saved file back if it is missing, cut short or garbled, or with `replace` if it differs.

        `to` is where it belongs now, if that is not where it was.
        """
        live, target = to or (self.counterpart(saved), path)
        file = saved.files[path]
        if target in live.files:
            if live.files[target].version == file.version:
                return
            if self.is_database(path) or self._goes_as_database(live, target, file):
                needed = replace
            elif is_prefix(live, target, saved, path):
                needed = live.files[target].size < file.size
            else:
                needed = replace
                if not replace and _is_garbled(live, target) and not _is_garbled(saved, path):
                    self.keep_beside(live, target, owner)
                    needed = True
            if not needed:
                return
        self.put(live, target, file, owner, fresh=fresh)

    def file_list(self, tree: Tree, path: str, shape: ListShape) -> EditableList | None:
        """Return the list in a file, for editing, or add a note and return None if it must be left alone."""
        if (tree, path) not in self._lists:
            self._lists[tree, path] = None
            with suppress(Unreadable, OtherShape):
                if tree.knows(path):
                    self._lists[tree, path] = ListFile(tree, path, shape)
        if file := self._lists[tree, path]:
            return file.entries
        self.note(
            f"{tree.root.path / path} is excluded, unreadable or in an unknown format, so it is left "
            "as it is. The app may not list the restored chats."
        )
        return None

    def database(self, tree: Tree, path: str) -> DatabaseDraft:
        if (tree, path) not in self._databases:
            self._databases[tree, path] = DatabaseDraft()
        return self._databases[tree, path]

    def write_last(self, tree: Tree, path: str) -> None:
        """Edit a database after the others, so that an interruption leaves rows that it gives up in both."""
        self._databases[tree, path] = self._databases.pop((tree, path))

    def owners(self) -> set[str | None]:
        """Return the ids of the chats for which anything is changed."""
        of_files = {change.owner for change in self._files.values()}
        of_lists = {owner for file in self._edited_lists() for owner in file.entries.edit.owners.values()}
        return of_files.union(of_lists, *(database.owners() for database in self._databases.values()))

    def finish(self) -> Iterator[Change]:
        """Yield the changes in an order that is safe to interrupt.

        A file is copied aside before it is replaced. Content comes before lists and databases, so that no
        list names content that is not there yet. A file that moves leaves its old place last, so that a
        second run can finish the first.
        """
        moved = {key: change for key, change in self._files.items() if _leaves_old_place(change)}
        staying = (change for key, change in self._files.items() if key not in moved)
        yield from sorted(staying, key=lambda change: DAMAGED_SUFFIX not in change.path)
        for file in self._edited_lists():
            if file.is_broken:
                self.note(
                    f"{file.tree.root.path / file.path} is not valid JSON. It is written anew, with the "
                    "entries that still read and those of the restored chats."
                )
            yield file.change()
        for (tree, path), database in self._databases.items():
            if database.owners() - {None}:
                edits, schema = database.finish(), database.schema
                kind = partial(GraftRows, taken=database.taken) if database.taken else EditRows
                yield kind(root=tree.root, path=path, exists=path in tree.files, edits=edits, schema=schema)
        yield from moved.values()

    def _edited_lists(self) -> list[ListFile]:
        return [file for file in self._lists.values() if file and file.entries.edit.owners]


def _is_garbled(tree: Tree, path: str) -> bool:
    """Say whether a small file is named as JSON, and has bytes but not one value that can be read."""
    if not path.endswith((".json", ".jsonl")) or tree.files[path].size > _LARGEST_SIDE_FILE:
        return False
    data = tree.small_file(path)
    for text in data.splitlines() if path.endswith(".jsonl") else [data]:
        with suppress(ValueError):
            jsontext.loads(text)
            return False
    return bool(data)


def _leaves_old_place(change: Change) -> bool:
    if isinstance(change, RemoveFile):
        return change.moved
    return type(change) is PutDatabase and change.image is None and change.owner is not None
