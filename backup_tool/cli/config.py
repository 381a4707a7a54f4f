import json
from pathlib import Path

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console


@click.group("config", invoke_without_command=True)
@with_console
def command(console: Console) -> None:
    """Show or change the settings.

    \b
    Example:
      chatbak config
      chatbak config set repo /mnt/backup/chatbak
    """
    if click.get_current_context().invoked_subcommand is None:
        _show(console)


@command.command("set")
@click.argument("key")
@click.argument("values", metavar="VALUE...", nargs=-1, required=True)
@with_console
def set_key(console: Console, key: str, values: tuple[str, ...]) -> None:
    """Set a key. For a list, give all its values.

    \b
    Example:
      chatbak config set roots.cursor ~/portable/data/user-data
    """
    _change(console, key, values)


@command.command("unset")
@click.argument("key")
@with_console
def unset_key(console: Console, key: str) -> None:
    """Return a key to its default.

    \b
    Example:
      chatbak config unset exclude
    """
    _change(console, key, None)


def _path(console: Console) -> Path:
    from backup_tool.config import default_config_path

    return Path(console.setting("config") or default_config_path()).expanduser().absolute()


def _change(console: Console, key: str, values: tuple[str, ...] | None) -> None:
    from backup_tool.config import change_setting

    change_setting(_path(console), key, values)
    if console.as_json or not console.quiet:
        _show(console)


def _show(console: Console) -> None:
    from backup_tool.config import KEYS, read_settings

    path = _path(console)
    settings, repo = read_settings(path), console.chatbak().repo
    values = {key: settings.get(key) for key in KEYS}
    if console.as_json:
        console.json({"path": str(path), "exists": path.exists(), "repo": str(repo), "settings": values})
        return
    console.line(("File: ", "bold"), str(path), "" if path.exists() else " (not created yet)")
    console.line(("Repository: ", "bold"), str(repo))
    for key, value in values.items():
        console.line(f"  {key:20}", ("not set", "dim") if value is None else _as_toml(value))


def _as_toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
