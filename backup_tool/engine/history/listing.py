"""The read-only lists: sources and chats."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.history.compare import Kind
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.open_apps import processes_using
from backup_tool.engine.views.inventory import Echoes, Inventory
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.views.logins import Logins, logins_in
from backup_tool.errors import ChatbakError
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.store_names import Reason
from backup_tool.model.stores import LARGE_STORES
from backup_tool.repo.manifest import Manifest
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json
from backup_tool.system.processes import Process


@dataclass(frozen=True)
class Source:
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
    logins: Sequence[Logins] = ()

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


@dataclass(frozen=True)
class ListedChat:
    chat: Chat
    snapshot: Manifest | None = None
    """Where this version of it is. None is the live disk."""
    loss: Kind | None = None

    def to_json(self) -> Json:
        origin = {
            "lost": self.loss is not None,
            "change": self.loss,
            "snapshot": self.snapshot and self.snapshot.id,
        }
        return self.chat.to_json() | origin


def list_sources(context: Context, apps: Sequence[App], *, include_empty: bool) -> list[Source]:
    """Return the apps' folders, with what the next snapshot would take from each and what it would leave."""
    running, sources = context.machine.processes(), []
    with ExitStack() as stack:
        repository = None
        with suppress(ChatbakError):  # the folders can be listed whatever state the repository is in
            repository = stack.enter_context(context.repository_if_any())
        history = History(context, repository)
        for app in apps:
            for tree in scan(context, app, history.baseline(app).files):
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
        logins=list(logins_in(tree)),
    )


def chats_now(now: Inventory, copies: Mapping[ChatKey, list[SavedChat]]) -> dict[ChatKey, ListedChat]:
    """The chats that are there and the lost ones, each in its best version."""
    found = {key: ListedChat(chat, now.manifest) for key, chat in now.chats.items()}
    for key, (*_, last) in copies.items():
        if not now.can_judge(last.chat):  # its drive is unplugged, but the snapshot can be read
            found[key] = ListedChat(last.chat, last.snapshot)
    for lost in find_lost(copies, now):
        here, kind = now.chats.get(lost.chat.key), lost.verdict.kind
        if here and kind == "unlisted":
            found[here.key] = ListedChat(here, now.manifest, kind)
        else:
            as_saved = replace(lost.chat, listed=here.listed if here else False)
            found[as_saved.key] = ListedChat(as_saved, lost.snapshot, kind)
    echoes = Echoes(listed.chat for listed in found.values())
    return {key: listed for key, listed in found.items() if listed.chat not in echoes}
