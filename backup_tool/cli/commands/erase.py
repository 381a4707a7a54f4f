from functools import partial
from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_chats
from backup_tool.cli.options import DONE_IN_PART, WAYS_TO_DROP_CHATS, with_console, yes_option
from backup_tool.wording import count, one_line

if TYPE_CHECKING:
    from backup_tool.engine.withhold.erase import Erased


@click.command("erase", epilog=WAYS_TO_DROP_CHATS)
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@click.option("--project", "projects", multiple=True, metavar="PATH", help="Every chat of this project.")
@click.option("--secret", "secrets", multiple=True, metavar="ID", help="A secret that `secrets` lists.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@yes_option
@with_console
def command(
    console: Console,
    chats: tuple[str, ...],
    projects: tuple[str, ...],
    secrets: tuple[str, ...],
    dry_run: bool,
    yes: bool,
) -> int:
    """Delete chats from all snapshots NOW, with no way back.

    Name chats by id or nickname, or give a project or a secret. A secret is masked, and its chats stay.
    No app's files are changed. With no argument, it finishes an erasure that was interrupted or that
    another computer began. Exits with 3 if something could not be erased.

    \b
    Example:
      chatbak erase 3f2a91c4
      chatbak erase --project ~/code/old-client
      chatbak erase --secret 9c41d07e22ab
    """

    def confirm(plan: "Erased") -> bool:
        if not console.as_json or (console.can_ask and not yes):
            _print_plan(console, plan)
        return yes or console.confirm("Erase this for good? It cannot be undone.")

    result = console.chatbak().erase(
        chats, projects=projects, secrets=secrets, dry_run=dry_run, confirm=confirm
    )
    if console.as_json:
        console.json(result.to_json())
    elif dry_run:
        _print_plan(console, result)
        _print_what_is_left(console, result)
    elif result.applied:
        verdict = "Erased in part" if result.not_erased else "Erased"
        console.summary(f"{verdict}: {count(result.snapshots, 'snapshot')} rewritten.")
        _print_what_is_left(console, result)
    else:
        console.summary("Nothing was changed.")
    if not (result.applied or dry_run):
        return 1
    return DONE_IN_PART if result.not_erased else 0


def _print_plan(console: Console, plan: "Erased") -> None:
    say = partial(console.line, error=console.as_json)
    if not (plan.chats or plan.projects or plan.secrets):
        say("Finish the earlier erasures.")
        return
    say("Erase from every snapshot, undo record and cache:")
    print_chats(console, plan.chats)
    for folder in plan.projects:
        say(f"  the project {one_line(folder)}, with its memory and prompts")
    for name, preview in plan.secrets.items():
        say(f"  the secret {name}, {preview}")


def _print_what_is_left(console: Console, result: "Erased") -> None:
    if result.still_on_disk:
        console.line("Erasing never touches an app's own files, and these still hold the text:")
        for path in result.still_on_disk:
            console.line(f"  {path}")
    if result.checked:
        console.line(result.checked)
    if result.secrets:
        console.line("Erasing a key does not make it safe. Revoke it where it was issued.")
    for address in result.destinations:
        console.line(f"`{console.command('push', address)}` erases it there too.")
    for name in result.other_machines:
        console.line(f"Run `chatbak pull`, `chatbak erase` and `chatbak push` on {one_line(name)} as well.")
    console.warn(result.warnings)
    for message in result.not_erased:
        console.line(("Not erased: ", "red"), message, error=True)
