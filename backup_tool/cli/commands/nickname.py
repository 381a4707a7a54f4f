import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import with_console
from backup_tool.wording import title


@click.command("nickname")
@click.argument("chat", required=False)
@click.argument("name", required=False)
@click.option("--remove", is_flag=True, help="Take the chat's nickname away.")
@with_console
def command(console: Console, chat: str | None, name: str | None, remove: bool) -> None:
    """Give a chat a name to use in place of its id.

    With no arguments, this lists the nicknames.

    \b
    Example:
      chatbak nickname 3f2a91c4 login-bug
      chatbak nickname login-bug --remove
      chatbak nickname
    """
    has_change = name is not None or remove
    if (chat is not None) != has_change or (name is not None and remove):
        raise click.UsageError("Give a chat with either a name or --remove, or nothing to list the names.")
    chatbak = console.chatbak()
    if chat is None:
        entries = [entry for entry in chatbak.chats(everywhere=True) if entry.nickname]
    else:
        entries = [chatbak.set_nickname(chat, name)]
    if console.as_json:
        console.json({"chats": [entry.to_json() for entry in entries]})
    elif chat is not None:
        state = f"is now {entries[0].nickname}" if name else "has no nickname now"
        console.summary(f'"{title(entries[0].chat)}" {state}.')
    elif entries:
        rows = sorted((e.nickname or "", e.chat.tool, e.chat.id, title(e.chat)) for e in entries)
        table(console, ("NICKNAME", "TOOL", "ID", "TITLE"), rows)
    else:
        console.summary("No chat has a nickname.")
