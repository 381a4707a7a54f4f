"""How each program that can run MCP servers is told about this one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

HOSTS = {
    "cursor": "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in one project.",
    "claude-code": "For one project, add what follows to its .mcp.json. For all your projects, run:",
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
    shortcut: Sequence[str] | None
    """The app's own command that adds the server."""


def set_up(app: str, command: Sequence[str], variables: Mapping[str, str]) -> SetUp:
    server = {"command": command[0], "args": list(command[1:])} | ({"env": variables} if variables else {})
    if app == "codex":
        import tomlkit

        # The first search builds the index, which can outlast the default of a minute.
        text = tomlkit.dumps({"mcp_servers": {"chatbak": server | {"tool_timeout_sec": 600}}}).strip()
    elif app == "vscode":
        text = json.dumps({"servers": {"chatbak": {"type": "stdio"} | server}}, indent=2)
    else:
        text = json.dumps({"mcpServers": {"chatbak": server}}, indent=2)
    settings = (word for name, value in variables.items() for word in ("--env", f"{name}={value}"))
    shortcut = ["claude", "mcp", "add", "chatbak", *settings, "--scope", "user", "--", *command]
    return SetUp(app, HOSTS[app], text, command, shortcut if app == "claude-code" else None)
