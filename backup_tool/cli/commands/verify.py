from typing import Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import CHECK_FAILED, with_console
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.wording import count, some_of

_NAMED = 5


@click.command("verify")
@click.option("--deep", is_flag=True, help="Also read and check every stored byte.")
@click.option(
    "--remote", is_flag=True, help="Check every byte of the pushed copy instead, by default where you push."
)
@click.argument("destination", metavar="[DEST]", required=False)
@with_console
def command(console: Console, deep: bool, remote: bool, destination: str | None) -> int:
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
    if console.as_json:
        console.json(result.to_json())
    elif result.ok:
        checked = "every byte" if deep else "the structure"
        console.summary(
            ("OK", "green"),
            f": checked {checked} of {count(result.snapshots, 'snapshot')}, {human_size(result.size)}.",
        )
    else:
        for problem in result.problems:
            _show(console, problem.to_json())
        console.line("Nothing else is affected." if deep else "`chatbak verify --deep` may find more.")
    return 0 if result.ok else CHECK_FAILED


def _show(console: Console, problem: dict[str, Any]) -> None:
    console.line(("Problem: ", "red"), problem["message"])
    for name in ("snapshots", "files", "chats"):
        if items := problem[name]:
            console.line(f"  {name} affected: {some_of(items, _NAMED)}")
    console.line(f"  {problem['advice']}")


def _verify_remote(console: Console, destination: str | None) -> int:
    result = console.chatbak(warn=False).verify_remote(destination, passphrase=console.passphrase())
    if result.unchecked_parts:
        console.notice("Only what this computer pushed was checked. Set CHATBAK_PASSPHRASE to check all.")
    if console.as_json:
        console.json(result.to_json())
    elif result.ok:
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
