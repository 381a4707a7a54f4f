"""Moves chats to the folder that Claude Code derives from their project's path."""

import os
import re
from collections.abc import Sequence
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
        names = filter(None, map(TRANSCRIPT.fullmatch, tree.under("projects")))
        folders = {}
        for name in (name for name in names if name["id"] in ids and not name["parent"]):
            if folder := _move_chat(tree, name, mover):
                folders[name["folder"]] = folder
        for old, new in folders.items():
            for path, target in with_folder(tree.under(f"{old}/memory"), old, new).items():
                mover.move(tree, {path: target}, None)
        prompts = mover.lines(tree, HISTORY, "project", only=lambda line: text_at(line, "sessionId") in ids)
        mover.rewrite(tree, HISTORY, prompts, None)
    for chat_id, record in desktop.read_records(mover.draft.live).items():
        if chat_id in ids:
            content = mover.document(record.tree, record.path, "cwd", "originCwd", "worktreePath")
            mover.rewrite(record.tree, record.path, content, chat_id)


def _move_chat(tree: Tree, name: re.Match[str], mover: Mover) -> str | None:
    """Returns the folder that it goes to."""
    path, stem, old = name[0], name[0].removesuffix(".jsonl"), name["folder"]
    project = mover.relocation.project(_project_of(tree, path))
    if project is None:
        return None
    if project.startswith("/") and os.path.isdir(project):
        project = os.path.realpath(project)  # as the client sees its working folder
    new = f"projects/{folder_name(project)}" if _DERIVED.match(old) else old
    paths = [*tree.under(stem), *({f"{stem}.meta.json"} & tree.files.keys()), path]
    # The client goes by the folder alone, but `cwd` is the only record of which project that stands for.
    contents = {each: mover.lines(tree, each, "cwd") for each in paths if TRANSCRIPT.fullmatch(each)}
    return new if mover.move(tree, with_folder(paths, old, new), name["id"], contents) else None


def _project_of(tree: Tree, path: str) -> str:
    with tree.open(path) as stream:
        return next(filter(None, (text_at(record, "cwd") for record in jsonl.Records(stream))), "")
