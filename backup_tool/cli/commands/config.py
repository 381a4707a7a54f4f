"""These commands edit the file without the API, which would refuse to open while a setting is wrong."""

import json
import os
from pathlib import Path

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import Group


@click.group("config", cls=Group, invoke_without_command=True)
def config(console: Console) -> None:
    """Show or change the settings.

    \b
    Example:
      chatbak config
      chatbak config set repo /mnt/backup/chatbak
    """
    if click.get_current_context().invoked_subcommand is None:
        _show(console)


@config.command("set")
@click.argument("key")
@click.argument("values", metavar="VALUE...", nargs=-1, required=True)
def set_key(console: Console, key: str, values: tuple[str, ...]) -> None:
    """Set a key. For a list, give all its values.

    \b
    Example:
      chatbak config set roots.cursor ~/portable/data/user-data
      chatbak config set alert.command -- ~/bin/tell-me --urgent
    """
    _change(console, key, values)


@config.command("unset")
@click.argument("key")
def unset_key(console: Console, key: str) -> None:
    """Return a key to its default.

    \b
    Example:
      chatbak config unset exclude
    """
    _change(console, key, None)


def _path(console: Console) -> Path:
    from backup_tool.config import default_config_path

    return Path(os.path.abspath(os.path.expanduser(console.path("config") or default_config_path())))


def _change(console: Console, key: str, values: tuple[str, ...] | None) -> None:
    from backup_tool.config import change_setting

    path = _path(console)
    change_setting(path, key, values)
    if console.as_json:
        _show(console)
    console.summary(f"{key} is {'set' if values else 'back to its default'} in {path}")
    if key == "repo":
        console.notice(
            "No snapshot was moved. To keep your history, move the repository's folder there. "
            "If you have a schedule, run `chatbak setup` again, or it keeps using the old place."
        )
    if values and (key == "homes" or key.startswith("roots.")):
        for folder in values:
            if not os.path.isdir(os.path.expanduser(folder)):
                console.notice(f"There is no folder {folder} at present.")


def _show(console: Console) -> None:
    from backup_tool.config import KEYS, read_settings

    path = _path(console)
    settings, repo = read_settings(path), console.chatbak(warn=False).repo
    values = {key: settings.get(key) for key in KEYS}
    console.json({"path": str(path), "exists": path.exists(), "repo": str(repo), "settings": values})
    console.line(("File: ", "bold"), str(path), "" if path.exists() else " (not created yet)")
    console.line(("Repository: ", "bold"), str(repo))
    for key, value in values.items():
        if value is not None:
            console.line(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
    unset = ("roots.TOOL" if key.startswith("roots.") else key for key in KEYS if values[key] is None)
    console.summary(("At their defaults: ", "bold"), ", ".join(dict.fromkeys(unset)))
