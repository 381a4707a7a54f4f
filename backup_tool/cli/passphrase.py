"""A passphrase comes from the environment or a prompt, never from an option that `ps` would show."""

import os
from collections.abc import Callable

import click

from backup_tool.cli.console import Console


def passphrase(console: Console) -> str | Callable[[bool], str] | None:
    return os.environ.get("CHATBAK_PASSPHRASE") or (_ask if console.can_ask else None)


def _ask(is_new: bool) -> str:
    question = "Choose a passphrase" if is_new else "Passphrase"
    return str(click.prompt(question, hide_input=True, confirmation_prompt=is_new, err=True))
