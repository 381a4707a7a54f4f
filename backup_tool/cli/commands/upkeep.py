"""The commands that check the repository and thin it out."""

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import CHECK_FAILED, DONE_IN_PART, Command
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import some_of, when

_MOST_NAMES = 5
_NUMBER = click.IntRange(min=0)


@click.command("verify", cls=Command)
@click.option("--deep", is_flag=True, help="Also read and check every stored byte.")
@click.option(
    "--remote", is_flag=True, help="Check every byte of the pushed copy instead, by default where you push."
)
@click.argument("destination", metavar="[DEST]", required=False)
def verify(console: Console, deep: bool, remote: bool, destination: str | None) -> int:
    """Check that the snapshots can be restored.

    Changes nothing. Exits with 4 if it finds a problem.

    \b
    Example:
      chatbak verify --deep
      chatbak verify --remote
    """
    if remote:
        return _verify_remote(console, destination)
    if destination is not None:
        raise BadUsage("DEST goes with --remote.", "Add --remote, or name a repository with --repo.")
    result = console.chatbak(warn=False).verify(deep=deep)
    console.json(result.to_json())
    if result.ok:
        checked = f"{'every byte' if deep else 'the structure'} of {count(result.snapshots, 'snapshot')}"
        console.summary(("OK", "green"), f": checked {checked}, {human_size(result.size)}.")
        return 0
    for problem in (each.to_json() for each in result.problems):
        console.line(("Problem: ", "red"), problem["message"])
        for name in ("snapshots", "files", "chats"):
            if problem[name]:
                console.line(f"  {name} affected: {some_of(problem[name], _MOST_NAMES)}")
        console.line(f"  {problem['advice']}")
    console.line("Nothing else is affected." if deep else "`chatbak verify --deep` may find more.")
    return CHECK_FAILED


def _verify_remote(console: Console, destination: str | None) -> int:
    result = console.chatbak(warn=False).verify_remote(destination, passphrase=console.passphrase())
    if result.unchecked_parts:
        console.notice("Only what this computer pushed was checked. Set CHATBAK_PASSPHRASE to check all.")
    console.json(result.to_json())
    if result.ok:
        checked = f"{count(result.snapshots, 'snapshot')}, {human_size(result.bytes)}"
        console.summary(("OK", "green"), f": checked every byte of {checked}, at {result.destination}")
    else:
        for problem in result.problems:
            console.line(("Problem: ", "red"), problem)
        console.line(
            "To repair this, run `chatbak verify --remote` and then `chatbak push` on a computer that has "
            "these snapshots."
        )
    return 0 if result.ok else CHECK_FAILED


@click.command("prune", cls=Command)
@click.option("--keep-last", "last", type=_NUMBER, metavar="N", help="Keep the last N snapshots.")
@click.option("--keep-hourly", "hourly", type=_NUMBER, metavar="N", help="Keep the last of each of N hours.")
@click.option("--keep-daily", "daily", type=_NUMBER, metavar="N", help="Keep the last of each of N days.")
@click.option("--keep-weekly", "weekly", type=_NUMBER, metavar="N", help="Keep the last of each of N weeks.")
@click.option(
    "--keep-monthly", "monthly", type=_NUMBER, metavar="N", help="Keep the last of each of N months."
)
@click.option("--dry-run", is_flag=True, help="Show what would stay and why, and remove nothing.")
@click.option("--accept-missing", is_flag=True, help="Confirm that absent snapshots were deleted on purpose.")
def prune(console: Console, dry_run: bool, accept_missing: bool, **keep: int | None) -> int:
    """Remove old snapshots, but never the only copy of anything.

    The default keeps 24 hourly, 14 daily, 8 weekly and 12 monthly snapshots of each computer. Any
    --keep option replaces all of that. Labelled snapshots always stay. Text that only a removed
    snapshot holds goes into a partial one, from which `restore --to` extracts it.

    \b
    Example:
      chatbak prune --keep-daily 7 --keep-monthly 6 --dry-run
    """
    given = {name: number for name, number in keep.items() if number is not None}
    result = console.chatbak().prune(keep=given, dry_run=dry_run, accept_missing=accept_missing)
    console.json(result.to_json())
    rows = [(m.short_id, when(m.created), m.host.name, "; ".join(reasons)) for m, reasons in result.kept]
    if dry_run:
        rows += [(m.short_id, when(m.created), m.host.name, "(would be removed)") for m in result.removed]
    rows.sort(key=lambda row: (row[2], row[1]))  # by host, then by time
    if not console.quiet:
        table(console, ("ID", "TAKEN", "HOST", "WHY IT IS KEPT"), rows)
    snapshots, size = count(len(result.removed), "snapshot"), human_size(result.freed_bytes)
    if dry_run:
        console.summary(f"Would remove {snapshots} and free about {size}. {len(result.kept):,} kept.")
    else:
        console.summary(f"Removed {snapshots} and freed {size}. {len(result.kept):,} kept.")
    if result.reduced:
        console.summary(
            f"{len(result.reduced):,} of them held text found nowhere else. "
            f"It {'would be' if dry_run else 'is'} kept in a partial snapshot."
        )
    console.warn(result.warnings)
    return DONE_IN_PART if result.warnings else 0
