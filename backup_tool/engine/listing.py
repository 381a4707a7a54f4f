"""The read-only lists: sources, chats, and one chat's messages."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from backup_tool.apps.app import App
from backup_tool.apps.chat import Chat, Message
from backup_tool.apps.registry import APPS
from backup_tool.engine.compare import Kind
from backup_tool.engine.context import Context
from backup_tool.engine.diff import find_lost
from backup_tool.engine.filters import ChatFilter, find_chat
from backup_tool.engine.history import History
from backup_tool.engine.inventory import NOW, Echoes
from backup_tool.engine.live import scan
from backup_tool.engine.open_apps import processes_using
from backup_tool.engine.stored import stored_view
from backup_tool.engine.survey import Survey
from backup_tool.errors import NotFound
from backup_tool.repo.manifest import Manifest
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json
from backup_tool.system.processes import Process

Sort = Literal["newest", "oldest", "messages"]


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
    running, sources = context.machine.processes(), []
    for app in apps:
        for tree in scan(context, app, {}):
            is_missed = tree.root.role == "extra" or tree.unread
            if tree.files or is_missed or include_empty:
                size = sum(file.size for file in tree.files.values())
                processes = processes_using(app, [tree.root], running) if tree.state == "present" else []
                unread = [str(tree.root.path / path) for path in tree.unread]
                bulk: Counter[str] = Counter()
                for folder, name in tree.bulk.items():
                    bulk[name] += size_of_tree(tree.root.path / folder)
                sources.append(
                    Source(
                        app.name, tree.root.path, tree.state, len(tree.files), size, processes, unread, bulk
                    )
                )
    return sources


def list_chats(history: History, snapshot: str | None, only: ChatFilter, sort: Sort) -> list[ListedChat]:
    chats = [listed for listed in _gather(history, snapshot, only)[0] if only.accepts(listed.chat)]
    chats.sort(key=lambda listed: (listed.chat.updated or listed.chat.created or 0, listed.chat.key))
    if sort == "messages":
        chats.sort(key=lambda listed: listed.chat.messages)
    return chats if sort == "oldest" else chats[::-1]


def read_chat(history: History, name: str, snapshot: str | None) -> tuple[ListedChat, Iterator[Message]]:
    """A chat and its messages. A lost chat comes from its last good copy."""
    tool = name.partition(":")[0].lower()
    chats, survey = _gather(history, snapshot, ChatFilter((tool,) if tool in APPS else ()), dismissed=True)
    where = f"in {snapshot}" if snapshot else "on disk or in any snapshot"
    try:
        key = find_chat(name, (listed.chat for listed in chats), where)
    except NotFound:
        if survey is None:
            raise
        return _read_trace(survey, name, where)
    listed = next(listed for listed in chats if listed.chat.key == key)
    if listed.snapshot:
        return listed, APPS[key.tool].messages(
            stored_view(history.repository, listed.snapshot, key.tool), listed.chat
        )
    assert survey
    return listed, APPS[key.tool].messages(survey.trees[key.tool], listed.chat)


def _read_trace(survey: Survey, name: str, where: str) -> tuple[ListedChat, Iterator[Message]]:
    """Of a chat that is gone, the prompts that the app still has."""
    present = {key.id for key in survey.inventory.chats}
    traces = (trace for tool, view in survey.trees.items() for trace in APPS[tool].traces(view, present))
    found = {chat.key: (chat, trace) for trace in traces if (chat := trace.as_chat())}
    chat, trace = found[find_chat(name, (chat for chat, _ in found.values()), where)]
    return ListedChat(chat, None, "vanished"), iter(trace.prompts)


def _gather(
    history: History, snapshot: str | None, only: ChatFilter, *, dismissed: bool = False
) -> tuple[list[ListedChat], Survey | None]:
    survey = None
    if snapshot and snapshot.lower() != NOW:
        manifest = history.find(snapshot)
        found = {
            k: ListedChat(c, manifest)
            for k, c in history.inventory(manifest, only.tools_to_read).chats.items()
        }
    else:
        survey = Survey(history, only.apps_to_read)
        now = survey.inventory
        found = {key: ListedChat(chat) for key, chat in now.chats.items()}
        copies = (
            {}
            if snapshot
            else history.good_copies(history.manifests, only.tools_to_read, dismissed=dismissed)
        )
        for key, (*_, last) in copies.items():
            if not now.can_judge(last.chat):  # its drive is unplugged, but the snapshot can be read
                found[key] = ListedChat(last.chat, last.manifest)
        for lost in find_lost(copies, now):
            here, kind = now.chats.get(lost.chat.key), lost.verdict.kind
            if here and kind == "unlisted":
                found[here.key] = ListedChat(here, None, kind)
            else:
                as_saved = replace(lost.chat, listed=here.listed if here else False)
                found[as_saved.key] = ListedChat(as_saved, lost.snapshot, kind)
    echoes = Echoes(listed.chat for listed in found.values())
    return [listed for listed in found.values() if listed.chat not in echoes], survey
