from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import DONE_IN_PART, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count, when

if TYPE_CHECKING:
    from backup_tool.engine.retention.prune import Pruning

_NUMBER = click.IntRange(min=0)


@click.command("prune")
@click.option("--keep-last", "last", type=_NUMBER, metavar="N", help="Keep the last N snapshots.")
@click.option("--keep-hourly", "hourly", type=_NUMBER, metavar="N", help="Keep the last of each of N hours.")
@click.option("--keep-daily", "daily", type=_NUMBER, metavar="N", help="Keep the last of each of N days.")
@click.option("--keep-weekly", "weekly", type=_NUMBER, metavar="N", help="Keep the last of each of N weeks.")
@click.option(
    "--keep-monthly", "monthly", type=_NUMBER, metavar="N", help="Keep the last of each of N months."
)
@click.option("--dry-run", is_flag=True, help="Show what would stay and why, and remove nothing.")
@click.option("--accept-missing", is_flag=True, help="Confirm that absent snapshots were deleted on purpose.")
@with_console
def command(console: Console, dry_run: bool, accept_missing: bool, **keep: int | None) -> int:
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
    if console.as_json:
        console.json(result.to_json())
    else:
        _print(console, result)
    return DONE_IN_PART if result.warnings else 0


def _print(console: Console, result: "Pruning") -> None:
    rows = [(m.short_id, when(m.created), m.host.name, "; ".join(reasons)) for m, reasons in result.kept]
    rows += [
        (m.short_id, when(m.created), m.host.name, "(would be removed)")
        for m in result.removed
        if result.dry_run
    ]
    if rows and not console.quiet:
        table(
            console, ("ID", "TAKEN", "HOST", "WHY IT IS KEPT"), sorted(rows, key=lambda row: (row[2], row[1]))
        )
    snapshots, size = count(len(result.removed), "snapshot"), human_size(result.freed_bytes)
    console.summary(
        f"Would remove {snapshots} and free about {size}."
        if result.dry_run
        else f"Removed {snapshots} and freed {size}.",
        f" {len(result.kept):,} kept.",
    )
    if result.reduced:
        verb = "would be" if result.dry_run else "is"
        console.summary(
            f"{len(result.reduced):,} of them held text found nowhere else. "
            f"It {verb} kept in a partial snapshot."
        )
    console.warn(result.warnings)
