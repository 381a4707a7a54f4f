"""Handles the format of the CLI and the 4.x extension: a folder `sessions/<id>/` with a manifest.

A Cline without SQLite has `sessions/sessions.index.json` for its database. That is stored but never edited.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from backup_tool.apps.cline import messages
from backup_tool.apps.cline.layout import TABLE
from backup_tool.apps.cline.session_rows import ID, LOCATION, PARENT, SessionRows, row_from
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Cell, Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import Copy, RestoreJob
from backup_tool.toolkit.fields import amount_at, count_at, object_at, text_at
from backup_tool.toolkit.record_file import FactsFile, RecordFile
from backup_tool.toolkit.table_target import Template, healthy_image, open_target

_FOLDER_FIELDS = ("cwd", "workspace_root")
_PATH = re.compile(
    r"(?P<folder>(?:sessions/)?(?P<id>[^/]+))/(?:(?P=id)\.json|(?P<agent>[^/]+)\.messages\.json)"
)
_LONGEST_NAME = 200


def find(tree: Tree, view: View = ()) -> Iterator["ClineSession"]:
    rows = SessionRows(view, tree)
    matches = filter(None, map(_PATH.fullmatch, tree.files))
    for folder, lead, agent in sorted({(m["folder"], m["id"], m["agent"] or m["id"]) for m in matches}):
        chat_id = lead if agent == lead else f"{lead}__{agent}"
        yield ClineSession(tree, f"{folder}/{agent}.messages.json", chat_id, lead, rows)


@dataclass(frozen=True)
class ClineSession(Copy):
    """The messages of one agent. Subagents keep theirs in the folder of the session that leads them."""

    lead: str
    rows: SessionRows = field(compare=False)

    @cached_property
    def transcript(self) -> RecordFile:
        return RecordFile(
            self.tree, self.path, messages.ids_from(messages.read_sent), "messages", known_by=["content"]
        )

    @property
    def manifest_path(self) -> str:
        return f"{self.folder}/{self.lead}.json"

    @cached_property
    def manifest(self) -> Json:
        """The manifest, which is empty if Cline would ignore it."""
        manifest = self.tree.json_object(self.manifest_path)
        return manifest if text_at(manifest, "session_id") else {}

    def state(self, links: Sequence[str]) -> object:
        return self._versions([self.path, self.manifest_path]), self.rows.hides(self.lead)

    @property
    def looks_elsewhere(self) -> bool:
        """Whether Cline would look for the messages in another place, as after the home has moved."""
        stored = self.rows.locations.get(self.id) or text_at(self.manifest, LOCATION)
        if self.id != self.lead or not stored:
            return False
        return os.path.realpath(stored) != os.path.realpath(self.tree.root.path / self.path)

    def new_place(self, live: Tree, draft: Draft) -> Self:
        return replace(self, tree=live, rows=SessionRows(draft.live, live))

    def examine(self) -> Chat:
        tally, manifest = Tally.of(self.messages()), self.manifest
        project = text_at(manifest, "workspace_root") or text_at(manifest, "cwd") or None
        # A session that was opened and never used has a manifest alone.
        is_draft = not self.transcript.exists and not manifest.get("prompt")
        parts = {"messages": None if is_draft else self.transcript.damage}
        if self.id != self.lead:
            chat = self._describe(tally, tally.ids, parts)
            return replace(chat, project=project, parent=self.lead, relation="subagent", needs=(self.lead,))
        is_broken = not manifest and self.tree.knows(self.manifest_path)
        parts["manifest"] = f"{self.lead}.json is missing or broken" if is_broken else None
        chat = self._describe(tally, tally.ids, parts)
        name = " ".join(text_at(manifest, "metadata", "title").split())
        origin = text_at(manifest, "metadata", "fork", "forkedFromSessionId") or None
        return replace(
            chat,
            title=(name if len(name) <= _LONGEST_NAME else as_title(name)) or chat.title,
            project=project,
            created=parse_instant(manifest.get("started_at")) or chat.created,
            parent=origin,
            relation="fork" if origin else None,
            listed=not self.rows.hides(self.id) if manifest else None,
            rewound_at=self._rewound_at(tally.prompts),
        )

    def _rewound_at(self, prompts: int) -> int | None:
        """Return when Cline last wrote the messages, if its checkpoints end where they do.

        Going back drops the later checkpoints with the later messages. A loss leaves them in the manifest.
        This rule comes from Cline's source code, and was never run against Cline.
        """
        facts = object_at(self.manifest, "metadata")
        latest = count_at(facts, "checkpoint", "latest", "runCount")
        restored = count_at(facts, "restoredCheckpointRunCount")
        # To edit a prompt, Cline goes back to that prompt's checkpoint and leaves the prompt out.
        if 0 < latest <= prompts or (latest <= restored and 0 < restored <= prompts + 1):
            return parse_instant(self.transcript.head.get("updated_at"))
        return None

    def messages(self) -> Iterator[Message]:
        return messages.read_sent(self.transcript)

    def spending(self) -> Spending:
        total = Spending()
        for metrics in (object_at(record, "metrics") for record in self.transcript):
            cached = count_at(metrics, "cacheReadTokens") + count_at(metrics, "cacheWriteTokens")
            tokens = count_at(metrics, "inputTokens"), count_at(metrics, "outputTokens")
            total += Spending(*tokens, cached, amount_at(metrics, "cost"))
        return total

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if self.was_dropped_by(into) and not job.overwrite:
            return False
        if not job.bring_back_records(self.transcript, into.transcript):
            return False
        if self.id == self.lead:
            others = [p for p in self.tree.under(self.folder) if not _PATH.fullmatch(p)]
            job.bring_back(self.tree, others, self.folder, into)
            self._restore_manifest(into, job)
        _restore_rows(self, into, job)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        if self.id != self.lead or not (self.manifest and self.transcript.exists):
            return False  # only its lead can open a subagent, and would not know of a copy
        path = f"{beside.folder.removesuffix(beside.lead)}{alias.id}/{alias.id}.messages.json"
        into = replace(beside, path=path, id=alias.id, lead=alias.id)
        manifest = self.manifest | {ID: alias.id, LOCATION: str(into.tree.root.path / path)}
        manifest |= {name: beside.manifest[name] for name in _FOLDER_FIELDS if name in beside.manifest}
        manifest["metadata"] = object_at(manifest, "metadata") | {"title": alias.title}
        manifest.pop("compaction_path", None)  # Cline works that out again
        job.draft.put(into.tree, into.manifest_path, Generated.of(jsontext.dumps(manifest)), job.owner)
        head = self.transcript.head | {"sessionId": alias.id}
        job.draft.put(into.tree, path, self.transcript.with_head(head), job.owner)
        _put_rows({Text.of(alias.id): row_from(manifest)}, None, into, job)
        return True

    def message_files(self) -> list[RecordFile]:
        return [self.transcript]

    def documents(self) -> list[RecordFile]:
        return [self.transcript, FactsFile(self.tree, self.manifest_path)]

    def relink(self, mover: Mover, owner: str) -> None:
        def edit(row: Row) -> tuple[str, Row] | None:
            is_own = Text.of(self.id) in (row.get(ID), row.get(PARENT))
            return (owner, mover.cells(row, *_FOLDER_FIELDS)) if is_own else None

        if self.id == self.lead and mover.relocation.project(self.chat.project):
            content = mover.document(self.tree, self.manifest_path, *_FOLDER_FIELDS)
            mover.rewrite(self.tree, self.manifest_path, content, owner)
            if self.rows.path not in self.rows.tree.corrupt:
                mover.rows(self.rows.tree, self.rows.path, TABLE, edit)

    def _restore_manifest(self, into: Self, job: RestoreJob) -> None:
        """Plan the manifest. With stale paths, Cline resumes with no history and overwrites the chat."""
        source = self if self.manifest and (job.overwrite or not into.manifest) else into
        folder = into.tree.root.path / into.folder
        paths = {"messages_path": str(folder / into.transcript.name)}
        if source.manifest.get("compaction_path"):
            paths["compaction_path"] = str(folder / f"{self.lead}.compaction.json")
        manifest = source.manifest | paths
        if source.manifest and manifest != into.manifest:
            path, is_as_saved = self.manifest_path, manifest == self.manifest
            content = self.tree.files[path] if is_as_saved else Generated.of(jsontext.dumps(manifest))
            job.draft.put(into.tree, into.manifest_path, content, job.owner)


def _restore_rows(saved: ClineSession, into: ClineSession, job: RestoreJob) -> None:
    """Put back the rows of one agent's messages. If Cline needs one that was never saved, it is made."""
    source, source_path = saved.rows.tree, saved.rows.path
    rows: dict[Cell, Row] = {}
    template = None
    if healthy_image(source, source_path):
        with source.database(source_path) as connection:
            rows, template = _rows_of(Table(connection, TABLE), saved), Template.of(connection)
    if not rows and saved.id == saved.lead and into.rows.hides(into.id):
        rows = {Text.of(saved.id): row_from(saved.manifest)}
    _put_rows(rows, template, into, job)


def _put_rows(rows: dict[Cell, Row], template: Template | None, into: ClineSession, job: RestoreJob) -> None:
    """Plan those of these rows that are missing, and make each of an agent's point to its messages."""
    live, path = into.rows.tree, into.rows.path
    present: dict[Cell, Row] = {}
    with suppress(Unreadable), open_target(live, path, TABLE, job.draft, template) as target:
        table = target.table
        present = _rows_of(table, into)
        # A row that a newer table would refuse is left out: Cline makes one from the manifest.
        fitting = (row for row in rows.values() if table.required_columns <= row.keys())
        rows = {row[ID]: table.fit(row) for row in fitting if LOCATION in table.columns}
    if not live.knows(path) or path in live.corrupt:
        job.draft.note(
            f"{live.root.path / path} is excluded or cannot be read, so it is left as it is. "
            "Move it away before you resume a restored chat: Cline lists chats without it."
        )
        return
    location = Text.of(str(into.tree.root.path / into.path))
    for session_id, row in (present | rows if job.overwrite else rows | present).items():
        wanted = {**row, LOCATION: location}
        if not wanted.items() <= present.get(session_id, {}).items():
            job.draft.database(live, path).edits.put(TABLE, {ID: session_id}, wanted, job.owner)


def _rows_of(table: Table, agent: ClineSession) -> dict[Cell, Row]:
    """Return an agent's rows by id. A subagent's are recognised by the name of its file."""
    is_lead, name = agent.id == agent.lead, agent.path.removeprefix(agent.folder)
    column = ID if is_lead else PARENT
    if not {ID, column} <= set(table.columns):
        return {}
    rows = table.find({column: Text.of(agent.lead)})
    return {r[ID]: r for r in rows if is_lead or str(r.get(LOCATION)).replace("\\", "/").endswith(name)}
