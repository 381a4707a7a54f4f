from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN
from backup_tool.cli.options import DONE_IN_PART, with_console
from backup_tool.wording import count, facts, one_line, title

if TYPE_CHECKING:
    from backup_tool.engine.erase.command import Erased


@click.command("erase")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@click.option("--project", "projects", multiple=True, metavar="PATH", help="Every chat of this project.")
@click.option("--secret", "secrets", multiple=True, metavar="ID", help="A secret that `secrets` lists.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Required without a terminal.")
@with_console
def command(
    console: Console,
    chats: tuple[str, ...],
    projects: tuple[str, ...],
    secrets: tuple[str, ...],
    dry_run: bool,
    yes: bool,
) -> int:
    """Remove chats, a project or a secret from every snapshot, for good.

    Name a chat by its id or nickname. A secret is masked, and its chats stay. This cannot be undone, and
    no app's files are changed. With no argument, it finishes an erasure that was interrupted or that
    another machine began. Exits with 3 if something could not be erased.

    `dismiss` only silences a loss, `forget` lets `prune` drop a lost chat later, and `ignore` keeps a
    project out of later snapshots.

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
    lines = [f"  {title(chat)}  {facts(chat)}" for chat in plan.chats[:SHOWN]]
    if len(plan.chats) > SHOWN:
        lines.append(f"  ... and {len(plan.chats) - SHOWN:,} more.")
    lines += [f"  the project {one_line(folder)}, with its memory and prompts" for folder in plan.projects]
    lines += [f"  the secret {name}, {preview}" for name, preview in plan.secrets.items()]
    heading = "Erase from every snapshot, journal and cache:" if lines else "Finish the earlier erasures."
    for line in (heading, *lines):
        console.line(line, error=console.as_json)


def _print_what_is_left(console: Console, result: "Erased") -> None:
    if result.still_on_disk:
        console.line("chatbak never edits an app's files, and these still hold the text:")
        for path in result.still_on_disk:
            console.line(f"  {path}")
    if result.secrets:
        console.line("Erasing a key does not make it safe. Revoke it where it was issued.")
    for address in result.destinations:
        console.line(f"`{console.command('push', address)}` erases it there too.")
    for name in result.other_machines:
        console.line(f"Run `chatbak pull`, `chatbak erase` and `chatbak push` on {one_line(name)} as well.")
    console.warn(result.warnings)
    for message in result.not_erased:
        console.line(("Not erased: ", "red"), message, error=True)
