"""Moves chats to the folder that Claude Code derives from their project's path."""

import os
import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase, digits

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import TRANSCRIPT_PATH, TranscriptFile, transcripts_in
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.view import Tree
from backup_tool.system import jsonl
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.prompt_history import HISTORY
from backup_tool.toolkit.string_hash import string_hash, utf16_units

_LONGEST = 200
_DERIVED = re.compile(r"projects/(?:[A-Za-z]-)?-")
"""Matches a folder that is named after a path. The user can also choose a name, which then stays."""


def folder_name(project: str) -> str:
    """Return the client's name for a project's folder. A long one is cut, and gets a hash in base 36."""
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, utf16_units(project))))
    if len(name) <= _LONGEST:
        return name
    unsigned, suffix = string_hash(project), ""
    number = min(unsigned, 2**32 - unsigned)  # the absolute value of the signed hash
    while number:
        number, digit = divmod(number, 36)
        suffix = (digits + ascii_lowercase)[digit] + suffix
    return f"{name[:_LONGEST]}-{suffix}"


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    ids, sidebar = {chat.id for chat in chats}, desktop.Sidebar(mover.draft.live)
    for tree in mover.draft.live:
        # This goes by file and not by chat, because an interrupted run leaves a chat in two folders.
        transcripts = [place for place in transcripts_in(tree) if not place.parent]
        new_folders = {
            place: _new_folder(place, mover) if place.id in ids else None
            for place in transcripts
            if not place.session  # an agent session's project is only in its record
        }
        _move_memory(tree, new_folders, mover)  # first, as only the chats tell where it belongs
        for place, folder in new_folders.items():
            if folder:
                _move_chat(place, folder, mover)
        prompts = mover.lines(tree, HISTORY, "project", only=lambda line: text_at(line, "sessionId") in ids)
        mover.rewrite(tree, HISTORY, prompts, None)
        for place in transcripts:
            if place.id in ids and (record := sidebar.of(place)):
                content = mover.document(record.tree, record.path, *desktop.FOLDER_FIELDS)
                mover.rewrite(record.tree, record.path, content, place.id)


def _new_folder(place: TranscriptFile, mover: Mover) -> str | None:
    """Return the folder that a transcript belongs in, or None if its project has not moved."""
    with place.tree.open(place.path) as stream:
        old = next(filter(None, (text_at(record, "cwd") for record in jsonl.Records(stream))), "")
    if not (project := mover.relocation.project(old)):
        return None
    return _folder_for(project) if _DERIVED.match(place.folder) else place.folder


def _folder_for(project: str) -> str:
    if project.startswith("/") and os.path.isdir(project):
        project = os.path.realpath(project)  # as the client sees its working folder
    return f"projects/{folder_name(project)}"


def _move_memory(tree: Tree, places: Mapping[TranscriptFile, str | None], mover: Mover) -> None:
    """Move each project's memory, even if it has no chats. It is copied if a chat stays in its folder."""
    in_use = {place.folder for place in places}
    shared = {place.folder for place, folder in places.items() if not folder}
    named = {f"projects/{folder_name(old)}": _folder_for(new) for old, new in mover.relocation.pairs}
    folders = {old: new for old, new in named.items() if old not in in_use}
    folders |= {place.folder: folder for place, folder in places.items() if folder}
    for old, new in folders.items():
        for path, target in with_folder(tree.under(f"{old}/memory"), old, new).items():
            mover.move(tree, {path: target}, None, keep=old in shared)


def _move_chat(place: TranscriptFile, folder: str, mover: Mover) -> None:
    tree = place.tree
    paths = [
        path for path in (*tree.under(place.side_folder), place.meta_path, place.path) if path in tree.files
    ]
    # The client goes by the folder alone, but `cwd` is the only record of which project that stands for.
    contents = {each: mover.lines(tree, each, "cwd") for each in paths if TRANSCRIPT_PATH.fullmatch(each)}
    mover.move(tree, with_folder(paths, place.folder, folder), place.id, contents)
