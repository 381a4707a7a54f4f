import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, filter_options, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count


@click.command("archive")
@click.argument("snapshot")
@click.argument("file")
@click.option("--chat", "chats", multiple=True, metavar="CHAT", help="Only this chat, with its subagents.")
@filter_options
@click.option("--encrypt", is_flag=True, help="Encrypt it with a passphrase, in the age format.")
@click.option("--redact", is_flag=True, help="Mask keys, tokens and passwords in the chats.")
@with_console
def command(
    console: Console,
    snapshot: str,
    file: str,
    chats: tuple[str, ...],
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    encrypt: bool,
    redact: bool,
) -> int:
    """Write a snapshot's chats to one .tar.zst file.

    It holds no logins or settings. Ordinary tar and zstd unpack it, and `chatbak import` makes it a
    snapshot again. Exits with 3 if something had to be left out.

    \b
    Example:
      chatbak archive latest chats.tar.zst
      chatbak archive latest api.tar.zst.age --project ~/api --encrypt
      chatbak archive latest bug.tar.zst --chat login-bug --redact
    """
    result = console.chatbak().archive(
        snapshot,
        file,
        chats=chats,
        tools=tools,
        projects=projects,
        encrypt=encrypt,
        passphrase=console.passphrase(),
        redact=redact,
    )
    if console.as_json:
        console.json(result.to_json())
    else:
        held = f"{count(result.chats, 'chat')} in {count(result.files, 'file')}"
        console.summary(f"Wrote {held} to {result.path}, {human_size(result.bytes)}")
        if redact:
            console.summary(f"Masked {count(result.secrets, 'secret')}. No scanner finds every one.")
        if result.left_out:
            console.summary(
                f"Left out {count(len(result.left_out), 'file')} that may hold more than chats, such as "
                f"{result.left_out[0]}. The snapshot keeps them, and --json lists them."
            )
        if result.key_file:
            console.line(
                (f"Keep {result.key_file} with it.", "bold"), " The archive cannot be decrypted without it."
            )
        console.warn(result.warnings)
    return DONE_IN_PART if result.warnings else 0
