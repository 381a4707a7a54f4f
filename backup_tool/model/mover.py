"""The steps that a relink is made of: files that move, and places in JSON and in rows that change."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import BinaryIO

import apsw
from xxhash import xxh3_128

from backup_tool.model.changes import CopyDatabase, Generated, PutDatabase, PutFile, RemoveFile
from backup_tool.model.draft import Draft
from backup_tool.model.names import FileNames
from backup_tool.model.relocation import Relocation
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text, row_digest, table_names
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json

Edit = Callable[[Json], bool]
"""Changes a record in place, and says if it did."""


class Mover:
    """Plans one app's part of a relink, by adding changes to a draft."""

    def __init__(self, relocation: Relocation, draft: Draft) -> None:
        self.relocation, self.draft = relocation, draft
        self._names: dict[Tree, FileNames] = {}
        self._sources: dict[tuple[Tree, str], str] = {}
        """For each target so far, the file that goes there."""

    def lines(self, tree: Tree, path: str, *fields: str, only: Edit = bool) -> Generated | None:
        """Return a JSON Lines file with the paths in these fields moved, or None if none has moved."""

        def edit(record: Json) -> bool:
            return only(record) and self.relocation.update(record, *fields)

        def pairs() -> Iterator[tuple[bytes, bytes]]:
            with tree.open(path) as stream:
                yield from edited_lines(stream, edit)

        if path not in tree.files or all(old is new for old, new in pairs()):
            return None
        return Generated.streamed(lambda: (new for _, new in pairs()))

    def document(self, tree: Tree, path: str, *fields: str) -> Generated | None:
        """Return a small JSON file with the paths in these fields moved, or None if none has moved."""
        self.tell_if_broken(tree, path)
        new = jsontext.edited(
            tree.small_file(path), lambda document: self.relocation.update(document, *fields)
        )
        return Generated.of(new) if new else None

    def tell_if_broken(self, tree: Tree, path: str) -> None:
        if path in tree.files and jsontext.parse_object(tree.small_file(path)) is None:
            self.draft.note(f"{tree.root.path / path} does not read as JSON, so no folder in it is changed.")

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
        keep: bool = False,
    ) -> bool:
        """Move all of these files, some with new contents, or return False if another file is in the way.

        The files keep their times, as some apps sort or expire chats by those. `keep` copies them.
        """
        if tree not in self._names:
            self._names[tree] = FileNames(self.relocation.machine.file_name_rules, tree.files)
        spelled, edited = self._names[tree].spelled, contents or {}
        moves = {path: spelled(target) for path, target in targets.items()}
        # If a link makes both names lead to one file, removing the old one would remove the new.
        stays = {path for path, target in moves.items() if _is_one_file(tree, path, target)}
        moves = {path: target for path, target in moves.items() if path not in stays or edited.get(path)}
        new = {path: edited.get(path) or Generated.of_file(tree, path) for path in moves}
        for path, target in moves.items():
            occupant = target if target in tree.files and not replace else path
            rival = self._sources.get((tree, target), occupant)
            is_free = path in stays or rival == path or self._holds(tree, rival, path, new[path])
            if not (tree.knows(target) and is_free):
                self._give_up(tree, target, owner)
                return False
        for path, target in moves.items():
            self._put(tree, path, target, new[path], owner)
            self._sources.setdefault((tree, target), path)
        for path in moves:
            if keep or path in stays:
                continue
            if self.draft.is_database(path):
                self.draft.add(PutDatabase(root=tree.root, path=path, exists=True, owner=owner, image=None))
            else:
                self.draft.add(RemoveFile(root=tree.root, path=path, exists=True, owner=owner, moved=True))
        return True

    def rows(
        self, tree: Tree, path: str, table: str, edit: Callable[[Row], tuple[str | None, Row] | None]
    ) -> None:
        """Change a table's rows. `edit` gives a row's owner and new cells. This may raise `Unreadable`."""
        if path not in tree.files:
            return
        with tree.database(path) as connection:
            source = Table(connection, table)
            if not source.unique_columns:
                return
            for row in source.select():
                owner, cells = edit(row) or (None, {})
                if changed := {name: cell for name, cell in source.fit(cells).items() if cell != row[name]}:
                    self.draft.database(tree, path).edits.put(table, source.key_of(row), changed, owner)

    def cells(self, row: Row, *columns: str) -> Row:
        """Return the new value of each of these columns that holds a path which has moved."""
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
        """Say whether `target` is already a copy of `path`, made by hand or by an interrupted run."""
        if self.draft.is_database(path):
            with tree.database(path) as ours, tree.database(target) as theirs:
                return _digest_of_rows(ours) == _digest_of_rows(theirs)
        present = _digest(Generated.of_file(tree, target).blocks())
        return any(_digest(each.blocks()) == present for each in (content, Generated.of_file(tree, path)))

    def _give_up(self, tree: Tree, target: str, owner: str | None) -> None:
        reason = f"{tree.root.path / target} is in the way or out of reach, so it stays where it is"
        if owner:
            self.draft.decide(owner, "conflict", reason)
        else:
            self.draft.note(f"A file is not moved: {reason}.")


def edited_lines(stream: BinaryIO, edit: Edit) -> Iterator[tuple[bytes, bytes]]:
    """Yield each line before and after the edit. An unchanged line is the same object both times."""
    for line in jsontext.utf8_lines(stream, jsonl.MAX_LINE):
        new = jsontext.edited(line, edit)
        yield line, new + line[len(line.rstrip(b"\r\n")) :] if new else line


def with_folder(paths: Iterable[str], old: str, new: str) -> dict[str, str]:
    """Map each path below the folder `old` to the same path below `new`."""
    return {path: new + path.removeprefix(old) for path in paths}


def _is_one_file(tree: Tree, path: str, target: str) -> bool:
    if path == target or target not in tree.files:
        return path == target
    return os.path.realpath(tree.root.path / path) == os.path.realpath(tree.root.path / target)


def _digest_of_rows(connection: apsw.Connection) -> bytes:
    rows = chain.from_iterable(Table(connection, name).select() for name in table_names(connection))
    return _digest(row_digest(row).encode() for row in rows)


def _digest(blocks: Iterable[bytes]) -> bytes:
    digest = xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.digest()
