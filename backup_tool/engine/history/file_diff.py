"""Which files differ between two moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import stored_view, with_files_of
from backup_tool.model.app import App
from backup_tool.model.view import Tree, View
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json

if TYPE_CHECKING:
    from backup_tool.engine.privacy.spared import Spared


@dataclass(frozen=True)
class FileChange:
    """A file that differs between two moments."""

    tool: str
    path: str
    change: Literal["added", "removed", "changed"]
    size: int

    def to_json(self) -> Json:
        return {"tool": self.tool, "path": self.path, "change": self.change, "bytes": self.size}


def file_changes(
    history: History, apps: Sequence[App], before: Manifest, after: Inventory, survey: Survey | None
) -> list[FileChange]:
    """Compare a snapshot's files with those at `after`. If that is the disk, `survey` has its files."""
    changes: list[FileChange] = []
    for tool in (app.name for app in apps if app.name in after.roots):
        holding = with_files_of(tool, history.up_to(before))
        old = stored_view(history.repository, holding[-1], tool) if holding else []
        found: list[FileChange] = []
        if survey:
            found += _compare(tool, old, survey.trees[tool], after, survey.spared(tool))
        elif after.manifest:
            found += _compare(tool, old, stored_view(history.repository, after.manifest, tool), after, None)
        changes += sorted(found, key=lambda change: change.path)
    return changes


def _compare(
    tool: str, old: View, new: View, after: Inventory, spared: "Spared | None"
) -> Iterator[FileChange]:
    unmatched = {tree.store(path): tree for tree in old for path in tree.files}
    for tree in new:
        for path, file in tree.files.items():
            store = tree.store(path)
            old_tree = unmatched.pop(store, None)
            if spared and spared.drops(store):
                continue
            if old_tree is None:
                yield FileChange(tool, "/".join(store), "added", file.size)
            elif not _is_same(tree, old_tree, path):
                yield FileChange(tool, "/".join(store), "changed", file.size)
    for store, tree in unmatched.items():
        if after.covers(tool, *store):
            yield FileChange(tool, "/".join(store), "removed", tree.files[store.path].size)


def _is_same(new: Tree, old: Tree, path: str) -> bool:
    if isinstance(new, LiveTree):
        return new.holds(old, path)
    return new.files[path].version == old.files[path].version
