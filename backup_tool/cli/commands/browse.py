import sys
from importlib.util import find_spec

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console
from backup_tool.errors import BadUsage, MissingExtra


@click.command("browse")
@with_console
def command(console: Console) -> None:
    """Read and restore chats in a full-screen app.

    It shows its keys at the bottom, and the mouse works. It changes an app's data only after you
    have confirmed a plan.

    \b
    Example:
      chatbak browse
    """
    if find_spec("textual") is None:
        raise MissingExtra("`chatbak browse`", "textual", "tui")
    if console.as_json or not (console.can_ask and sys.stdout.isatty()):
        raise BadUsage("`chatbak browse` needs a terminal.", "In a script, use `chatbak chats --json`.")
    from backup_tool.tui.app import Browser

    Browser(console.connect).browse()
