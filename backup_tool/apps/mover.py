"""The steps that a relink is made of: files that move, and places in JSON and in rows that change."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO

import apsw
from xxhash import xxh3_128

from backup_tool.apps import jsonl
from backup_tool.apps.changes import CopyDatabase, Generated, PutDatabase, PutFile, RemoveFile
from backup_tool.apps.draft import Draft
from backup_tool.apps.names import Names
from backup_tool.apps.relocation import Relocation
from backup_tool.apps.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.rows import Row, Table, Text, row_digest, table_names

Edit = Callable[[Json], bool]
"""Changes a record in place, and says if it did."""


class Mover:
    def __init__(self, relocation: Relocation, draft: Draft) -> None:
        self.relocation, self.draft = relocation, draft
        self._names: dict[Tree, Names] = {}

    def lines(self, tree: Tree, path: str, *fields: str, only: Edit = bool) -> Generated | None:
        """A JSON Lines file with the places in these fields moved. None if there are none."""

        def edit(record: Json) -> bool:
            return only(record) and self.relocation.update(record, *fields)

        def pairs() -> Iterator[tuple[bytes, bytes]]:
            with tree.open(path) as stream:
                yield from edited_lines(stream, edit)

        if path not in tree.files or all(old is new for old, new in pairs()):
            return None
        return Generated.streamed(lambda: (new for _, new in pairs()))

    def document(self, tree: Tree, path: str, *fields: str) -> Generated | None:
        """Like `lines`, for a small JSON file."""
        document = tree.json_object(path)
        return Generated.of(jsontext.dumps(document)) if self.relocation.update(document, *fields) else None

    def rewrite(self, tree: Tree, path: str, content: Generated | None, owner: str | None) -> None:
        if content:
            self.move(tree, {path: path}, owner, {path: content})

    def move(
        self,
        tree: Tree,
        targets: Mapping[str, str],
        owner: str | None,
        contents: Mapping[str, Generated | None] | None = None,
        *,
        replace: bool = False,
    ) -> bool:
        """Move files, some with new contents, all or none. False if another file is in the way.

        The files keep their times, as some apps sort or expire chats by those.
        """
        if tree not in self._names:
            self._names[tree] = Names(self.relocation.machine.os, tree.files)
        spelled, edited = self._names[tree].spelled, contents or {}
        moves = {path: spelled(target) for path, target in targets.items()}
        moves = {path: target for path, target in moves.items() if path != target or edited.get(path)}
        new = {path: edited.get(path) or Generated.of_file(tree, path) for path in moves}
        for path, target in moves.items():
            # A file with the same content is left from a run that was interrupted.
            is_taken = target != path and target in tree.files and not replace
            if not tree.knows(target) or (is_taken and not self._holds(tree, target, path, new[path])):
                self._give_up(tree, target, owner)
                return False
        for path, target in moves.items():
            self._put(tree, path, target, new[path], owner)
        for path in (path for path, target in moves.items() if path != target):
            if self.draft.is_database(path):
                self.draft.add(PutDatabase(root=tree.root, path=path, exists=True, owner=owner, image=None))
            else:
                self.draft.add(RemoveFile(root=tree.root, path=path, exists=True, owner=owner, moved=True))
        return True

    def rows(
        self, tree: Tree, path: str, table: str, edit: Callable[[Row], tuple[str | None, Row] | None]
    ) -> None:
        """`edit` gives a row's owner and the cells to change, if any. Raises `Unreadable`."""
        if path not in tree.files:
            return
        with tree.database(path) as connection:
            source = Table(connection, table)
            for row in source.select() if source.unique_columns else ():
                owner, cells = edit(row) or (None, {})
                if changed := {name: cell for name, cell in source.fit(cells).items() if cell != row[name]}:
                    self.draft.database(tree, path).edits.put(table, source.key_of(row), changed, owner)

    def cells(self, row: Row, *columns: str) -> Row:
        """Those of these columns that hold a place which has moved, with the new one."""
        places = {name: self.relocation.moved(str(row.get(name) or "")) for name in columns}
        return {name: Text.of(place) for name, place in places.items() if place}

    def _put(self, tree: Tree, path: str, target: str, content: Generated, owner: str | None) -> None:
        root, exists, modified = tree.root, target in tree.files, tree.files[path].modified_ns
        if not self.draft.is_database(path):
            self.draft.add(
                PutFile(
                    root=root, path=target, exists=exists, owner=owner, content=content, modified_ns=modified
                )
            )
        else:
            source = tree.files[path]
            self.draft.add(
                CopyDatabase(root=root, path=target, exists=exists, owner=owner, image=None, source=source)
            )

    def _holds(self, tree: Tree, target: str, path: str, content: Generated) -> bool:
        if self.draft.is_database(path):
            with tree.database(path) as ours, tree.database(target) as theirs:
                return _digest_of_rows(ours) == _digest_of_rows(theirs)
        return _digest(content.blocks()) == _digest(Generated.of_file(tree, target).blocks())

    def _give_up(self, tree: Tree, target: str, owner: str | None) -> None:
        reason = f"{tree.root.path / target} is in the way or out of reach, so it stays where it is"
        if owner:
            self.draft.verdicts[owner] = ("conflict", reason)
        else:
            self.draft.note(f"A file is not moved: {reason}.")


def edited_lines(stream: BinaryIO, edit: Edit) -> Iterator[tuple[bytes, bytes]]:
    """Each line as it is and as it becomes, which is the very same object unless it changes."""
    for line in iter(partial(stream.readline, jsonl.MAX_LINE), b""):
        new = line
        with suppress(ValueError):
            if isinstance(record := jsontext.loads_exactly(line), dict) and edit(record):
                new = jsontext.dumps(record) + line[len(line.rstrip(b"\r\n")) :]
        yield line, new


def with_folder(paths: Iterable[str], old: str, new: str) -> dict[str, str]:
    """Each path, with the one that it has below another folder."""
    return {path: new + path.removeprefix(old) for path in paths}


def _digest_of_rows(connection: apsw.Connection) -> bytes:
    rows = chain.from_iterable(Table(connection, name).select() for name in table_names(connection))
    return _digest(row_digest(row).encode() for row in rows)


def _digest(blocks: Iterable[bytes]) -> bytes:
    digest = xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.digest()
