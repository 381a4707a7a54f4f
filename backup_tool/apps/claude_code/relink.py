"""Moves chats to the folder that Claude Code derives from their project's path."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from string import ascii_lowercase, digits

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TRANSCRIPT, Place, transcripts_in
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.view import Tree
from backup_tool.toolkit import jsonl
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.prompt_history import HISTORY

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
    ids, records = {chat.id for chat in chats}, desktop.Records(mover.draft.live)
    for tree in mover.draft.live:
        # By file and not by chat, as a run that was interrupted leaves one in two folders.
        transcripts = [place for place in transcripts_in(tree) if not place.parent]
        # An agent session is filed by its record alone.
        places = {
            place: _new_folder(place, mover) if place.id in ids else None
            for place in transcripts
            if not place.session
        }
        _move_memory(tree, places, mover)  # first, as only the chats tell where it belongs
        for place, folder in places.items():
            if folder:
                _move_chat(place, folder, mover)
        prompts = mover.lines(tree, HISTORY, "project", only=lambda line: text_at(line, "sessionId") in ids)
        mover.rewrite(tree, HISTORY, prompts, None)
        for place in transcripts:
            if place.id in ids and (record := records.of(place)):
                content = mover.document(record.tree, record.path, *desktop.FOLDER_FIELDS)
                mover.rewrite(record.tree, record.path, content, place.id)


def _new_folder(place: Place, mover: Mover) -> str | None:
    project = mover.relocation.project(_project_of(place.tree, place.path))
    return project and (_folder_for(project) if _DERIVED.match(place.folder) else place.folder)


def _folder_for(project: str) -> str:
    if project.startswith("/") and os.path.isdir(project):
        project = os.path.realpath(project)  # as the client sees its working folder
    return f"projects/{folder_name(project)}"


def _move_memory(tree: Tree, places: Mapping[Place, str | None], mover: Mover) -> None:
    """It outlives its chats. Several projects can share a folder, so it is copied if a chat stays."""
    in_use = {place.folder for place in places}
    shared = {place.folder for place, folder in places.items() if not folder}
    named = {f"projects/{folder_name(old)}": _folder_for(new) for old, new in mover.relocation.pairs}
    folders = {old: new for old, new in named.items() if old not in in_use}
    folders |= {place.folder: folder for place, folder in places.items() if folder}
    for old, new in folders.items():
        for path, target in with_folder(tree.under(f"{old}/memory"), old, new).items():
            mover.move(tree, {path: target}, None, keep=old in shared)


def _move_chat(place: Place, folder: str, mover: Mover) -> None:
    tree = place.tree
    paths = [*tree.under(place.side_folder), *({place.meta} & tree.files.keys()), place.path]
    # The client goes by the folder alone, but `cwd` is the only record of which project that stands for.
    contents = {each: mover.lines(tree, each, "cwd") for each in paths if TRANSCRIPT.fullmatch(each)}
    mover.move(tree, with_folder(paths, place.folder, folder), place.id, contents)


def _project_of(tree: Tree, path: str) -> str:
    with tree.open(path) as stream:
        return next(filter(None, (text_at(record, "cwd") for record in jsonl.Records(stream))), "")
