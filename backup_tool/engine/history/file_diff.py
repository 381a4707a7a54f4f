"""Which files differ between two moments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from backup_tool.engine.history.history import History
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import stored_view
from backup_tool.model.chat import Store
from backup_tool.model.view import View
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class FileChange:
    tool: str
    path: str
    change: Literal["added", "removed", "changed"]
    size: int

    def to_json(self) -> Json:
        return {"tool": self.tool, "path": self.path, "change": self.change, "bytes": self.size}


def file_changes(
    history: History,
    tool: str,
    before: Manifest,
    view: View,
    after: Inventory,
    is_withheld: Callable[[Store], bool] | None,
) -> list[FileChange]:
    source = next(
        (m for m in reversed(history.up_to(before)) if tool in m.tools and m.tools[tool].files), None
    )
    old_view = stored_view(history.repository, source, tool) if source else []
    old = {tree.store(path): file for tree in old_view for path, file in tree.files.items()}
    old_trees, changes = {tree.root.key: tree for tree in old_view}, []
    for tree in view:
        for path, file in tree.files.items():
            saved = old.pop(tree.store(path), None)
            if is_withheld and is_withheld(tree.store(path)):
                continue
            if saved and (
                tree.holds(old_trees[tree.root.key], path)
                if isinstance(tree, LiveTree)
                else file.version == saved.version
            ):
                continue
            changes.append(
                FileChange(tool, f"{tree.root.key}/{path}", "changed" if saved else "added", file.size)
            )
    removed = (store for store in old if after.covers(tool, *store))
    changes += [FileChange(tool, "/".join(store), "removed", old[store].size) for store in removed]
    return sorted(changes, key=lambda change: change.path)
