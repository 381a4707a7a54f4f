import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_chats
from backup_tool.cli.options import WAYS_TO_DROP_CHATS, selection_options, with_console
from backup_tool.wording import count


@click.command("dismiss", epilog=WAYS_TO_DROP_CHATS)
@selection_options
@click.option("--undo", is_flag=True, help="Count them as lost again. This also takes back `forget`.")
@with_console
def command(
    console: Console,
    chats: tuple[str, ...],
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    before: str | None,
    undo: bool,
) -> None:
    """Stop reporting lost chats, but keep their saved copies.

    This is for chats that you deleted on purpose. `lost`, the alerts and a plain `restore` then pass
    over them. `restore --chat` still brings one back.

    \b
    Example:
      chatbak dismiss 3f2a91c4
      chatbak dismiss --tool claude-code --before 2026-01-01
    """
    result = console.chatbak().dismiss(chats, tools=tools, projects=projects, before=before, undo=undo)
    if console.as_json:
        console.json(result.to_json())
        return
    if not console.quiet:
        print_chats(console, result.chats)
    chosen = count(len(result.chats), "chat")
    console.summary(
        f"{chosen} counted as lost again."
        if undo
        else f"{chosen} dismissed. `{console.command('lost', '--dismissed')}` lists the dismissed chats."
    )
