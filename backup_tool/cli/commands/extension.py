"""The command that installs the editor extension, and the offer of it that `setup` makes."""

from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, Group, dry_run_option
from backup_tool.errors import NotFound
from backup_tool.system.plaintext import in_words

if TYPE_CHECKING:
    from backup_tool.engine.extension.install import ExtensionInstallation


@click.group("extension", cls=Group)
def extension(_console: Console) -> None:
    """Use chatbak inside Cursor, VS Code and other forks.

    \b
    Example:
      chatbak extension install
    """


@extension.command("install")
@click.option(
    "--editor",
    "editors",
    multiple=True,
    metavar="NAME",
    help="Only this editor, such as cursor or code. The path of its command line works too.",
)
@click.option("--to", metavar="FILE", help="Write a .vsix file, to install by hand.")
@dry_run_option
@click.option("--yes", "-y", is_flag=True, expose_value=False, help="Has no effect, as this never asks.")
def install(console: Console, editors: tuple[str, ...], to: str | None, dry_run: bool) -> int:
    """Put the extension into every editor that is found.

    It learns where this chatbak is, with your options and the apps' variables, so run this again
    after you move or upgrade chatbak. Exits with 3 if only some editors took it.

    \b
    Example:
      chatbak extension install --editor cursor
      chatbak extension install --to chatbak.vsix
    """
    result = console.chatbak(warn=False).install_extension(editors=editors, to=to, dry_run=dry_run)
    console.json(result.to_json())
    _report(console, result)
    failed = [outcome for outcome in result.editors if outcome.state == "failed"]
    if not failed:
        return 0
    return DONE_IN_PART if result.path or failed != result.editors else 1


def offer(console: Console, *, may_ask: bool) -> None:
    """Offer the extension for the editors that are found. Only an answer installs it."""
    chatbak = console.chatbak(warn=False)
    try:
        names = in_words([outcome.title for outcome in chatbak.install_extension(dry_run=True).editors])
    except NotFound:
        return
    if may_ask and console.confirm(f"Also add chatbak's extension to {names}, to see lost chats there?"):
        _report(console, chatbak.install_extension())
    else:
        console.summary(f"`{console.command('extension', 'install')}` shows your chats inside {names}.")


def _report(console: Console, result: "ExtensionInstallation") -> None:
    for outcome in result.editors:
        if outcome.state == "failed":
            console.line((f"Not installed into {outcome.title}. ", "red"), outcome.detail)
        elif outcome.state == "planned":
            console.line(f"Would install into {outcome.title}, with {outcome.program}")
        else:
            console.summary((f"Installed into {outcome.title}. ", "green"), "Reload its open windows.")
    if result.path and result.dry_run:
        console.line(f"Would write {result.path}")
    elif result.path:
        console.summary(
            f"Wrote {result.path}. Choose it in the editor under `Extensions: Install from VSIX`."
        )
