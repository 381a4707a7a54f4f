"""The command that goes on with a chat, in its own app or in another."""

import sys
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import Command, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.wording import next_steps

if TYPE_CHECKING:
    from backup_tool.library.handover.continuation import Continuation


@click.command("continue", cls=Command)
@click.argument("chat")
@click.option("--in", "tool", metavar="TOOL", help="Go on in this app, such as codex, and not in its own.")
@click.option(
    "--budget",
    type=int,
    metavar="TOKENS",
    help="Carry over at most this much, by default 40000. With it, its own app gets a new chat too.",
)
@write_options
def continue_(console: Console, chat: str, tool: str | None, budget: int | None, **options: Any) -> int:
    """Go on with a chat, in its own app or in another.

    In its own app, a lost chat is restored first. Another app gets a new chat with the same title and
    history, which `chatbak undo` removes, or else a file to attach. Definite secrets are masked in
    both. On a terminal the app is then started; otherwise its command is printed.

    \b
    Example:
      chatbak continue login-bug
      chatbak continue 3f2a91c4 --in codex
      chatbak continue "rate limits" --in cursor --budget 8000
    """
    dialogue = PlanDialogue(console, options)
    result = console.chatbak().continue_chat(chat, tool=tool, budget=budget, **dialogue.approval)
    if console.as_json:
        console.json(result.to_json() | dialogue.json_fields(result.plan))
        return dialogue.exit_code(result.plan)
    code = dialogue.report(result.plan, "", dialogue.undo_hint)
    for line in next_steps(result, dry_run=dialogue.dry_run):
        console.line(line)
    if result.can_start and console.can_ask and sys.stdout.isatty() and not dialogue.dry_run:
        return start(console, result) or code
    return code


def start(console: Console, result: "Continuation") -> int:
    """Hand the terminal to the app. Return 1 if that fails, as its own exit codes mean other things."""
    console.print_held_notes()
    sys.stdout.flush()
    return 1 if result.start() else 0
