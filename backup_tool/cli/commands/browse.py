import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console
from backup_tool.errors import BadUsage, MissingExtra
from backup_tool.progress import Progress

if TYPE_CHECKING:
    from backup_tool import Chatbak


@click.command("browse")
@with_console
def command(console: Console) -> None:
    """See your history and rescue a chat, in a full-screen app.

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

    def connect(progress: Progress) -> "Chatbak":
        from backup_tool import Chatbak

        repo, home, config = map(console.setting, ("repo", "home", "config"))
        return Chatbak(repo, home, config=config, progress=progress)

    Browser(connect).browse()
