"""A head is a chat's entry in a list. These build one where no saved one fits."""

from backup_tool.sqlite.rows import Row, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import text_at

_DEFAULTS: Json = {
    "unifiedMode": "agent",
    "forceMode": "edit",
    "hasUnreadMessages": False,
    "totalLinesAdded": 0,
    "totalLinesRemoved": 0,
    "filesChangedCount": 0,
    "subtitle": "",
    "isArchived": False,
    "isWorktree": False,
    "isSpec": False,
    "isBestOfNSubcomposer": False,
    "numSubComposers": 0,
    "referencedPlans": [],
    "trackedGitRepos": [],
}
_FROM_ROOT = (*_DEFAULTS, "createdAt", "lastUpdatedAt", "conversationCheckpointLastUpdatedAt", "subagentInfo")


def head_from_root(chat_id: str, root: Json) -> Json:
    copied = {name: root[name] for name in _FROM_ROOT if root.get(name) is not None}
    return {"type": "head", "composerId": chat_id, **_DEFAULTS, "isDraft": False, **copied}


def made_acceptable(head: Json, title: str, identifier: Json) -> Json:
    """Cursor drops a head that has no name, or a null where it expects a value."""
    fields = {name: value for name, value in head.items() if value is not None}
    fields["name"] = text_at(head, "name") or title
    return fields | ({"workspaceIdentifier": identifier} if identifier else {})


def recency(head: Json) -> int:
    return parse_instant(head.get("lastUpdatedAt")) or parse_instant(head.get("createdAt")) or 0


def table_row(chat_id: str, head: Json) -> Row:
    is_subagent = chat_id.startswith("task-") or bool(text_at(head, "subagentInfo", "parentComposerId"))
    workspace = text_at(head, "workspaceIdentifier", "id")
    return {
        "composerId": Text.of(chat_id),
        "workspaceId": Text.of(workspace) if workspace else None,
        "createdAt": parse_instant(head.get("createdAt")),
        "lastUpdatedAt": parse_instant(head.get("lastUpdatedAt")),
        "isArchived": int(head.get("isArchived") is True),
        "isSubagent": int(is_subagent and head.get("isBestOfNSubcomposer") is not True),
        "recency": recency(head),
        "checkpointAt": parse_instant(head.get("conversationCheckpointLastUpdatedAt")),
        "subagentTypeName": Text.of(text_at(head, "subagentInfo", "subagentTypeName")),
        "value": Text(jsontext.dumps(head)),
    }
