import os
import sys
from importlib.util import find_spec

import click

from backup_tool.cli.console import PATH_OPTIONS, Console, command_line
from backup_tool.cli.options import with_console
from backup_tool.errors import MissingExtra
from backup_tool.mcp.clients import CLIENTS, settings_for


def _no_sdk() -> MissingExtra:
    return MissingExtra("The MCP server", "mcp (2.4 or later)", "mcp")


@click.group("mcp", invoke_without_command=True)
@click.option("--no-redact", is_flag=True, help="Hand keys and tokens in chats to the assistant unmasked.")
@with_console
def command(console: Console, no_redact: bool) -> None:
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


@command.command("config")
@click.argument("app", type=click.Choice(list(CLIENTS), case_sensitive=False))
@with_console
def config(console: Console, app: str) -> None:
    """Print the settings that make an app use the server, and where they go.

    \b
    Example:
      chatbak mcp config cursor
    """
    # An app starts the server with its own PATH, folder and environment, so nothing is left to those.
    words = [sys.executable, "-P", "-m", "backup_tool", "mcp"]
    for name in PATH_OPTIONS:
        if path := console.path(name):
            words += [f"--{name}", os.path.abspath(os.path.expanduser(path))]
    parent = click.get_current_context().parent
    if parent and parent.params["no_redact"]:
        words.append("--no-redact")
    result = settings_for(app, words, _variables())
    if find_spec("mcp") is None:
        missing = _no_sdk()
        console.notice(f"{missing.message} {missing.hint}")
    if console.as_json:
        console.json(vars(result))
    else:
        console.line(result.advice, error=True)
        if result.shortcut:
            console.line("  ", (command_line(result.shortcut), "bold"), error=True)
        console.line(result.text)


def _variables() -> dict[str, str]:
    """Return the environment variables that move an app's folders or chatbak's own."""
    from backup_tool.engine.schedule.variables import folder_variables
    from backup_tool.system.machine import Machine

    return {name: value for name, value in folder_variables(Machine.detect()).items() if value}
