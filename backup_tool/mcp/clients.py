"""The settings that make each MCP client start this server."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CLIENTS = {
    "cursor": "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in one project.",
    "claude-code": "For one project, add what follows to its .mcp.json. For all your projects, run:",
    "codex": "Add this to ~/.codex/config.toml.",
    "vscode": "Add this to .vscode/mcp.json, or to the file that `MCP: Open User Configuration` opens.",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer), and restart.",
}


@dataclass(frozen=True)
class ClientSettings:
    """The text to add to an app's settings, and advice on where it goes."""

    app: str
    advice: str
    text: str
    command: Sequence[str]
    shortcut: Sequence[str] | None
    """The app's own command that adds the server."""


def settings_for(app: str, command: Sequence[str], variables: Mapping[str, str]) -> ClientSettings:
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
    return ClientSettings(app, CLIENTS[app], text, command, shortcut if app == "claude-code" else None)
