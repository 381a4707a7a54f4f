"""The log behind a terminal client's up arrow, which outlives the chats that it names."""

from collections.abc import Container
from contextlib import suppress

from backup_tool.errors import Unreadable
from backup_tool.model.findings import Trace
from backup_tool.model.view import Tree
from backup_tool.system import jsonl
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import text_at

HISTORY = "history.jsonl"


def read_traces(
    tree: Tree, present: Container[str], *, chat: str, text: str, time: str, path: str = HISTORY
) -> dict[str, Trace]:
    """The other chats' prompts, from the fields of these names. Commands to the client start no chat."""
    traces: dict[str, Trace] = {}
    if path in tree.files:
        with suppress(Unreadable), tree.open(path) as stream:
            for record in jsonl.Records(stream):
                chat_id, prompt = text_at(record, chat), text_at(record, text)
                if chat_id and chat_id not in present and _is_prompt(prompt):
                    trace = Trace(
                        tree,
                        path,
                        chat_id,
                        project=text_at(record, "project") or text_at(record, "workspace"),
                    )
                    traces.setdefault(chat_id, trace).add_prompt(prompt, parse_instant(record.get(time)))
    return traces


def _is_prompt(text: str) -> bool:
    words = text.split(maxsplit=1)
    is_command = bool(words) and (words[0][0] == "!" or words[0].rfind("/") == 0)
    return bool(words) and not is_command and words not in (["exit"], ["quit"])
