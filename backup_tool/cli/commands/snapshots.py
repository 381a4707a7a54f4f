"""The commands that take snapshots, list them, and show where the chats come from."""

import os
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import PATH_OPTIONS, Console
from backup_tool.cli.idle import IdleNote
from backup_tool.cli.listings import print_losses, table
from backup_tool.cli.options import DONE_IN_PART, Command, tool_option
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.system.times import to_iso
from backup_tool.wording import UNSAVED_WORK, some_of, title, when

if TYPE_CHECKING:
    from backup_tool.engine.backup.snapshot import SnapshotResult
    from backup_tool.engine.open_apps import OpenApp

_STATES = {"present": "closed", "absent": "not there", "unreachable": "unreachable"}
_REASONS = {
    "too-large": "unknown and over 1 GB",
    "credentials": "credentials and settings",
    "no-chats": "caches, logs and programs",
    "another-app": "other apps' data",
    "browser-profile": "browser profiles",
    "git-work-tree": "git work trees",
    "other": "does not look like chats",
}
_MOST_NAMES = 4
_NOTHING_NEW = "Nothing has changed since the last snapshot."
_NO_SNAPSHOT: dict[str, Any] = {
    "id": None,
    "created": None,
    "stored_bytes": 0,
    "estimated_bytes": 0,
    "dry_run": False,
}
_NO_SNAPSHOT |= {"due": False, "tools": {}, "changes": [], "warnings": []}


@click.command("snapshot", cls=Command)
@tool_option
@click.option("--label", metavar="TEXT", help="A note to find this snapshot by.")
@click.option(
    "--if-open",
    type=click.Choice(["ask", "live", "wait", "skip", "fail"], case_sensitive=False),
    help="What to do about an open editor. The default is to ask, or with no terminal to copy it live.",
)
@click.option("--if-due", is_flag=True, help="Only if one is due: by the schedule, or else once a day.")
@click.option(
    "--quick", is_flag=True, help="Save only the chats that have changed, as the schedule does all day."
)
@click.option("--dry-run", is_flag=True, help="Show what would be copied, and write nothing.")
def snapshot(console: Console, **options: Any) -> int:
    """Back up the chats of every app.

    The first one creates the repository. Later ones store only what changed. Exits with 3 if an
    app was skipped, or one of its files has become unreadable.

    \b
    Example:
      chatbak snapshot --if-open live --label "before the update"
    """
    paths = [path and os.path.abspath(path) for path in map(console.path, PATH_OPTIONS)]
    note = IdleNote("snapshot", paths, sorted(os.environ.items()))
    if [name for name, value in options.items() if value] == ["quick"] and note.says_nothing_changed():
        console.json(_NO_SNAPSHOT)
        console.summary(_NOTHING_NEW)
        return 0
    chatbak = console.chatbak(warn=False)
    result = chatbak.snapshot(ask=partial(_ask, console) if console.can_ask else None, **options)
    console.json(result.to_json())
    if result.watch and not options["dry_run"]:
        note.save(result.watch)
    if result.was_due:
        _print_snapshot(console, result, str(chatbak.repo))
    else:
        console.summary(_NOTHING_NEW if options["quick"] else "No snapshot is due.")
        console.warn(result.warnings)
    return DONE_IN_PART if result.partial else 0


def _ask(console: Console, found: "OpenApp") -> Any:
    console.line(f"{found}. {UNSAVED_WORK}", error=True)
    console.line(
        "  live  take a consistent copy now\n  wait  until you have closed it\n  skip  leave it out",
        error=True,
    )
    return click.prompt(
        "Which one", type=click.Choice(["live", "wait", "skip"], False), default="live", err=True
    )


def _print_snapshot(console: Console, result: "SnapshotResult", repo: str) -> None:
    if manifest := result.manifest:
        kind = "Quick snapshot" if manifest.is_quick else "Snapshot"
        console.summary(
            (f"{kind} {manifest.short_id}", "bold"), f" added {human_size(manifest.stored_bytes)} to {repo}"
        )
    else:
        console.summary(f"A snapshot would add about {human_size(result.estimated_bytes)} to {repo}")
    for tool, facts in result.tools.items():
        content = count(facts["chats"], "chat") if manifest else count(facts["files"], "file")
        text = f"{content}, {human_size(facts['bytes'])}"
        if facts["state"] == "live" and not (manifest and manifest.is_quick):
            text += ", copied while open"
        console.summary(f"  {tool:12} ", ("skipped", "yellow") if facts["state"] == "skipped" else text)
    kinds = Counter(change.verdict.kind for change in result.changes)
    if manifest and not result.is_first:
        listed = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
        console.summary(f"Since the last snapshot: {listed or 'no chat changed'}.")
    console.warn(result.warnings)
    if losses := [change for change in result.changes if change.verdict.is_loss]:
        console.line(
            (f"LOST: {count(len(losses), 'chat')}.", "red"),
            f" Earlier snapshots still hold what is gone. Run `{console.command('restore')}`.",
        )
        print_losses(console, losses)


@click.command("snapshots", cls=Command)
@click.option("--quick", is_flag=True, help="Also list the quick snapshots.")
@click.option("--losses", is_flag=True, help="Only this computer's, each with the losses that it first saw.")
@click.option("--chat", metavar="CHAT", help="List this chat's versions, each with a snapshot that has it.")
def snapshots(console: Console, quick: bool, losses: bool, chat: str | None) -> None:
    """List the snapshots, oldest first.

    \b
    Example:
      chatbak snapshots
      chatbak snapshots --chat 3f2a91c4
    """
    if sum((quick, losses, chat is not None)) > 1:
        raise click.UsageError("Give only one of --quick, --losses and --chat.")
    if chat is not None:
        _list_versions(console, chat)
    elif losses:
        _list_losses(console)
    else:
        _list_snapshots(console, quick=quick)


def _list_versions(console: Console, chat: str) -> None:
    versions, documents, rows = console.chatbak().versions(chat), [], []
    for entry in versions:
        saved = entry.snapshot
        documents.append(entry.to_json() | {"saved": to_iso(saved.created) if saved else None})
        moment = (saved.short_id, when(saved.created)) if saved else ("now", "")
        rows.append((*moment, f"{entry.chat.messages:,}", title(entry.chat)))
    console.json({"versions": documents})
    table(console, ("SNAPSHOT", "TAKEN", "MESSAGES", "TITLE"), rows, right=(2,))


def _list_losses(console: Console) -> None:
    moments = console.chatbak().timeline()
    console.json({"snapshots": [moment.to_json() for moment in moments]})
    for moment in moments:
        console.line((f"{moment.snapshot.short_id}  {when(moment.snapshot.created)}", "bold"))
        print_losses(console, moment.losses)


def _list_snapshots(console: Console, *, quick: bool) -> None:
    chatbak = console.chatbak()
    manifests = chatbak.snapshots(quick=quick)
    console.json({"snapshots": [manifest.summary() for manifest in manifests]})
    if not manifests:
        console.summary("There is no snapshot yet. Run `chatbak snapshot`.")
        return
    rows = []
    for manifest in manifests:
        host = manifest.host
        notes = [
            f"{tool} {record.state}" for tool, record in manifest.tools.items() if record.state != "closed"
        ]
        notes += [note for note in (manifest.label, manifest.reason) if note and note != "manual"]
        if manifest.only_some_chats:
            notes.append("only some chats")
        if manifest.is_reduced:
            notes = ["partial: text that prune kept"]
        name = host.name if host.id == chatbak.host_id else f"{host.name} ({host.id[:8]})"
        chats, size = f"{sum(manifest.chats.values()):,}", human_size(manifest.stored_bytes)
        rows.append((manifest.short_id, when(manifest.created), name, chats, size, ", ".join(notes)))
    table(console, ("ID", "TAKEN", "HOST", "CHATS", "ADDED", "NOTES"), rows, right=(3, 4))


@click.command("sources", cls=Command)
@tool_option
@click.option("--all", "include_empty", is_flag=True, help="Also list the places where nothing was found.")
def sources(console: Console, tools: tuple[str, ...], include_empty: bool) -> None:
    """Show where chats were found, and what is left out.

    It also shows which apps are open.

    \b
    Example:
      chatbak sources --home /mnt/old-disk/Users/ada
    """
    found = console.chatbak().sources(tools=tools, include_empty=include_empty)
    console.json({"sources": [source.to_json() for source in found]})
    if not found:
        console.summary(
            f"No chats were found. `{console.command('sources', '--all')}` shows where chatbak looked."
        )
        return
    rows = []
    for source in found:
        state = f"open (pid {source.processes[0].pid})" if source.processes else _STATES[source.state]
        rows.append((source.tool, state, f"{source.files:,}", human_size(source.size), str(source.path)))
    table(console, ("TOOL", "STATE", "FILES", "SIZE", "FOLDER"), rows, right=(2, 3))
    for source in found:
        for name, size in source.not_included.items():
            command = console.command("config", "set", "include", name)
            console.line(f"Left out: {human_size(size)} of {name} in {source.path}. `{command}` adds it.")
        if source.left_out or source.logins:
            console.summary(f"Left out of {source.path}:")
        for reason, words in _REASONS.items():
            if paths := [path or "." for path, why in source.left_out.items() if why == reason]:
                console.summary(f"  {words}: {some_of(paths, _MOST_NAMES)}")
        if source.logins:
            names = (name for each in source.logins for name in each.keys or [f"table {each.table}"])
            listed = some_of(list(dict.fromkeys(names)), _MOST_NAMES)
            console.summary(f"  logins and settings in its databases: {listed}")
    for path in (path for source in found for path in source.unread):
        console.notice(f"{path} cannot be read.")
