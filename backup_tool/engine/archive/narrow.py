"""Narrows an archive to some chats. It then has what a restore of them into an empty home would write."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.naming import find_chat
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.relations import companions_of, reachable
from backup_tool.engine.views.stored import stored_view
from backup_tool.engine.write.apply import make_change
from backup_tool.engine.write.plan import safe_path
from backup_tool.engine.write.set_aside import Tag
from backup_tool.errors import NotFound
from backup_tool.model.app import App
from backup_tool.model.changes import Change, PutDatabase, PutFile
from backup_tool.model.chat import Chat, Store
from backup_tool.model.view import File
from backup_tool.progress import ignore
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import new_id
from backup_tool.repo.unpacker import Unpacker
from backup_tool.system.stamps import pending_files, sidecar

_PROJECT_DEFINITIONS = ("/workspace.json",)
"""Such a file only names a folder, and an editor needs it to list a chat."""


def choose_chats(history: History, manifest: Manifest, only: ChatFilter) -> list[Chat]:
    """Return the chosen chats, with their subagents and the chats that they cannot be opened without."""
    held = history.inventory(manifest, only.tools_to_read).chats
    accepted = list(filter(only.accepts, held.values()))
    where = f"in snapshot {manifest.short_id}"
    on_disk = cache(lambda: Survey(history, only.apps_to_read).inventory.chats.values())
    named = [find_chat(name, accepted, where, on_disk=on_disk) for name in only.chats]
    chosen = named or [chat.key for chat in accepted]
    if not chosen:
        raise NotFound(
            f"No chat {where} matches.", f"`chatbak chats --snapshot {manifest.short_id}` lists them."
        )
    companions = companions_of(list(held.values()))
    keys = reachable(chosen, lambda key: companions[key] if key in held else ())
    return [held[key] for key in keys if key in held]


def write_chats(
    history: History, manifest: Manifest, app: App, chats: Sequence[Chat], folder: Path, notes: list[str]
) -> Iterator[tuple[Store, Path]]:
    """Write the chats' own files, rows and list entries below a folder, and yield each file.

    The plan is made for the original folders, so that no file comes to name the temporary one.
    """
    saved = stored_view(history.repository, manifest, app.name)
    draft = restore_into_empty_home(app, saved, chats, history.context.machine.now_ms())
    notes += [
        f"{chat.key} is left out, as it cannot be taken from its store."
        for chat in chats
        if chat.id not in draft.owners()
    ]
    tag = Tag(new_id(), manifest.created * 1_000_000)
    for change in filter(_is_about_these_chats, draft.finish()):
        root = replace(change.root, path=folder / new_id())
        target, tree = safe_path(root.path, change.path), LiveTree(history.context, app, root, {})
        with Unpacker(history.repository.reader, ignore) as unpacker:
            make_change(replace(change, root=root), tree, unpacker, tag)
        for suffix in ("", *pending_files(target)):  # an encrypted database comes back with its WAL
            yield Store(root.key, change.path + suffix), sidecar(target, suffix)


def _is_about_these_chats(change: Change) -> bool:
    """Say whether a change is a chat's own, or is built for it.

    A saved file that belongs to no one chat, such as a prompt history, holds other chats' words.
    """
    content = change.content if isinstance(change, PutFile | PutDatabase) else None
    if change.owner is not None or not isinstance(content, File):
        return True
    return change.path.endswith(_PROJECT_DEFINITIONS)
