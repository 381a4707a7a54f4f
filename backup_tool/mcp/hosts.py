"""How each program that can run MCP servers is told about this one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

HOSTS = {
    "cursor": "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in one project.",
    "claude-code": "Add this to .mcp.json in a project, or pass the file to `claude --mcp-config`. For every "
    'project, give the object under "chatbak" to `claude mcp add-json --scope user chatbak`.',
    "codex": "Add this to ~/.codex/config.toml.",
    "vscode": "Add this to .vscode/mcp.json, or to the file that `MCP: Open User Configuration` opens.",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer), and restart.",
}


@dataclass(frozen=True)
class SetUp:
    app: str
    advice: str
    text: str
    command: Sequence[str]


def set_up(app: str, command: Sequence[str]) -> SetUp:
    server = {"command": command[0], "args": list(command[1:])}
    if app == "codex":
        import tomlkit

        # The first search builds the index, which can outlast the default of a minute.
        text = tomlkit.dumps({"mcp_servers": {"chatbak": server | {"tool_timeout_sec": 600}}}).strip()
    elif app == "vscode":
        text = json.dumps({"servers": {"chatbak": {"type": "stdio"} | server}}, indent=2)
    else:
        text = json.dumps({"mcpServers": {"chatbak": server}}, indent=2)
    return SetUp(app, HOSTS[app], text, command)
