"""The commands that run the MCP server, and print the settings that make an app use it."""

import json
import os
import sys
from importlib.util import find_spec

import click

from backup_tool.cli.console import PATH_OPTIONS, Console, repeated
from backup_tool.cli.options import Group
from backup_tool.errors import MissingExtra
from backup_tool.system.plaintext import command_line

_CLIENTS = {
    "cursor": "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in one project.",
    "claude-code": "For one project, add what follows to its .mcp.json. For all your projects, run:",
    "codex": "Add this to ~/.codex/config.toml.",
    "vscode": "Add this to .vscode/mcp.json, or to the file that `MCP: Open User Configuration` opens.",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer), and restart.",
}


def _no_sdk() -> MissingExtra:
    return MissingExtra("The MCP server", "mcp (2.4 or later)", "mcp")


@click.group("mcp", cls=Group, invoke_without_command=True)
@click.option("--no-redact", is_flag=True, help="Hand keys and tokens in chats to the assistant unmasked.")
def mcp(console: Console, no_redact: bool) -> None:
    """Let an AI assistant search and read your chats.

    This runs an MCP server on standard input and output. The assistant can also set nicknames and
    tags. It cannot change an app's data.

    \b
    Example:
      chatbak mcp config claude-code
    """
    if click.get_current_context().invoked_subcommand is None:
        try:
            from backup_tool.mcp.server import serve
        except ImportError as error:
            raise _no_sdk() from error
        if console.can_ask:
            console.line(
                "Waiting for an MCP client. `chatbak mcp config APP` tells how to set one up.", error=True
            )
        serve(console.connect, redact=not no_redact)


@mcp.command("config")
@click.argument("app", type=click.Choice(list(_CLIENTS), case_sensitive=False))
def print_settings(console: Console, app: str) -> None:
    """Print the settings that make an app use the server, and where they go.

    \b
    Example:
      chatbak mcp config cursor
    """
    from backup_tool.engine.schedule.variables import folder_variables
    from backup_tool.system.machine import Machine

    # An app starts the server with its own PATH, folder and environment, so nothing is left to those.
    words = [sys.executable, "-P", "-m", "backup_tool", "mcp"]
    for name in PATH_OPTIONS:
        if path := console.path(name):
            words += [f"--{name}", os.path.abspath(os.path.expanduser(path))]
    parent = click.get_current_context().parent
    if parent and parent.params["no_redact"]:
        words.append("--no-redact")
    variables = {name: value for name, value in folder_variables(Machine.detect()).items() if value}
    text, shortcut = _settings_text(app, words, variables), None
    if app == "claude-code":
        settings = repeated("--env", (f"{name}={value}" for name, value in variables.items()))
        shortcut = ["claude", "mcp", "add", "chatbak", *settings, "--scope", "user", "--", *words]
    if find_spec("mcp") is None:
        missing = _no_sdk()
        console.notice(missing.message_and_hint)
    console.json({"app": app, "advice": _CLIENTS[app], "text": text, "command": words, "shortcut": shortcut})
    if not console.as_json:
        console.line(_CLIENTS[app], error=True)
        if shortcut:
            console.line("  ", (command_line(shortcut), "bold"), error=True)
        console.line(text)


def _settings_text(app: str, command: list[str], variables: dict[str, str]) -> str:
    server = {"command": command[0], "args": command[1:]} | ({"env": variables} if variables else {})
    if app == "codex":
        import tomlkit

        # The first search builds the index, which can outlast the default of a minute.
        return tomlkit.dumps({"mcp_servers": {"chatbak": server | {"tool_timeout_sec": 600}}}).strip()
    if app == "vscode":
        return json.dumps({"servers": {"chatbak": {"type": "stdio"} | server}}, indent=2)
    return json.dumps({"mcpServers": {"chatbak": server}}, indent=2)
