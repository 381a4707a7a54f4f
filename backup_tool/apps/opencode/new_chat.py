"""Plans a new session. It is made in the form of version 1, and converted if the database is of version 2."""

import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.database import SessionDatabase, databases_in
from backup_tool.apps.opencode.layout import DATABASE_ROLE
from backup_tool.apps.opencode.projects import Project, project_of
from backup_tool.apps.opencode.restore import Copier
from backup_tool.apps.opencode.saved_rows import SavedSession
from backup_tool.apps.opencode.tables import as_cell
from backup_tool.apps.opencode.version1 import ID_CLOCK, V1Transcript
from backup_tool.errors import UnknownSchema
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.new_chat import NewChat
from backup_tool.model.outline import Mode
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at

_AGENT = "build"
_NO_MODEL = {"providerID": "chatbak", "modelID": "carried-over"}
_NO_TOKENS = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def plan_new_chat(new: NewChat, draft: Draft) -> Chat:
    tree = next((tree for tree in draft.live if tree.root.role == DATABASE_ROLE), draft.live[0])
    if not (path := next(iter(databases_in(tree)), None)):
        raise UnknownSchema(
            f"OpenCode has no database in {tree.root.path} yet, and only it can make one.",
            "Run `opencode session list` once, and then this again.",
        )
    chat = new.stored_as(tree, path, _new_id("ses", new.start, falls=True))
    with tree.database(path) as connection:
        database = SessionDatabase(connection)
        project = project_of(Path(new.project), is_version_2=database.is_version_2)
        if not ((model := _latest_model(database)) or database.is_version_2):
            draft.note("OpenCode has used no model yet, so choose one when you go on with the chat.")
        transcript = _NewTranscript(new, chat.id, project, model or _NO_MODEL)
        session = SavedSession(chat.id, transcript, _session_row(new, chat.id, project))
        Copier(tree, path, database, draft).copy(session, Wanted(chat, None, Mode.REPLACE))
    return chat


class _NewTranscript(V1Transcript):
    """The rows of a new chat's messages, each with one part of text."""

    def __init__(self, new: NewChat, session_id: str, project: Project, model: Json) -> None:
        super().__init__()
        self._rows: list[tuple[Row, Iterable[Row]]] = []
        parent = ""
        for time, message in enumerate(new.messages(), new.start):
            head: Json = {"role": message.role, "time": {"created": time}, "agent": _AGENT}
            if message.role == "assistant":
                head |= {**_NO_MODEL, "parentID": parent}
                head |= {"mode": _AGENT, "path": {"cwd": new.project, "root": str(project.root)}}
                head |= {"cost": 0, "tokens": _NO_TOKENS, "finish": "stop"}
                head["time"]["completed"] = time
            else:
                head["model"] = model  # the window refuses a prompt without one
            parent = _new_id("msg", time)
            common: Row = {"session_id": Text.of(session_id), "time_created": time, "time_updated": time}
            ids = {"id": Text.of(_new_id("prt", time)), "message_id": Text.of(parent)}
            part = {**common, **ids, "data": as_cell({"type": "text", "text": message.text})}
            self._rows.append(({**common, "id": Text.of(parent), "data": as_cell(head)}, [part]))

    def rows(self) -> Iterator[tuple[Row, Iterable[Row]]]:
        return iter(self._rows)


def _session_row(new: NewChat, session_id: str, project: Project) -> Row:
    below_root = Path(os.path.relpath(new.project, project.root))
    texts = {
        "id": session_id,
        "project_id": project.id,
        "slug": session_id[-8:],
        "directory": new.project,
        "path": "/".join(below_root.parts),
        "title": new.title,
        "version": "chatbak",
    }
    times = {"time_created": new.start, "time_updated": new.time}
    return {**{name: Text.of(text) for name, text in texts.items()}, **times}


def _latest_model(database: SessionDatabase) -> Json:
    """Return the model that was used last. Version 1 goes on with the one that the last prompt names."""
    if {"model", "parent_id", "time_updated"}.issubset(database.sessions.columns):
        for row in database.sessions.select(
            "model NOT NULL AND parent_id IS NULL ORDER BY time_updated DESC LIMIT 1"
        ):
            model = tables.data_in(row, "model")
            return {"providerID": text_at(model, "providerID"), "modelID": text_at(model, "id")}
    return {}


def _new_id(kind: str, time: int, *, falls: bool = False) -> str:
    """Return an id that sorts among the app's own by its time. Those of sessions sort the newest first."""
    clock = (~time if falls else time) % ID_CLOCK
    return f"{kind}_{clock:09x}000{secrets.token_hex(7)}"
