"""Says which files of Claude Code and of Claude Desktop are collected, and which never are."""

from collections.abc import Iterator

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import AGENT_SESSIONS
from backup_tool.model.draft import SET_ASIDE
from backup_tool.model.stores import AllowList, ChatFolder, Files, OwnFolder, Rule, credentials, no_chats

_CREDENTIALS = (
    *(".claude.json*", "backups/.claude.json*", "settings*.json", "sessions/*.key", "ide"),
    *("shell-snapshots", "session-env"),
)
_NO_CHATS = (
    *("plugins", "skills", "local", "downloads", "debug"),
    *("statsig", "telemetry", "usage-data", "rm-guard"),
)
_TREES = ("file-history", "plans", "tasks", "todos", "paste-cache", "image-cache", "agent-memory")
_SIDE_TREES = ("subagents", "tool-results", "workflows", "session-memory")
_CHATS = (
    *("projects/*/*.jsonl", f"projects/*/*.jsonl{SET_ASIDE}*", "history.jsonl"),
    *("projects/*/memory/**", "projects/*/*/custom-title.json"),
    *(f"projects/*/*/{tree}/**" for tree in _SIDE_TREES),
    *(f"{tree}/**" for tree in _TREES),
)
_EXTRAS = ("projects/*/sessions-index.json", "projects/*/*.meta.json", "teams/**", "uploads/**")
_ACCOUNT = f"{AGENT_SESSIONS}/*/*"


def _config_folder(top: str, since: int) -> Iterator[Rule]:
    """Yield the rules for `~/.claude`, or for the folder like it that each agent session has."""
    yield from credentials(*(top + name for name in _CREDENTIALS))
    yield from (Files(top + pattern, since=since) for pattern in _CHATS)
    yield from (Files(top + pattern, since=2) for pattern in _EXTRAS)
    yield from no_chats(*(top + name for name in _NO_CHATS))
    yield ChatFolder(f"{top}projects/**")


def _agent_session(folder: str) -> Iterator[Rule]:
    yield from credentials(f"{folder}/.audit-key", f"{folder}/.claude.json*")
    yield from _config_folder(f"{folder}/.claude/", since=2)
    yield OwnFolder(f"{folder}/.claude/**")
    for pattern in (".json", "/audit.jsonl", "/uploads/**", "/outputs/**"):
        yield Files(folder + pattern, since=2)
    yield ChatFolder(f"{folder}/**")


ALLOW_LIST = AllowList(
    *credentials(".credentials.json*", "**/.credentials.json*"),
    *_config_folder("", since=1),
    Files(f"{desktop.SESSIONS}/*/*/local_*.json"),
    Files(f"{desktop.SESSIONS}/*/*/scheduled-tasks.json", since=2),
    ChatFolder(f"{desktop.SESSIONS}/**"),
    *no_chats(f"{AGENT_SESSIONS}/skills-plugin", f"{_ACCOUNT}/rpm", f"{_ACCOUNT}/cowork_plugins"),
    *_agent_session(f"{_ACCOUNT}/local_*"),
    *_agent_session(f"{_ACCOUNT}/agent/local_*"),
    *(Files(f"{_ACCOUNT}/{name}", since=2) for name in ("spaces.json", "scheduled-tasks.json")),
    *(Files(f"{_ACCOUNT}/{notes}/**", since=2) for notes in ("memory", "agent/memory", "spaces/*/memory")),
    OwnFolder(f"{AGENT_SESSIONS}/**"),
    # The rest of Desktop's folder is a browser's profile.
    OwnFolder("**", where=lambda root: root.role != desktop.ROLE),
)
