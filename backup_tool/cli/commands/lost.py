import click

from backup_tool.cli.console import Console, repeated
from backup_tool.cli.listings import print_losses
from backup_tool.cli.options import deep_option, filter_options, with_console
from backup_tool.wording import count


@click.command("lost")
@filter_options
@deep_option
@click.option("--dismissed", is_flag=True, help="List the ones that you dismissed instead.")
@with_console
def command(
    console: Console, tools: tuple[str, ...], projects: tuple[str, ...], deep: bool, dismissed: bool
) -> None:
    """List the lost chats.

    A chat is lost if it is gone, cut short, damaged or no longer listed by its app, and a snapshot
    holds a better copy.

    \b
    Example:
      chatbak lost --project .
    """
    losses = console.chatbak().lost(tools=tools, projects=projects, deep=deep, dismissed=dismissed)
    if console.as_json:
        console.json({"chats": [loss.to_json() for loss in losses]})
    elif dismissed:
        print_losses(console, losses)
        console.summary(f"{count(len(losses), 'chat')} dismissed.")
    elif losses:
        print_losses(console, losses)
        words = ["restore", "--deep"] if deep else ["restore"]
        words += repeated("--tool", tools) + repeated("--project", projects)
        console.summary(
            (f"{count(len(losses), 'chat')} lost.", "red"),
            f" `{console.command(*words)}` brings back all of them.",
        )
    else:
        console.summary("No chat is lost.")
