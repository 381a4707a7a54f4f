"""Finds damaged databases and JSON files that were cut off, and plans their repair."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import partial

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.errors import Unreadable
from backup_tool.model.app import App
from backup_tool.model.changes import CopyDatabase
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Document, Finding, by_snapshots
from backup_tool.model.view import File
from backup_tool.sqlite.salvage import CorruptDatabase
from backup_tool.toolkit.table_target import plan_rebuild


def check_databases(survey: Survey, apps: Sequence[App]) -> None:
    """Check each database for corruption, unless a snapshot has and it has not changed since."""
    for tree in (tree for app in apps for tree in survey.trees[app.name]):
        for path in tree.unchecked_databases():
            tree.check(path)
    survey.take_in_corruption()


def corrupt_databases(history: History, view: Sequence[LiveTree], chats: Sequence[Chat]) -> Iterator[Finding]:
    """Yield a finding for each corrupt database, with a repair if it can be rebuilt."""
    for tree in view:
        for path in sorted(path for path in tree.corrupt if not tree.is_spare(path)):
            problem = f"{tree.root.path / path} is damaged."
            held = [chat for chat in chats if chat.store == tree.store(path)]
            if held:
                problem += " It may hold more chats than can be read now."
            image = history.last_healthy(tree.app.name, tree.store(path))
            if image or _has_schema(tree, path):
                gaps = "Fill the gaps from a snapshot, and keep" if image else "Keep"
                fix = f"Salvage every row that still reads into a healthy database. {gaps} the original."
                repair = partial(_repair_database, tree, path, image)
                yield Finding("corrupt", tree.app.name, held, problem, fix, repair)
            else:
                fix = "Its schema is ruined and no snapshot has a healthy copy, so it cannot be rebuilt."
                yield Finding("corrupt", tree.app.name, held, problem, fix)


def _has_schema(tree: LiveTree, path: str) -> bool:
    rule = tree.app.allow_list.rule_for_database(path)
    with suppress(OSError), CorruptDatabase.open(tree.root.path / path, rule.hints) as damaged:
        return damaged.has_schema
    return False


def _repair_database(
    tree: LiveTree, path: str, image: File | None, chats: Sequence[Chat], draft: Draft
) -> None:
    if image:
        plan_rebuild(tree, path, image, draft)
    else:
        file = tree.files[path]
        draft.add(CopyDatabase(root=tree.root, path=path, exists=True, image=None, salvage=True, source=file))
    for chat in chats:
        draft.decide(chat.id, "repair", "its database is rebuilt")


def torn_documents(
    app: App, view: Sequence[LiveTree], chats: Sequence[Chat], lost: Container[ChatKey]
) -> Iterator[Finding]:
    """Yield a finding for each broken JSON file. `lost` are the chats that a snapshot has more of."""
    files: dict[Store, Document] = {}
    needed_by = defaultdict(list)
    with suppress(Unreadable):
        for chat, document in app.doctor.documents(view, chats):
            store = document.tree.store(document.path)
            if files.setdefault(store, document).is_torn:
                needed_by[store].append(chat)
    for store, affected in needed_by.items():
        file = files[store]
        problem = f"{file.tree.root.path / file.path} {file.flaw}. {app.title} cannot read all of it."
        fix = "Write a sound file with every record that still reads, and fill the gaps from any snapshot."
        # Once it is repaired, nothing would show which of its facts are missing.
        if not file.has_records and all(chat.key in lost for chat in affected):
            yield Finding("corrupt", app.name, affected, problem, "Restore it from a snapshot.", by_snapshots)
        else:
            yield Finding("corrupt", app.name, affected, problem, fix, partial(_repair_document, file))


def _repair_document(file: Document, chats: Sequence[Chat], draft: Draft) -> None:
    file.mend(draft, None)
    for chat in chats:
        draft.decide(chat.id, "repair", f"{file.name} is repaired")
