import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import tool_option, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import some_of

_STATES = {"present": "closed", "absent": "not there", "unreachable": "unreachable"}
_REASONS = {
    "too-large": "unknown and over 1 GB",
    "credentials": "credentials and settings",
    "no-chats": "caches, logs and programs",
    "another-app": "other apps' data",
    "browser-profile": "browser profiles",
    "git-work-tree": "git work trees",
    "other": "does not look like chats",
}
_NAMED = 4


@click.command("sources")
@tool_option
@click.option("--all", "include_empty", is_flag=True, help="Also list the places where nothing was found.")
@with_console
def command(console: Console, tools: tuple[str, ...], include_empty: bool) -> None:
    """Show where chats were found, and what is left out.

    It also shows which apps are open.

    \b
    Example:
      chatbak sources --home /mnt/old-disk/Users/ada
    """
    sources = console.chatbak().sources(tools=tools, include_empty=include_empty)
    if console.as_json:
        console.json({"sources": [source.to_json() for source in sources]})
        return
    if not sources:
        console.summary(
            f"No chats were found. `{console.command('sources', '--all')}` shows where chatbak looked."
        )
        return
    rows = []
    for source in sources:
        state = f"open (pid {source.processes[0].pid})" if source.processes else _STATES[source.state]
        rows.append((source.tool, state, f"{source.files:,}", human_size(source.size), str(source.path)))
    table(console, ("TOOL", "STATE", "FILES", "SIZE", "FOLDER"), rows, right=(2, 3))
    for source in sources:
        for name, size in source.not_included.items():
            command = console.command("config", "set", "include", name)
            console.line(f"Left out: {human_size(size)} of {name} in {source.path}. `{command}` adds it.")
        if source.left_out or source.logins:
            console.summary(f"Left out of {source.path}:")
        for reason, words in _REASONS.items():
            if paths := [path or "." for path, why in source.left_out.items() if why == reason]:
                console.summary(f"  {words}: {some_of(paths, _NAMED)}")
        if source.logins:
            names = (name for each in source.logins for name in each.keys or [f"table {each.table}"])
            listed = some_of(list(dict.fromkeys(names)), _NAMED)
            console.summary(f"  logins and settings in its databases: {listed}")
    for path in (path for source in sources for path in source.unread):
        console.notice(f"{path} cannot be read.")
