"""What `chatbak` prints when it is given no command."""

from backup_tool.cli.console import Console
from backup_tool.wording import backups, count


def greet(console: Console) -> None:
    glance = console.chatbak(warn=False).glance()
    if console.as_json:
        console.json(glance.to_json())
        return
    console.line(
        (glance.verdict, "green" if glance.ok and not glance.gaps else "yellow"),
        f" {backups(glance)}".rstrip(),
    )
    for problem in glance.problems:
        console.line(("Problem: ", "red"), problem)
    for gap in glance.gaps:
        console.line(("Note: ", "yellow"), gap)
    if glance.lost:
        console.line((f"{count(glance.lost, 'chat')} lost.", "red"))
    step = glance.next_step
    console.line("Next: ", (f"`{console.command(*step.command)}`", "bold"), f" {step.purpose}.")
    if step.command == ("snapshot",):
        console.summary(
            f"Chats gone already? `{console.command('doctor')}` looks for them, and needs no snapshot."
        )
    elif step.command != ("browse",):
        console.summary(f"`{console.command('browse')}` shows your chats and rescues lost ones.")
    console.summary("`chatbak --help` lists the commands.")
