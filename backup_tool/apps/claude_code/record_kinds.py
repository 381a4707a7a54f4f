"""Lists the known kinds of record in a transcript, and detects chat text in unknown ones."""

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.unread import readable_texts

SPEAKERS = ("user", "assistant")
TOOL_BLOCKS = ("tool_result", "tool_use", "server_tool_use", "mcp_tool_use")
BOOKKEEPING = {
    *("attachment", "system", "summary", "progress", "last-prompt", "agent-name", "mode", "permission-mode"),
    *("queue-operation", "cost-state", "file-history-snapshot", "file-history-delta"),
    *("custom-title", "ai-title", "tag", "agent-color", "agent-setting", "pr-link", "worktree-state"),
    *("api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch"),
    *("tools-used", "call-started", "task-summary", "attribution-snapshot", "content-replacement"),
    *("marble-origami-commit", "marble-origami-snapshot", "bridge-session", "fork-context-ref"),
}
_BLOCKS = {"text", "thinking", "redacted_thinking", "image", "document", *TOOL_BLOCKS}


def is_bookkeeping_line(line: bytes) -> bool:
    return text_at(jsontext.parse_object(line), "type") in BOOKKEEPING


def has_unknown_content(record: Json) -> bool:
    """Say whether a record that is not bookkeeping holds text where the reader does not look.

    The client gains new kinds of record every month. Those with only ids, paths and switches do not count.
    """
    if "type" not in record:  # every record of today's format has one
        return any(text.strip() for text in jsontext.strings_in(record | {"cwd": ""}))
    return any(any(readable_texts(part)) for part in unknown_parts(record))


def unknown_parts(record: Json) -> list[object]:
    """Return the blocks of a record that are of an unknown kind, or all of it if it is so itself."""
    kind, body = text_at(record, "type"), record.get("message")
    if kind not in SPEAKERS or not isinstance(body, dict):
        return [] if kind in BOOKKEEPING else [record]
    if not isinstance(content := body.get("content"), list):
        return [] if isinstance(content, str) else [body]
    # Each tool that runs on the server has a kind of block for its calls or its results.
    kinds = ((block, text_at(block, "type")) for block in content)
    return [block for block, kind in kinds if kind not in _BLOCKS and not kind.endswith(TOOL_BLOCKS)]
