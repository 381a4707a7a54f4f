"""`sources`: the apps' folders, with what a snapshot takes from each and what it leaves out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import apsw

from backup_tool.engine.context import Context
from backup_tool.engine.history.history import History
from backup_tool.engine.open_apps import processes_using
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.errors import ChatbakError
from backup_tool.model.app import App
from backup_tool.model.store_names import Reason
from backup_tool.model.stores import LARGE_STORES, Database
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.rows import Row, Table
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json
from backup_tool.system.processes import Process
from backup_tool.toolkit.cells import text_in


@dataclass(frozen=True)
class Logins:
    """Names what is left out of one table of a database. It never holds the values."""

    path: str
    table: str
    keys: tuple[str, ...]
    """The rows of which all or a part is left out. It is empty if the whole table is."""


def _logins_in(tree: LiveTree) -> Iterator[Logins]:
    """Yield what is left out of each database that is stored whole. The app's spare copies repeat those."""
    for path, file in sorted(tree.files.items()):
        rule = file.rule
        if not isinstance(rule, Database) or rule.only or rule.spare_of:
            continue
        with suppress(apsw.Error, OSError), tree.unchecked_database(path) as connection:
            for credentials in Credentials.in_database(connection, rule.logins):
                rows = Table(connection, credentials.table).select(*credentials.condition)
                changed = (row for row in rows if credentials.removed_from(row) != row)
                if credentials.fill_the_table:
                    if sum(1 for _ in rows):
                        yield Logins(path, credentials.table, ())
                elif keys := sorted(set(map(_key_of, changed))):
                    yield Logins(path, credentials.table, tuple(keys))


def _key_of(row: Row) -> str:
    return next((text_in(row, name) for name in row if name.lower() in ("key", "name")), "")


@dataclass(frozen=True)
class Source:
    """One folder of an app, with the number and size of the files that a snapshot takes from it."""

    tool: str
    path: Path
    state: str
    files: int
    size: int
    processes: Sequence[Process]
    unread: Sequence[str]
    not_included: Mapping[str, int]
    """The size of each bulk that snapshots leave out."""
    left_out: Mapping[str, Reason]
    """Why each other file or folder is not collected, by its path below this one."""
    logins: Sequence[Logins]

    def to_json(self) -> Json:
        return {
            "tool": self.tool,
            "path": str(self.path),
            "bytes": self.size,
            "open": bool(self.processes),
            "state": self.state,
            "files": self.files,
            "processes": [{"pid": process.pid, "name": process.name} for process in self.processes],
            "unread": list(self.unread),
            "not_included": dict(self.not_included),
            "left_out": [{"path": path, "reason": reason} for path, reason in self.left_out.items()],
            "logins": [vars(each) | {"keys": list(each.keys)} for each in self.logins],
        }


def list_sources(context: Context, apps: Sequence[App], *, include_empty: bool) -> list[Source]:
    """Return the apps' folders, with what the next snapshot would take from each and what it would leave."""
    running, sources = context.machine.processes(), []
    with ExitStack() as stack:
        repository = None
        with suppress(ChatbakError):  # the folders can be listed whatever state the repository is in
            repository = stack.enter_context(context.repository_if_any())
        history = History(context, repository)
        for app in apps:
            for tree in scan(history.context, app, history.baseline(app).files):
                is_missed = tree.root.role == "extra" or tree.unread or tree.too_large
                if tree.files or is_missed or include_empty:
                    sources.append(_source(tree, running))
    return sources


def _source(tree: LiveTree, running: Sequence[Process]) -> Source:
    app, folder = tree.app, tree.root.path
    bulk: Counter[str] = Counter()
    for path, name in tree.bulk.items():
        bulk[name] += size_of_tree(folder / path)
    for path in tree.too_large:
        bulk[f"{app.name}.{LARGE_STORES}"] += size_of_tree(folder / path)
    return Source(
        app.name,
        folder,
        tree.state,
        files=len(tree.files),
        size=sum(file.size for file in tree.files.values()),
        processes=processes_using(app, [tree.root], running) if tree.state == "present" else [],
        unread=[str(folder / path) for path in tree.unread],
        not_included=bulk,
        left_out=dict(sorted(tree.passed_over.items())),
        logins=list(_logins_in(tree)),
    )
