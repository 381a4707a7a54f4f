"""Asking `doctor`, and Cursor's workspaces with the ids that a real Cursor would give them."""

import hashlib
import json
import os
import sys
import time

from tests.support.cursor import SCHEMA, compact, workspace_id
from tests.support.editor import editor_path, uri_of
from tests.support.world import in_place, sql, tree, write


def findings(world, *args):
    """The ids of the chats, by kind."""
    result, found = world.run("doctor", "--json", *args, code=None), {}
    for finding in json.loads(result.out)["findings"]:
        found.setdefault(finding["kind"], set()).update(chat["id"] for chat in finding["chats"])
    assert result.code == (4 if found else 0)
    return found


def cure(world, expected, then=lambda: None, command=("doctor", "--fix"), state=None):
    """See the finding, fix it, see a clean `doctor`, check with `then`, and undo. Returns its report."""
    state = state or (lambda: in_place(world.state()))
    before, files = state(), tree(world.home)
    assert findings(world) == expected
    assert world.json(*command, "--dry-run")["actions"]
    assert tree(world.home) == files
    report = world.json(*command, "--yes")
    assert findings(world) == {}
    then()
    world.undo()
    assert state() == before
    assert findings(world) == expected
    return report


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def folder_id(folder):
    status = folder.stat()
    born = getattr(status, "st_birthtime", status.st_ctime) * 1000
    number = {"darwin": int(born + 0.5), "win32": int(born)}.get(sys.platform, status.st_ino)
    return md5(f"{editor_path(folder)}{number}")


def open_workspace(cursor, real_id, definition, days_ago=0):
    folder = cursor.data / "User/workspaceStorage" / real_id
    write(folder / "workspace.json", definition) if definition else folder.mkdir(exist_ok=True)
    sql(folder / "state.vscdb", SCHEMA)
    for path in folder.iterdir():
        os.utime(path, (time.time() - days_ago * 86_400,) * 2)
    return folder


def chat_in(cursor, chat_id, project, real_id=None, definition=None, days_ago=0, texts=(), **options):
    """A chat in the workspace with this id, by default the one that a local folder has now."""
    real_id, name = real_id or folder_id(project), str(project)
    definition = {"folder": uri_of(project)} if definition is None else definition
    stand_in, real = (cursor.data / "User/workspaceStorage" / each for each in (workspace_id(name), real_id))
    if real.exists():
        real.rename(stand_in)
    cursor.chat(chat_id, *texts, project=name, **options)
    stand_in.rename(real)
    (real / "workspace.json").unlink(missing_ok=True)
    open_workspace(cursor, real_id, definition, days_ago)
    identifier = {"id": real_id} | {
        {"folder": "uri", "workspace": "configPath"}[kind]: {"external": uri}
        for kind, uri in definition.items()
    }
    if cursor.era == "D":
        edit = "workspaceId = ?, value = json_set(value, '$.workspaceIdentifier', json(?))"
        cursor.sql(
            f"UPDATE composerHeaders SET {edit} WHERE composerId = ?", real_id, compact(identifier), chat_id
        )
    elif cursor.era == "C":
        with cursor.editing("composer.composerHeaders", "ItemTable") as document:
            for head in document["allComposers"]:
                head |= {"workspaceIdentifier": identifier} if head["composerId"] == chat_id else {}
    return chat_id


def window(cursor, real_id):
    """The chats that a window with this id lists."""
    if cursor.era == "D":
        query = "SELECT composerId FROM composerHeaders WHERE workspaceId = ?1 AND value ->> ?2 = ?1"
        return {chat_id for (chat_id,) in cursor.sql(query, real_id, "$.workspaceIdentifier.id")}
    if cursor.era == "C":
        heads = cursor.get("composer.composerHeaders", "ItemTable")["allComposers"]
        return {head["composerId"] for head in heads if head["workspaceIdentifier"]["id"] == real_id}
    database = cursor.data / "User/workspaceStorage" / real_id / "state.vscdb"
    assert database.with_name("workspace.json").exists()
    if cursor.era == "A":
        tabs = cursor.get("workbench.panel.aichat.view.aichat.chatdata", "ItemTable", database)["tabs"]
        return {tab["tabId"] for tab in tabs}
    return {
        h["composerId"] for h in cursor.get("composer.composerData", "ItemTable", database)["allComposers"]
    }
