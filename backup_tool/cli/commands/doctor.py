"""The command that finds hidden chats and fixes them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console, repeated
from backup_tool.cli.options import CHECK_FAILED, Command, tool_option, within_option, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.system.plaintext import count
from backup_tool.wording import changed_chats, facts, one_line, project_lines, title

if TYPE_CHECKING:
    from backup_tool.engine.doctor.treatment import Treatment
    from backup_tool.model.findings import Finding


@click.command("doctor", cls=Command)
@click.option("--fix", is_flag=True, help="Take a snapshot, show a plan, and fix what can be fixed.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only this kind of finding.")
@click.option("--chat", "chats", multiple=True, metavar="CHAT", help="Only this chat.")
@tool_option
@write_options
@within_option
def doctor(console: Console, fix: bool, **options: Any) -> int:
    """Find hidden or endangered chats, even without a snapshot.

    Without --fix it only reads, and exits with 4 if it finds anything. `chatbak undo` takes a fix back.
    The kinds are corrupt, unread, set-aside, unlisted, other-workspace, untitled-workspace,
    other-provider, damaged, project-moved, at-risk, expiring, transcript-only and already-lost.

    \b
    Example:
      chatbak doctor
      chatbak doctor --fix --kind unlisted --tool cursor
    """
    dialogue = PlanDialogue(console, options)
    if fix:
        return _report(console, dialogue, console.chatbak().fix(**options, **dialogue.approval))
    findings = console.chatbak().doctor(**options)
    console.json({"findings": [finding.to_json() for finding in findings]})
    if findings:
        _print(console, findings, None if options["kinds"] else dialogue.limit, options["chats"])
        fixable = sum(finding.repair is not None for finding in findings)
        found = count(len(findings), "finding")
        console.summary(f"{found}, of which --fix can fix {fixable}. Nothing was changed.")
        return CHECK_FAILED
    console.summary("Nothing to report: no chat is hidden or in danger.")
    looked, copy = console.command("sources"), console.command("import", "DIR")
    console.summary(
        f"Still missing one? `{looked}` shows where chatbak looked, and `{copy}` reads an old copy."
    )
    return 0


def _report(console: Console, dialogue: PlanDialogue, treatment: "Treatment") -> int:
    plan = treatment.plan
    if console.as_json:
        console.json(treatment.to_json() | dialogue.json_fields(plan))
        return dialogue.exit_code(plan)
    left = [finding for finding in treatment.remaining if not finding.repair or finding.kind == "expiring"]
    _print(console, left, dialogue.limit)
    nothing = "Nothing was changed." if left else "There is nothing to fix."
    done = f"{changed_chats(plan)} fixed. {dialogue.undo_hint}"
    return dialogue.report(plan, "" if treatment.snapshot else nothing, done)


def _print(
    console: Console, findings: Sequence["Finding"], limit: int | None, chats: Sequence[str] = ()
) -> None:
    """Print findings. If they have over `limit` chats, count those by project, and join like findings."""
    is_brief = limit is not None and sum(len(finding.chats) for finding in findings) > limit
    groups = defaultdict(list)
    for number, finding in enumerate(findings):
        has_command = finding.repair or finding.command
        groups[tuple(finding.next_command) if is_brief and has_command else number].append(finding)
    for finding, *others in groups.values():
        found = [chat for each in (finding, *others) for chat in each.chats]
        tools = ", ".join(dict.fromkeys(each.tool for each in (finding, *others)))
        size = f", {count(len(found), 'chat')}" if found else ""
        console.line((finding.kind, "yellow"), (f"  {tools}{size}", "bold"))
        more = f" (And {len(others):,} more like it.)" if others else ""
        console.line("  ", one_line(finding.problem), more)
        if is_brief:
            for line in project_lines(found, len(groups)):
                console.line(line)
        else:
            for chat in found:
                console.line("    ", title(chat))
                console.line("      ", (f"{one_line(chat.id)}, {facts(chat)}", "dim"))
                if finding.kind == "damaged":
                    console.line("      ", one_line(chat.damage or ""))
        console.line("  ", "Fix: " if finding.repair else "", one_line(finding.fix))
        if finding.repair or finding.command:
            words = [*finding.next_command, *(repeated("--chat", chats) if finding.repair else ())]
            console.line("    ", (console.command(*words).replace("\n", "\ufffd"), "bold"))
        console.line()
    if is_brief:
        console.line(("--verbose lists every finding and chat.", "dim"))
