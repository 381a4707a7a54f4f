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


def is_prompt_history(path: str) -> bool:
    """Say whether a file is named like a prompt history whose entries name their chats."""
    return path.rpartition("/")[2] in (HISTORY, "logs.json")


def read_traces(
    tree: Tree, present: Container[str], *, chat: str, text: str, time: str, path: str = HISTORY
) -> dict[str, Trace]:
    """Return the prompts of the chats that are not present. The keywords name the log's fields."""
    traces: dict[str, Trace] = {}
    if path in tree.files:
        with suppress(Unreadable), tree.open(path) as stream:
            for record in jsonl.Records(stream):
                chat_id, prompt = text_at(record, chat), text_at(record, text)
                if chat_id and chat_id not in present and _is_prompt(prompt):
                    project = text_at(record, "project") or text_at(record, "workspace")
                    trace = Trace(tree, path, chat_id, project=project)
                    traces.setdefault(chat_id, trace).add_prompt(prompt, parse_instant(record.get(time)))
    return traces


def _is_prompt(text: str) -> bool:
    """Tell a prompt from a command to the client, which starts no chat."""
    words = text.split(maxsplit=1)
    if words in ([], ["exit"], ["quit"]):
        return False
    is_slash_command = words[0].rfind("/") == 0  # a path has more slashes
    return not (is_slash_command or words[0].startswith("!"))
