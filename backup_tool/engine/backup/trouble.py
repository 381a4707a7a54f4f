"""What a snapshot has to tell the user about an app's stores, and whether any of it is news."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backup_tool.engine.history.history import Baseline
from backup_tool.engine.views import not_understood
from backup_tool.engine.views.live import LiveTree
from backup_tool.model.app import App
from backup_tool.repo.manifest import ToolRecord


@dataclass(frozen=True)
class AppTrouble:
    """The warnings about one app's part of a snapshot."""

    warnings: Sequence[str] = ()
    is_new: bool = False
    """A store has become unreadable, corrupt, too large or missing, or the chats could not be listed."""
    unread_loss: str | None = None
    """The warning that stores which no reader understood are gone. No lost chat stands for those."""


def find_trouble(
    app: App, trees: Sequence[LiveTree], baseline: Baseline, record: ToolRecord, home: Path
) -> AppTrouble:
    """Compare an app's trees and its new record with its last snapshot."""
    last = baseline.record
    of_trees = [_trouble_in(tree, baseline) for tree in trees]
    warnings = [warning for trouble in of_trees for warning in trouble.warnings]

    now, before = not_understood.recorded_in(home, record), not_understood.recorded_in(home, last)
    if news := not_understood.of_new_kinds(now, than=before):
        warnings.append(not_understood.describe(app, news, is_saved=True))
    newly_unknown = [store for store in record.unknown if last is None or store not in last.unknown]
    too_large = list(not_understood.describe_too_large(app.name, home, newly_unknown))
    warnings += too_large

    unread_loss = None
    if no_more := not_understood.of_new_kinds(before, than=now):
        deleted = _deleted_files(trees, baseline, home)
        if gone := [each for each in no_more if each.path in deleted]:
            unread_loss = not_understood.describe_loss(app, gone)
            warnings.append(unread_loss)
    return AppTrouble(warnings, bool(too_large) or any(trouble.is_new for trouble in of_trees), unread_loss)


def _trouble_in(tree: LiveTree, baseline: Baseline) -> AppTrouble:
    roots = baseline.record.roots if baseline.record else ()
    known = {path for root in roots if root.key == tree.root.key for path in (*root.unread, *root.corrupt)}
    warnings = [*tree.describe_unread(), *tree.describe_corrupt()]
    new_links = (tree.root.path / path for path in tree.links if path not in known)
    warnings += (f"{link} is a link, and was not followed." for link in new_links)
    is_new = any(not tree.is_spare(path) for path in {*tree.unread, *tree.corrupt} - known)
    if tree.state != "present" and any(store.root == tree.root.key for store in baseline.files):
        fate = "is gone." if tree.state == "absent" else "cannot be reached. Is its drive connected?"
        warnings.append(f"{tree.root.path} {fate}")
        is_new = True
    return AppTrouble(warnings, is_new)


def _deleted_files(trees: Sequence[LiveTree], baseline: Baseline, home: Path) -> set[str]:
    by_key = {tree.root.key: tree for tree in trees}
    return {
        str(home / root / path)
        for root, path in baseline.files
        if root in by_key and path not in by_key[root].files and by_key[root].knows(path)
    }
