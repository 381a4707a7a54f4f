"""The four commands for chats that the user does not want."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN, table
from backup_tool.cli.options import (
    DONE_IN_PART,
    Command,
    dry_run_option,
    selection_options,
    yes_option,
)
from backup_tool.system.plaintext import count
from backup_tool.wording import facts, one_line, title, when

if TYPE_CHECKING:
    from backup_tool import Chat
    from backup_tool.engine.retention.dismiss import Dismissal
    from backup_tool.engine.withhold.erase import Erased

_WHICH_COMMAND = """\b
Which command do you need?
  dismiss  Stops reporting a lost chat. The snapshots keep it.
  forget   Also lets a later `prune` delete its saved copies.
  erase    Deletes any chat from all snapshots now, with no way back.
  ignore   Keeps a project out of future snapshots. Old ones keep it.
None of them deletes a chat from its app."""


@click.command("dismiss", cls=Command, epilog=_WHICH_COMMAND)
@selection_options
@click.option("--undo", is_flag=True, help="Count them as lost again. This also takes back `forget`.")
def dismiss(console: Console, undo: bool, **selection: Any) -> None:
    """Stop reporting lost chats, but keep their saved copies.

    This is for chats that you deleted on purpose. `lost`, the alerts and a plain `restore` then pass
    over them. `restore --chat` still brings one back.

    \b
    Example:
      chatbak dismiss 3f2a91c4
      chatbak dismiss --tool claude-code --before 2026-01-01
    """
    result = console.chatbak().dismiss(undo=undo, **selection)
    console.json(result.to_json())
    if not (console.quiet or console.as_json):
        _print_chats(console, result.chats)
    chosen = count(len(result.chats), "chat")
    if undo:
        console.summary(f"{chosen} counted as lost again.")
    else:
        console.summary(
            f"{chosen} dismissed. `{console.command('lost', '--dismissed')}` lists the dismissed chats."
        )


@click.command("forget", cls=Command, epilog=_WHICH_COMMAND)
@selection_options
@click.option("--dry-run", is_flag=True, help="Show the chats and change nothing.")
@yes_option
def forget(console: Console, dry_run: bool, yes: bool, **selection: Any) -> int:
    """Stop reporting lost chats, and let `prune` delete them later.

    This deletes nothing by itself. It names the snapshots that still hold the chats, and
    `dismiss --undo` takes it back until the next prune.

    \b
    Example:
      chatbak forget --project ~/code/old-client
    """

    def confirm(result: "Dismissal") -> bool:
        if not console.as_json or (console.can_ask and not (yes or dry_run)):
            _print_chats(console, result.chats)
        question = f"Let prune delete the only copies of {count(len(result.chats), 'chat')}?"
        return not dry_run and (yes or console.confirm(question))

    result = console.chatbak().forget(confirm=confirm, **selection)
    console.json(result.to_json())
    if not result.chats:
        console.summary("No lost chat matches.")
        return 0
    if not (result.applied or dry_run):
        console.summary("Nothing was changed.")
        return 1
    verb = "Forgot" if result.applied else "Would forget"
    console.line(f"{verb} {count(len(result.chats), 'chat')}. Copies stay until these snapshots are pruned:")
    for manifest in result.snapshots:
        note = "  (labelled, so prune keeps it)" if manifest.label else ""
        if manifest.is_imported:
            note = "  (imported, so prune keeps it)"
        elif manifest.host.id != result.host:
            note = f"  (of {manifest.host.name}, so run `forget` there too)"
        console.line(f"  {manifest.short_id}  {when(manifest.created)}{note}")
    return 0


@click.command("erase", cls=Command, epilog=_WHICH_COMMAND)
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@click.option("--project", "projects", multiple=True, metavar="PATH", help="Every chat of this project.")
@click.option("--secret", "secrets", multiple=True, metavar="ID", help="A secret that `secrets` lists.")
@dry_run_option
@yes_option
def erase(console: Console, dry_run: bool, yes: bool, **selection: Any) -> int:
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
            _print_erasure(console, plan)
        return yes or console.confirm("Erase this for good? It cannot be undone.")

    result = console.chatbak().erase(dry_run=dry_run, confirm=confirm, **selection)
    console.json(result.to_json())
    if not (result.applied or dry_run):
        console.summary("Nothing was changed.")
        return 1
    if not console.as_json:
        if dry_run:
            _print_erasure(console, result)
        else:
            verdict = "Erased in part" if result.not_erased else "Erased"
            console.summary(f"{verdict}: {count(result.snapshots, 'snapshot')} rewritten.")
        _print_what_is_left(console, result)
    return DONE_IN_PART if result.not_erased else 0


def _print_erasure(console: Console, plan: "Erased") -> None:
    if not (plan.chats or plan.projects or plan.secrets):
        console.tell("Finish the earlier erasures.")
        return
    console.tell("Erase from every snapshot, undo record and cache:")
    _print_chats(console, plan.chats)
    for folder in plan.projects:
        console.tell(f"  the project {one_line(folder)}, with its memory and prompts")
    for name, preview in plan.secrets.items():
        console.tell(f"  the secret {name}, {preview}")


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


def _print_chats(console: Console, chats: Sequence["Chat"]) -> None:
    for chat in chats[:SHOWN]:
        console.tell(f"  {title(chat)}  ", (facts(chat), "dim"))
    if len(chats) > SHOWN:
        console.tell(f"  ... and {len(chats) - SHOWN:,} more.")


@click.command("ignore", cls=Command, epilog=_WHICH_COMMAND)
@click.argument("project", required=False)
@click.option("--undo", is_flag=True, help="Back up this project again.")
@click.option("--dry-run", is_flag=True, help="Show what would be ignored, and change nothing.")
@click.option(
    "--yes", "-y", is_flag=True, help="Accepted for scripts. It never asks, as --undo takes it back."
)
def ignore(console: Console, project: str | None, undo: bool, dry_run: bool, yes: bool) -> None:
    """Keep a project's chats out of future snapshots.

    PROJECT is a folder, with all below it, or that folder's name. Its chats stay in their apps, but
    are also left out of lists, search, exports and MCP. With no PROJECT, this lists the ignored ones.

    \b
    Example:
      chatbak ignore ~/work/client
      chatbak ignore client --undo
    """
    result = console.chatbak().ignore(project, undo=undo, dry_run=dry_run)
    console.json(result.to_json())
    if result.project is None:
        rows = [(f"{each.chats:,}", f"{each.snapshots:,}", each.path) for each in result.projects]
        table(console, ("CHATS", "IN SNAPSHOTS", "PROJECT"), rows, right=(0, 1))
        if not rows:
            console.summary("No project is ignored.")
    elif undo:
        console.summary(f"{result.project} {'would' if dry_run else 'will'} be in the next snapshot again.")
        return
    elif result.changes:
        chats = sum(each.chats for each in result.projects if each.path == result.project)
        console.summary(
            f"{result.project} {'would be' if dry_run else 'is now'} ignored. "
            f"It has {count(chats, 'chat')} on disk, which no snapshot will protect."
        )
    else:
        console.summary(f"{result.project} is ignored already.")
    for each in result.projects:
        if each.snapshots and result.project in (None, each.path):
            console.line(
                f"Chats of {each.path} are still in {count(each.snapshots, 'older snapshot')}. "
                f"`{console.command('erase', '--project', each.path)}` removes them."
            )
    console.warn(result.limits)
