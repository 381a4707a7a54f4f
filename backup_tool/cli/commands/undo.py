import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console, write_options
from backup_tool.cli.plans import PlanDialogue


@click.command("undo")
@write_options
@with_console
def command(console: Console, dry_run: bool, verbose: bool, yes: bool, wait: bool) -> int:
    """Take back the last restore, fix or relink.

    Run it again to take back the one before. A chat that you have used since is left as it is, and
    the command then exits with 3.

    \b
    Example:
      chatbak undo --dry-run
    """
    dialogue = PlanDialogue(console, yes=yes, dry_run=dry_run, verbose=verbose)
    plan = console.chatbak().undo(dry_run=dry_run, wait=wait, confirm=dialogue.confirm)
    return dialogue.report(plan, "There is nothing to undo.", "The change is taken back.")
