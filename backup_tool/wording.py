"""The words for chats, times and plans that the command line and the browser share."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from backup_tool.model.places import Spellings
from backup_tool.system.plaintext import count

if TYPE_CHECKING:
    from backup_tool import Chat, Entry, Hit
    from backup_tool.engine.schedule.status import Glance
    from backup_tool.engine.write.plan import ChatOutcome, Plan
    from backup_tool.library.handover.continuation import Continuation
    from backup_tool.library.versions import ChatDiff
    from backup_tool.repo.manifest import Manifest

Line = tuple[str, str]
"""A line of text and its style: `bold`, `dim`, `yellow` or none."""

UNSAVED_WORK = "Its last half minute of work may not be on disk yet."

MANY = 8
"""More chats than this do not fit on a screen, so they are summed up by app and project."""
_SUMMARY_LINES = 14
# A folder's name can have spaces, so a word or two between separators belongs to the path.
_PATHS = re.compile(r"(?<!\S)\S*[/\\]\S*(?:(?: [^\s/\\]+){0,2} \S*[/\\]\S*)*")

# In the order in which they are shown. What is left undone or removed comes first, so it is never cut off.
_PLAN_HEADINGS = {
    "conflict": "Leave {chats} in {app} alone, because of a conflict:",
    "unavailable": "Skip {chats} of {app}:",
    "remove": "Remove {chats} from {app}:",
    "restore": "Restore {chats} to {app}:",
    "repair": "Add what is missing to {chats} in {app}:",
    "copy": "Restore a separate copy of {chats} to {app}:",
    "create": "Start {chats} in {app}:",
    "relist": "Make {app} list {chats} again:",
    "relink": "Move {chats} to another project folder in {app}:",
    "undo": "Undo what `{command}` did to {chats} in {app}:",
    "unchanged": "Change nothing in {chats} of {app}:",
}
_CHANGE_VERBS = {
    "add-file": "add",
    "replace-file": "replace",
    "remove-file": "remove",
    "edit-rows": "edit",
    "create-database": "create",
    "add-database": "add",
    "replace-database": "set aside and replace",
    "rebuild-database": "set aside and rebuild",
    "set-aside-database": "set aside",
    "return-database": "put back as it was",
}
_STANDING_MARKS = {
    "dismissed": "dismissed",
    "rewound": "before an edit or a retry",
    "away": "only in a snapshot",
}


def some_of(names: Sequence[str], limit: int) -> str:
    """Join the first few names, and count the rest."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return one_line(", ".join(names[:limit])) + more


def folded(messages: Iterable[str]) -> Iterator[str]:
    """Yield messages, with one line and a count for three or more that differ only in their paths."""
    groups = defaultdict(list)
    for message in messages:
        groups[_PATHS.sub("", message)].append(message)
    for first, *others in groups.values():
        if len(others) < 2:
            yield from (first, *others)
        else:
            yield f"{first} (And {len(others):,} more like it, which --json lists.)"


def project_lines(chats: Sequence["Chat"], groups: int) -> Iterator[Line]:
    """Count chats by project, the largest first, in so few lines that `groups` such lists fit on a screen."""
    spelled = map(Spellings().of, (chat.project for chat in chats))
    projects = Counter(one_line(project or "project unknown") for project in spelled).most_common()
    room = max(_SUMMARY_LINES // groups - 1, 1)
    shown = projects if len(projects) <= room else projects[: room - 1]
    for project, number in shown:
        yield f"{number:7,} in {project}", ""
    if rest := projects[len(shown) :]:
        yield (
            f"{sum(number for _, number in rest):7,} in {len(rest):,} {'more ' if shown else ''}projects",
            "",
        )


def when(ms: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(ms / 1000)) if ms else "date unknown"


def one_line(text: str) -> str:
    return " ".join(text.split())


def title(chat: "Chat") -> str:
    return one_line(chat.title) or "(untitled)"


def facts(chat: "Chat") -> str:
    """Return a chat's tool, project, date and number of messages."""
    return f"{chat.tool}, {_facts_without_tool(chat)}"


def _facts_without_tool(chat: "Chat") -> str:
    project = one_line(chat.project or "project unknown")
    return f"{project}, {when(chat.updated or chat.created)}, {count(chat.messages, 'message')}"


def loss_mark(entry: "Entry") -> str:
    return f"[LOST: {entry.loss}]" if entry.loss else ""


def heading(entry: "Entry") -> str:
    """Return a chat's title, with its state in front and its nickname and tags behind."""
    chat, marks = entry.chat, []
    if chat.remnant and not entry.loss:
        marks.append("transcript only")
    if entry.standing in _STANDING_MARKS:
        marks.append(_STANDING_MARKS[entry.standing])
    if entry.standing in ("elsewhere", "variant") and entry.snapshot:
        marks.append(f"on {entry.snapshot.host.name}")
    if chat.relation:
        marks.append(chat.relation)
    if chat.archived:
        marks.append("archived")
    if chat.damage and not entry.loss:
        marks.append("incomplete")
    nickname = f"({entry.nickname})" if entry.nickname else ""
    tags = (f"#{tag}" for tag in entry.tags)
    return one_line(" ".join([loss_mark(entry), *(f"[{m}]" for m in marks), title(chat), nickname, *tags]))


def folder_name(project: str | None) -> str:
    """Return the last part of a path, which may be from another system."""
    return re.split(r"[/\\]", (project or "").rstrip("/\\"))[-1]


def project_name(entry: "Entry") -> str:
    name = folder_name(entry.chat.project)
    return f"{name}?" if entry.project_inferred else name


def short_path(entry: "Entry", path: str) -> str:
    return one_line(entry.short_path(path))


def next_steps(result: "Continuation", *, dry_run: bool) -> Iterator[Line]:
    """Say how to get into a chat that `continue` has made ready."""
    if result.file:
        yield f"{'Would write' if dry_run else 'Wrote'} {title(result.source.chat)} to:", ""
        yield str(result.file), "bold"
        if str(result.cuts):
            yield str(result.cuts), ""
    elif result.id and not result.plan.chats:
        yield f"{title(result.source.chat)} ({facts(result.source.chat)})", ""
    if result.advice:
        yield result.advice, "yellow"
    if command := result.resume_command:
        if result.folder and not command.startswith("cd "):
            yield f"In {one_line(result.folder)}, run:", ""
        yield command, "bold"


def looseness(hit: "Hit") -> str:
    """Return the mark of a looser hit, or nothing if it has every word."""
    if hit.by_meaning:
        return "[by meaning] "
    if hit.missing:
        return f"[looser: no {one_line(', '.join(hit.missing))}] "
    return "[looser] " if hit.loose else ""


def backups(glance: "Glance") -> str:
    if not glance.snapshots:
        return ""
    schedule = "on a schedule" if glance.scheduled else "no schedule"
    return f"{count(glance.snapshots, 'snapshot')}, the last at {when(glance.last_snapshot)}, {schedule}."


def span(before: "Manifest | None", after: "Manifest | None") -> str:
    """Name the two snapshots that are compared. None is the disk as it is now."""
    first, second = (f"{each.short_id} ({when(each.created)})" if each else "now" for each in (before, after))
    return f"From {first} to {second}"


def message_changes(diff: "ChatDiff") -> str:
    kinds = Counter[str](change.change for change in diff.changes)
    counts = ", ".join(f"{kinds[kind]:,} {kind}" for kind in ("removed", "changed", "added"))
    return f"Messages: {counts}, {diff.unchanged:,} the same."


def changed_chats(plan: "Plan") -> str:
    """Count the chats that a plan changes, as in `2 chats`."""
    return count(sum(map(_is_changed, plan.chats)), "chat")


def plan_lines(plan: "Plan", limit: int | None, *, files: bool) -> Iterator[Line]:
    """Say what a plan does to which chats. Its files are listed if `files` is set or no chat changes."""
    yield from outcome_lines(plan.command, plan.chats, limit)
    if plan.changes and (files or not any(map(_is_changed, plan.chats))):
        yield from _file_lines(plan, limit)


def outcome_lines(command: str, outcomes: Sequence["ChatOutcome"], limit: int | None) -> Iterator[Line]:
    """Group chats under a heading for each action and app. More than `limit` are counted by project."""
    from backup_tool.apps.registry import APPS

    groups: defaultdict[tuple[str, str], list[ChatOutcome]] = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: list(_PLAN_HEADINGS).index(outcome.action)):
        groups[outcome.action, outcome.chat.tool].append(outcome)
    for (action, tool), group in groups.items():
        text = _PLAN_HEADINGS[action].format(
            chats=count(len(group), "chat"), app=APPS[tool].title, command=command.removeprefix("undo ")
        )
        style = "yellow" if group[0].falls_short or action == "remove" else "bold"
        yield text, style
        # The few that are left undone or removed are named in any case.
        if limit and len(outcomes) > limit and not (style == "yellow" and len(group) <= 2):
            yield from project_lines([outcome.chat for outcome in group], len(groups))
            detail, number = Counter(outcome.detail for outcome in group).most_common(1)[0]
            if detail and number == len(group):
                yield f"    {one_line(detail)}", "dim"
            continue
        for outcome in group:
            saved = f", saved {when(outcome.snapshot.created)}" if outcome.snapshot else ""
            yield f"  {title(outcome.chat)}", ""
            yield f"    {_facts_without_tool(outcome.chat)}{saved}", "dim"
            if outcome.detail:
                yield f"    {one_line(outcome.detail)}", "dim"


def _is_changed(outcome: "ChatOutcome") -> bool:
    return not outcome.falls_short and outcome.action != "unchanged"


def _file_lines(plan: "Plan", limit: int | None) -> Iterator[Line]:
    from backup_tool.system.disks import human_size

    changes = [change.to_json() for change in plan.changes]
    changes.sort(key=lambda change: change["action"].endswith("-file"))  # databases first
    yield f"Change {count(len(changes), 'file')}:", "bold"
    for change in changes[:limit]:
        size = f" ({human_size(change['bytes'])})" if change.get("bytes") else ""
        yield f"  {_CHANGE_VERBS[change['action']]} {one_line(change['path'])}{size}", ""
        for verb, field in (("write", "written"), ("delete", "deleted")):
            for table, rows in change.get(field, {}).items():
                yield f"    {verb} {count(rows, 'row')} in {table}", "dim"
    if limit and len(changes) > limit:
        yield f"  ... and {len(changes) - limit:,} more.", ""
