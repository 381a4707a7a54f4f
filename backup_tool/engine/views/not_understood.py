"""Content that no chat accounts for: finding it in unknown files and tables, and telling the user once."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.errors import Unreadable
from backup_tool.model.app import App
from backup_tool.model.store_names import DAMAGED_SUFFIX, is_housekeeping
from backup_tool.model.stores import LARGE_STORES, SCOPE, Database
from backup_tool.model.view import Tree, View
from backup_tool.repo.manifest import ToolRecord, UnknownStore
from backup_tool.sqlite.content import tables_with_text
from backup_tool.sqlite.credentials import Credentials
from backup_tool.system.jsontext import Json

_SMALLEST_MESSAGE = 24
"""A file of fewer bytes holds a flag or a counter."""
_NAME_WITH_AN_ID = re.compile(r"[^/\\.\d]*(?:\d[^/\\.\d]*){4,}")
_NAMED = 3


@dataclass(frozen=True, order=True)
class NotUnderstood:
    """A file, or one table in it, with content that this version cannot read."""

    path: str
    table: str = ""
    is_known_file: bool = False
    """A reader knows the file, but not the shape of some of its records."""

    @property
    def kind(self) -> str:
        """Its path with the ids left out, so that a new format is reported once and not for every chat."""
        return f"{_NAME_WITH_AN_ID.sub('*', self.path)} {self.table} {self.is_known_file}"

    def to_json(self) -> Json:
        return {"path": self.path, "table": self.table or None}

    def __str__(self) -> str:
        return f"{self.path} (table {self.table})" if self.table else self.path


def find_unknown(trees: Sequence[LiveTree], view: View, last: ToolRecord | None) -> tuple[UnknownStore, ...]:
    """Return the unknown files and tables that have content, and the stores that are too large to collect.

    Databases are read through `view`, and only if they have changed since the `last` snapshot.
    """
    earlier: dict[tuple[str, str], list[str]] = {}
    if last:
        for store in last.unknown:
            earlier.setdefault((store.root, store.path), []).append(store.table)
    can_reuse = last is not None and last.scope == SCOPE
    found: list[UnknownStore] = []
    for tree, source in zip(trees, view, strict=True):
        key = tree.root.key
        found += (UnknownStore(key, path, is_stored=False) for path in tree.too_large)
        for path, file in tree.files.items():
            if path in source.files:
                tables = earlier.get((key, path), []) if can_reuse and file.saved else None
                parts = _parts_with_content(source, file, tables)
                found += (UnknownStore(key, path, table) for table in parts)
    return tuple(sorted(found))


def _parts_with_content(source: Tree, file: LiveFile, as_before: list[str] | None) -> list[str]:
    """Return a file's unknown tables that have content. An empty name stands for the whole file."""
    rule, name = file.rule, file.path.rpartition("/")[2]
    if DAMAGED_SUFFIX in name or not (rule.is_unknown or isinstance(rule, Database)):
        return []
    if not isinstance(rule, Database):
        return [""] if file.size >= _SMALLEST_MESSAGE and not is_housekeeping(name) else []
    if "*" in rule.known_tables:
        return []

    def is_unknown(table: str) -> bool:
        return not any(fnmatchcase(table.lower(), pattern.lower()) for pattern in rule.known_tables)

    if as_before is not None:  # an upgrade may have come to know some of them
        return [table for table in as_before if is_unknown(table) and (table or rule.is_unknown)]
    tables = [""] if rule.is_unknown else []
    with suppress(Unreadable), source.database(file.path) as connection:
        credentials = Credentials.in_database(connection, rule.logins)
        logins = {each.table for each in credentials if each.fill_the_table}
        tables = list(tables_with_text(connection, lambda table: is_unknown(table) and table not in logins))
    return [""] if rule.is_unknown and tables else tables


def not_understood_in(
    home: Path, read: Iterable[str], unknown: Iterable[UnknownStore]
) -> list[NotUnderstood]:
    """Return the stores that the readers name, with the unknown ones that are collected."""
    found = {NotUnderstood(str(home / s.root / s.path), s.table) for s in unknown if s.is_stored}
    whole = {each.path for each in found if not each.table}
    return sorted(found | {NotUnderstood(path, is_known_file=True) for path in read if path not in whole})


def recorded_in(home: Path, record: ToolRecord | None) -> list[NotUnderstood]:
    """Return what a snapshot did not understand of an app's stores."""
    return not_understood_in(home, record.not_understood, record.unknown) if record else []


def of_new_kinds(found: Iterable[NotUnderstood], than: Iterable[NotUnderstood]) -> list[NotUnderstood]:
    """Return those that are of a kind which `than` lacks, and so have not been reported yet."""
    kinds = {each.kind for each in than}
    return [each for each in found if each.kind not in kinds]


def describe(app: App, found: Sequence[NotUnderstood], *, is_saved: bool) -> str:
    """Return the warning that an app's format may have changed."""
    verb = "has" if len(found) == 1 else "have"
    fate = "It is saved all the same." if is_saved else "The next snapshot saves it all the same."
    return (
        f"{_name_some(found)} {verb} content from which no chat could be read. "
        f"{fate} {app.title}'s format may have changed so that this version of chatbak cannot read it. "
        "An upgrade may help."
    )


def describe_loss(app: App, gone: Sequence[NotUnderstood]) -> str:
    return (
        f"{app.title} no longer has {_name_some(gone)}, which this version of chatbak cannot "
        "read. Earlier snapshots hold it, and `chatbak restore SNAPSHOT --to DIR` writes it out."
    )


def _name_some(found: Sequence[NotUnderstood]) -> str:
    more = f" and {len(found) - _NAMED:,} more" if len(found) > _NAMED else ""
    return ", ".join(map(str, found[:_NAMED])) + more


def describe_too_large(tool: str, home: Path, unknown: Iterable[UnknownStore]) -> Iterator[str]:
    """Yield a warning for each unknown store that is too large to be collected unasked."""
    for store in unknown:
        if not store.is_stored:
            yield (
                f"{home / store.root / store.path} is not backed up: it may hold chats, but it is "
                f"unknown and over 1 GB. Add {tool}.{LARGE_STORES} to `include` in the configuration, "
                "or the file to `exclude`."
            )
