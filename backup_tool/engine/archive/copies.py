"""Finds the apps' folders in a copy that someone made by hand, and tells where each belongs here."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.views.live import LiveTree
from backup_tool.errors import NoSources
from backup_tool.model.app import App, Reading
from backup_tool.model.stores import Root
from backup_tool.repo.repository import new_id
from backup_tool.system import durable
from backup_tool.system.paths import is_link

_DEPTH = 12  # deep enough for a home in a backup of a disk, and an editor's extension in that
_MAX_FOLDERS = 200_000


def find_copies(
    context: Context, folder: Path, scratch: Path, warnings: list[str]
) -> dict[str, list[LiveTree]]:
    """Return each tool's trees. They read the copy, but have the keys of this machine's roots."""
    found, folders = {}, list(_folders_in(folder))
    with context.progress.stage("Looking for chats"):
        for app in select_apps():
            trees: dict[str, LiveTree] = {}
            for tree in (*_by_name(context, app, folders), *_by_content(context, app, folder, scratch)):
                first = trees.setdefault(tree.root.key, tree)
                if first is not tree and tree.root.path != first.root.path:
                    warnings.append(
                        f"{tree.root.path} is left out, as {first.root.path} is a copy of the same folder. "
                        "Import it by itself."
                    )
            if any(map(_has_chats, trees.values())):
                found[app.name] = list(trees.values())
    if not found:
        raise NoSources(
            f"No chats were found in {folder}.",
            "It should be, or hold, copies of the folders that `chatbak sources --all` lists.",
        )
    return found


def _folders_in(top: Path) -> Iterator[Path]:
    """Yield a folder and those below it, the nearest first."""
    waiting = [top]
    for folder in waiting:  # grows as it goes
        yield folder
        if len(folder.parts) - len(top.parts) < _DEPTH and len(waiting) < _MAX_FOLDERS:
            with suppress(OSError), os.scandir(folder) as entries:
                waiting += sorted(
                    Path(entry.path)
                    for entry in entries
                    if entry.is_dir(follow_symlinks=False) and not is_link(entry)
                )


def _by_name(context: Context, app: App, folders: Sequence[Path]) -> Iterator[LiveTree]:
    """Yield the folders that are still called what the app calls them, on any OS."""
    known = replace(context, machine=replace(context.machine, any_layout=True)).roots(app)
    here, names = _roots_here(context, app), {_comparable(root.path.name) for root in known}
    found: list[LiveTree] = []
    for folder in (folder for folder in folders if _comparable(folder.name) in names):
        like = max(known, key=lambda root: (_shared_ending(root.path, folder), os.path.isdir(root.path)))
        # A name alone, like that of the `.claude` in each of Claude Desktop's sessions, yields to a folder
        # above that already collects these files.
        outer = (tree for tree in found if folder.is_relative_to(tree.root.path))
        is_collected = any(tree.under(folder.relative_to(tree.root.path).as_posix()) for tree in outer)
        if is_collected and _shared_ending(like.path, folder)[0] == 1:
            continue
        # A copy from another OS belongs in the folder that has the same role here.
        place = like if like in here else next((root for root in here if root.role == like.role), like)
        if (tree := LiveTree(context, app, replace(place, path=folder), {})).files:
            found.append(tree)
            yield tree


def _roots_here(context: Context, app: App) -> list[Root]:
    """Return the app's roots, without another OS's missing ones where the home has its own."""
    machine = replace(context.machine, os=context.machine.home_layout, any_layout=False)
    native = replace(context, machine=machine).roots(app)
    filled = {root.role for root in native if os.path.isdir(root.path)}
    return [r for r in context.roots(app) if r in native or r.role not in filled or os.path.isdir(r.path)]


def _by_content(context: Context, app: App, top: Path, scratch: Path) -> list[LiveTree]:
    """Return a folder that was renamed, or one assembled from loose pieces, if the app finds chats in it."""
    every_name = {_comparable(root.path.name) for other in select_apps() for root in context.roots(other)}
    roots = context.roots(app)

    def could_be_piece(path: Path) -> bool:
        """Pass over the apps' own folders, unless this app has one of that name inside its own."""
        return _comparable(path.name) not in every_name or bool(app.allow_list.place_of(path.name))

    if not roots or app.allow_list.takes_any_file or not could_be_piece(top):
        return []
    pieces = [top, *filter(could_be_piece, sorted(top.iterdir()))]
    renamed = (_tree_at(context, app, roots, piece) for piece in pieces if piece.is_dir())
    if trees := list(filter(_has_chats, renamed)):
        return trees
    assembled = scratch / new_id()
    for piece in pieces:
        place = app.allow_list.place_of(piece.name)
        if place and not any(map(Path.is_symlink, (assembled / place).parents)):
            _link(assembled / place, piece)
    return list(filter(_has_chats, [_tree_at(context, app, roots, assembled)]))


def _tree_at(context: Context, app: App, roots: Sequence[Root], folder: Path) -> LiveTree:
    """Return a folder as a copy of whichever of the app's roots has the most names in common with it."""
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    place = max(roots, key=lambda root: sum(os.path.exists(root.path / name) for name in names))
    return LiveTree(context, app, replace(place, path=folder), {})


def _link(link: Path, piece: Path) -> None:
    if os.path.lexists(link):
        return
    durable.make_folders(link.parent)
    try:
        link.symlink_to(piece, target_is_directory=piece.is_dir())
    except OSError:  # Windows allows links only to some users
        if piece.is_dir():
            shutil.copytree(piece, link)
            return
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copy2(f"{piece}{suffix}", f"{link}{suffix}")


def _has_chats(tree: LiveTree) -> bool:
    if not tree.files:
        return False
    try:
        return any(True for _ in tree.app.reader.chats([tree], Reading()))
    except Exception:  # a reader can meet anything in a folder that is not its app's
        return False


def _comparable(name: str) -> str:
    """Return a name without its case and its leading dot, which people drop to make a copy visible."""
    return name.lstrip(".").casefold()


def _shared_ending(first: Path, second: Path) -> tuple[int, bool]:
    """Return how many names two paths end with in common, and whether the last is spelled the same."""
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    same = [_comparable(one) == _comparable(other) for one, other in pairs]
    return [*same, False].index(False), first.name == second.name
