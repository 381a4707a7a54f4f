import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import tool_option, with_console, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.wording import count


@click.command("relink")
@click.argument("old")
@click.argument("new")
@tool_option
@write_options
@with_console
def command(
    console: Console,
    old: str,
    new: str,
    tools: tuple[str, ...],
    dry_run: bool,
    verbose: bool,
    yes: bool,
    wait: bool,
) -> int:
    """Make the apps find the chats of a moved or renamed project.

    Move the folder first. Projects below OLD move with it, and what was said in the chats stays as it is.
    You see the plan first, and `chatbak undo` takes it back.

    \b
    Example:
      chatbak relink ~/code/shop ~/work/shop-api
    """
    dialogue = PlanDialogue(console, yes=yes, dry_run=dry_run, verbose=verbose)
    plan = console.chatbak().relink(
        old, new, tools=tools, dry_run=dry_run, wait=wait, confirm=dialogue.confirm
    )
    moved = sum(outcome.action == "relink" for outcome in plan.chats)
    done = f"{count(moved, 'chat')} relinked. {dialogue.undo_hint}"
    nothing = f"No chat is filed under {old}. `{console.command('chats')}` shows each one's project."
    return dialogue.report(plan, nothing, done)
