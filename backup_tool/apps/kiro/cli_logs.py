"""Handles the format of the CLI 2.x: `sessions/cli/<id>.jsonl`, with its title and folder in `<id>.json`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Self

from backup_tool.apps.kiro.turns import UNNAMED, KiroCopy
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.findings import Trace
from backup_tool.model.message import ContentIds, Message, Role, ToolCall, as_title
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import as_identity, as_text, objects_at, text_at, value_at
from backup_tool.toolkit.record_file import FactsFile, RecordFile, ids_at
from backup_tool.toolkit.unread import unknown_message

_PATH = re.compile(r"sessions/cli/([^/]+)\.jsonl")
_ROLES: dict[str, Role] = {"prompt": "user", "assistantmessage": "assistant", "toolresults": "tool"}
_BLOCKS = ("text", "tooluse", "toolresult")


def find(tree: Tree) -> Iterator["CliLog"]:
    return (CliLog(tree, m[0], m[1]) for m in map(_PATH.fullmatch, tree.under("sessions/cli")) if m)


def read_traces(tree: Tree) -> Iterator[Trace]:
    """Yield a trace for every chat that has a title, and so had a prompt, whether or not its log is there."""
    for path in (path for path in tree.under("sessions/cli") if path.endswith(".json")):
        facts = tree.json_object(path)
        if (chat_id := text_at(facts, "session_id")) and (title := text_at(facts, "title")) not in (
            "",
            UNNAMED,
        ):
            yield Trace(
                tree, path, chat_id, title, text_at(facts, "cwd"), parse_instant(facts.get("updated_at"))
            )


class CliLog(KiroCopy):
    """A chat of the CLI 2.x. It has no index, so its two files are enough to list it."""

    @cached_property
    def transcript(self) -> RecordFile:
        return RecordFile(self.tree, self.path, ids_at("data", "message_id"), known_by=["kind"])

    @property
    def facts_path(self) -> str:
        return f"{self.folder}/{self.id}.json"

    def state(self, links: Sequence[str]) -> object:
        return self._versions([self.path, self.facts_path])

    def examine(self) -> Chat:
        tally, ids = self._tally_turns(self.messages())
        facts = self.tree.json_object(self.facts_path)
        is_broken = tally.ids and not facts and self.tree.knows(self.facts_path)
        parts = {"facts": f"{self.id}.json is missing or broken" if is_broken else None}
        chat = self._describe(tally, ids, parts)
        return replace(
            chat,
            title=as_title(facts.get("title")) or chat.title,
            project=text_at(facts, "cwd") or None,
            created=parse_instant(facts.get("created_at")) or chat.created,
            updated=parse_instant(facts.get("updated_at")) or chat.updated,
            damage=chat.damage or self.transcript.damage_unless_it_has("kind"),
        )

    def messages(self) -> Iterator[Message]:
        ids = ContentIds()
        for (kind, name), group in groupby(self.transcript, _message_key):
            unknown = lines = list(group)
            if kind in _ROLES:
                yield _message(ids.next(str(name)), _ROLES[kind], lines)
                unknown = [block for block in _blocks(lines) if text_at(block, "kind").lower() not in _BLOCKS]
            yield from filter(None, (unknown_message(each, text_at(each, "kind")) for each in unknown))

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if not job.bring_back_records(self.transcript, into.transcript):
            return False
        typed = f"{self.folder}/{self.id}.history"
        if typed in self.tree.files:
            job.bring_back(self.tree, [typed], self.folder, into)
        job.bring_back_object(self.tree, self.facts_path, into.tree, into.facts_path)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        into = replace(beside, path=f"{beside.folder}/{alias.id}.jsonl", id=alias.id)
        facts = self.tree.json_object(self.facts_path) | {"title": alias.title}
        if folder := beside.tree.json_object(beside.facts_path).get("cwd"):
            facts["cwd"] = folder
        # The state of the session repeats its id.
        content = jsontext.dumps(facts).replace(jsontext.dumps(self.id), jsontext.dumps(alias.id))
        job.draft.put(into.tree, into.facts_path, Generated.of(content), job.owner)
        return job.bring_back_records(self.transcript, into.transcript)

    def message_files(self) -> list[RecordFile]:
        return [self.transcript]

    def documents(self) -> list[RecordFile]:
        return [FactsFile(self.tree, self.facts_path)]

    def relink(self, mover: Mover, owner: str) -> None:
        mover.rewrite(self.tree, self.facts_path, mover.document(self.tree, self.facts_path, "cwd"), owner)


def _message_key(line: Json) -> tuple[str, str]:
    """Return a line's kind and id. Lines that share an id are pieces of one reply."""
    return text_at(line, "kind").lower(), text_at(line, "data", "message_id") or as_identity(line)


def _blocks(lines: list[Json]) -> Iterator[Json]:
    return (block for line in lines for block in objects_at(line, "data", "content"))


def _message(message_id: str, role: Role, lines: list[Json]) -> Message:
    texts, tools = [], []
    for block in _blocks(lines):
        match text_at(block, "kind").lower():
            case "text":
                texts.append(text_at(block, "data"))
            case "tooluse":
                arguments = as_text(value_at(block, "data", "input"))
                tools.append(ToolCall(text_at(block, "data", "name"), arguments))
            case "toolresult":
                parts = objects_at(block, "data", "content")
                tools.append(ToolCall("", output="\n".join(as_text(part.get("data")) for part in parts)))
    time = parse_instant(value_at(lines[0], "data", "meta", "timestamp"))
    return Message(message_id, role, "".join(texts), tools=tuple(tools), time=time)
