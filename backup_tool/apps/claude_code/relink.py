"""Moves chats to the folder that Claude Code derives from their project's path."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from string import ascii_lowercase, digits

from backup_tool.apps import jsonl
from backup_tool.apps.chat import Chat
from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.catalogue import TRANSCRIPT
from backup_tool.apps.fields import text_at
from backup_tool.apps.mover import Mover, with_folder
from backup_tool.apps.prompt_history import HISTORY
from backup_tool.apps.view import Tree

_LONGEST = 200
_DERIVED = re.compile(r"projects/(?:[A-Za-z]-)?-")
"""The user can also give the folder a name of their own."""


def folder_name(project: str) -> str:
    units = memoryview(project.encode("utf-16-le", "surrogatepass")).cast("H")
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _LONGEST:
        return name
    number = reduce(lambda total, unit: (total * 31 + unit) % 2**32, units, 0)
    number, suffix = min(number, 2**32 - number), ""
    while number:
        number, digit = divmod(number, 36)
        suffix = (digits + ascii_lowercase)[digit] + suffix
    return f"{name[:_LONGEST]}-{suffix}"


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    ids = {chat.id for chat in chats}
    for tree in mover.draft.live:
        # By file and not by chat, as a run that was interrupted leaves one in two folders.
        names = [name for name in map(TRANSCRIPT.fullmatch, tree.under("projects")) if name]
        places = {
            name: _new_folder(tree, name, mover) if name["id"] in ids else None
            for name in names
            if not name["parent"]
        }
        _move_memory(tree, places, mover)  # first, as only the chats tell where it belongs
        for name, folder in places.items():
            if folder:
                _move_chat(tree, name, folder, mover)
        prompts = mover.lines(tree, HISTORY, "project", only=lambda line: text_at(line, "sessionId") in ids)
        mover.rewrite(tree, HISTORY, prompts, None)
    for chat_id, record in desktop.read_records(mover.draft.live).items():
        if chat_id in ids:
            content = mover.document(record.tree, record.path, "cwd", "originCwd", "worktreePath")
            mover.rewrite(record.tree, record.path, content, chat_id)


def _new_folder(tree: Tree, name: re.Match[str], mover: Mover) -> str | None:
    project = mover.relocation.project(_project_of(tree, name[0]))
    return project and (_folder_for(project) if _DERIVED.match(name["folder"]) else name["folder"])


def _folder_for(project: str) -> str:
    if project.startswith("/") and os.path.isdir(project):
        project = os.path.realpath(project)  # as the client sees its working folder
    return f"projects/{folder_name(project)}"


def _move_memory(tree: Tree, places: Mapping[re.Match[str], str | None], mover: Mover) -> None:
    """It outlives its chats. Several projects can share a folder, so it is copied if a chat stays."""
    in_use = {name["folder"] for name in places}
    shared = {name["folder"] for name, folder in places.items() if not folder}
    named = {f"projects/{folder_name(old)}": _folder_for(new) for old, new in mover.relocation.pairs}
    folders = {old: new for old, new in named.items() if old not in in_use}
    folders |= {name["folder"]: folder for name, folder in places.items() if folder}
    for old, new in folders.items():
        for path, target in with_folder(tree.under(f"{old}/memory"), old, new).items():
            mover.move(tree, {path: target}, None, keep=old in shared)


def _move_chat(tree: Tree, name: re.Match[str], folder: str, mover: Mover) -> None:
    path, stem = name[0], name[0].removesuffix(".jsonl")
    paths = [*tree.under(stem), *({f"{stem}.meta.json"} & tree.files.keys()), path]
    # The client goes by the folder alone, but `cwd` is the only record of which project that stands for.
    contents = {each: mover.lines(tree, each, "cwd") for each in paths if TRANSCRIPT.fullmatch(each)}
    mover.move(tree, with_folder(paths, name["folder"], folder), name["id"], contents)


def _project_of(tree: Tree, path: str) -> str:
    with tree.open(path) as stream:
        return next(filter(None, (text_at(record, "cwd") for record in jsonl.Records(stream))), "")
