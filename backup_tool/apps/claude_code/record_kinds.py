"""Lists the known kinds of record in a transcript, and detects chat text in unknown ones."""

from collections.abc import Iterator

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at

SPEAKERS = ("user", "assistant")
TOOL_BLOCKS = ("tool_result", "tool_use", "server_tool_use")
BOOKKEEPING = {
    *("attachment", "system", "summary", "progress", "last-prompt", "agent-name", "mode", "permission-mode"),
    *("queue-operation", "cost-state", "file-history-snapshot", "file-history-delta"),
    *("custom-title", "ai-title", "tag", "agent-color", "agent-setting", "pr-link", "worktree-state"),
    *("api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch"),
    *("tools-used", "call-started", "task-summary", "attribution-snapshot", "content-replacement"),
    *("marble-origami-commit", "marble-origami-snapshot", "bridge-session", "fork-context-ref"),
}
_BLOCKS = {"text", "thinking", "redacted_thinking", "image", "document", *TOOL_BLOCKS}
_TEXT_MEMBERS = {"text", "content", "message", "prompt"}
_LENGTH_OF_PROSE, _WORDS_OF_PROSE = 40, 6
_DEEPEST = 20


def is_bookkeeping_line(line: bytes) -> bool:
    return text_at(jsontext.parse_object(line), "type") in BOOKKEEPING


def has_unknown_content(record: Json) -> bool:
    """Say whether a record that is not bookkeeping holds text where the reader does not look.

    The client gains new kinds of record every month. Those with only ids, paths and switches do not count.
    """
    if "type" not in record:  # every record of today's format has one
        return any(text.strip() for _, text in _strings(record, "", _DEEPEST))
    if record["type"] not in SPEAKERS:
        return _holds_text(record)
    body = record.get("message")
    if not isinstance(body, dict):
        return _holds_text(record)
    content = body.get("content")
    if isinstance(content, str):
        return False
    if not isinstance(content, list):
        return _holds_text(body)
    for block in content:
        kind = text_at(block, "type")
        # Each tool that runs on the server has a kind of block for its calls or its results.
        if kind not in _BLOCKS and not kind.endswith(TOOL_BLOCKS) and _holds_text(block):
            return True
    return False


def _holds_text(value: object) -> bool:
    for name, text in _strings(value, "", _DEEPEST):
        if name in _TEXT_MEMBERS and text.strip():
            return True
        if len(text) >= _LENGTH_OF_PROSE and len(text.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE:
            return True
    return False


def _strings(value: object, name: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield each string with the name of the member that it is in."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list) and depth:
        for item in value:
            yield from _strings(item, name, depth - 1)
    elif isinstance(value, dict) and depth:
        for member, item in value.items():
            if member != "cwd":  # a folder's name can read like a sentence
                yield from _strings(item, member, depth - 1)
