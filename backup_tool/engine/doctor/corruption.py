"""Damaged databases and torn JSON files, and how each is made sound."""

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
from backup_tool.model.findings import Finding, by_snapshots
from backup_tool.model.stores import Database
from backup_tool.model.view import File
from backup_tool.sqlite.salvage import Wreck
from backup_tool.toolkit.record_file import FactsFile, RecordFile
from backup_tool.toolkit.table_target import plan_rebuild


def check_databases(survey: Survey, apps: Sequence[App]) -> None:
    """Those that a snapshot has checked, and that have not changed since, are not read again."""
    for tree in (tree for app in apps for tree in survey.trees[app.name]):
        for path, file in tree.files.items():
            is_database = isinstance(tree.app.allow_list.rule_for(path), Database)
            if is_database and not (file.saved or tree.is_spare(path) or path in tree.corrupt):
                tree.check(path)
    survey.take_in_corruption()


def corrupt_databases(history: History, view: Sequence[LiveTree], chats: Sequence[Chat]) -> Iterator[Finding]:
    for tree in view:
        for path in sorted(path for path in tree.corrupt if not tree.is_spare(path)):
            problem = f"{tree.root.path / path} is damaged."
            held = [chat for chat in chats if chat.store == tree.store(path)]
            problem += " It may hold more chats than can be read now." if held else ""
            image = history.last_healthy(tree.app.name, tree.store(path))
            if image or _has_schema(tree, path):
                gaps = "Fill the gaps from a snapshot, and keep" if image else "Keep"
                fix = f"Salvage every row that still reads into a healthy database. {gaps} the original."
                yield Finding(
                    "corrupt", tree.app.name, held, problem, fix, partial(_repair, tree, path, image)
                )
            else:
                fix = "Its schema is ruined and no snapshot has a healthy copy, so it cannot be rebuilt."
                yield Finding("corrupt", tree.app.name, held, problem, fix)


def _has_schema(tree: LiveTree, path: str) -> bool:
    rule = tree.app.allow_list.rule_for(path)
    assert isinstance(rule, Database)
    with suppress(OSError), Wreck.open(tree.root.path / path, rule.hints) as wreck:
        return wreck.has_schema
    return False


def _repair(tree: LiveTree, path: str, image: File | None, chats: Sequence[Chat], draft: Draft) -> None:
    if image:
        plan_rebuild(tree, path, image, draft)
    else:
        source = tree.files[path]
        draft.add(
            CopyDatabase(root=tree.root, path=path, exists=True, image=None, salvage=True, source=source)
        )
    draft.verdicts.update({chat.id: ("repair", "its database is rebuilt") for chat in chats})


def torn_documents(
    app: App, view: Sequence[LiveTree], chats: Sequence[Chat], lost: Container[ChatKey]
) -> Iterator[Finding]:
    """`lost` are the chats that a snapshot holds better."""
    files: dict[Store, RecordFile] = {}
    needed_by = defaultdict(list)
    with suppress(Unreadable):
        for chat, file in app.doctor.documents(view, chats):
            store = file.tree.store(file.path)
            if files.setdefault(store, file).is_torn:
                needed_by[store].append(chat)
    for store, affected in needed_by.items():
        file = files[store]
        problem = f"{file.tree.root.path / file.path} is torn, so {app.title} cannot read it."
        fix = "Keep the original, write the records that still read, and fill the gaps from any snapshot."
        # Once it is mended, nothing would show which of its facts are missing.
        if isinstance(file, FactsFile) and all(chat.key in lost for chat in affected):
            yield Finding("corrupt", app.name, affected, problem, "Restore it from a snapshot.", by_snapshots)
        else:
            yield Finding("corrupt", app.name, affected, problem, fix, partial(_plan_mending, file))


def _plan_mending(file: RecordFile, chats: Sequence[Chat], draft: Draft) -> None:
    file.mend(draft, None)
    draft.verdicts.update({chat.id: ("repair", f"{file.name} is mended") for chat in chats})
    draft.note(
        f"Whatever came after the tear in {file.tree.root.path / file.path} is not in the mended file."
    )
