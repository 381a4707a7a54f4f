"""The base classes of the commands, and the options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from backup_tool.cli.console import Console

if TYPE_CHECKING:
    from backup_tool import Trim

_Command = TypeVar("_Command", bound=Callable[..., Any])

DONE_IN_PART, CHECK_FAILED = 3, 4


def children(command: click.Command) -> dict[str, click.Command]:
    """Load a group's commands, and return them in the order of its help."""
    if not isinstance(command, click.Group):
        return {}
    context = click.Context(command)
    found = {name: command.get_command(context, name) for name in command.list_commands(context)}
    return {name: child for name, child in found.items() if child}


def _remember(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    if value and parameter.name:
        context.ensure_object(Console).take_option(parameter.name, value)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _global(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, expose_value=False, callback=_remember, **settings)


_GLOBAL_OPTIONS = (
    _global("--repo", metavar="PATH", help="The folder of snapshots. Also CHATBAK_REPO."),
    _global("--home", metavar="DIR", help="Look for chats in this home folder. Also CHATBAK_HOME."),
    _global("--config", metavar="FILE", help="The configuration file. Also CHATBAK_CONFIG."),
    _global("--json", "as_json", is_flag=True, help="Print one JSON document."),
    _global("--quiet", "-q", is_flag=True, help="Print no progress or summary, only results and problems."),
)


class Command(click.Command):
    """A command that takes the global options, and whose function gets the `Console` first."""

    def __init__(self, name: str, callback: Callable[..., Any], **settings: Any) -> None:
        super().__init__(name, callback=click.pass_obj(callback), **settings)
        self.params += _GLOBAL_OPTIONS


class Group(Command, click.Group):
    """A `Command` with subcommands."""

    command_class = Command


tool_option = click.option(
    "--tool", "tools", multiple=True, metavar="NAME", help="Only this app, such as cursor."
)
filter_options = _together(
    tool_option,
    click.option(
        "--project", "projects", multiple=True, metavar="DIR", help="Only this project, by folder or name."
    ),
)
library_options = _together(
    filter_options,
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only chats with this tag."),
    click.option("--tagged", is_flag=True, help="Only chats that have a tag."),
    click.option("--lost", is_flag=True, help="Only lost chats."),
    click.option("--since", metavar="DATE", help="Only from then on: a day, `yesterday`, or an age like 7d."),
    click.option("--until", metavar="DATE", help="Only up to and including then."),
)
"""These have the names of the API's filters, so a command can pass them on as `**where`."""
format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "json", "text", "html"], case_sensitive=False),
    help="How to write each chat.",
)
trim_options = _together(
    click.option("--no-tools", is_flag=True, help="Leave out tool calls and their results."),
    click.option("--no-thinking", is_flag=True, help="Leave out the model's thinking."),
    click.option(
        "--max-messages", type=click.IntRange(min=0), metavar="N", help="Only the first N messages."
    ),
    click.option("--last", type=click.IntRange(min=0), metavar="N", help="Only the last N messages."),
    click.option(
        "--max-length", type=click.IntRange(min=0), metavar="N", help="Cut each text after N characters."
    ),
    click.option(
        "--redact/--no-redact",
        default=None,
        help="Mask every possible secret, or none. By default, HTML, Markdown and text mask definite ones.",
    ),
)
selection_options = _together(
    click.argument("chats", metavar="[CHAT]...", nargs=-1),
    filter_options,
    click.option("--before", metavar="DATE", help="Only chats that were last used before this day."),
)
deep_option = click.option(
    "--deep", is_flag=True, help="Read every chat in full, even those that look unchanged."
)
verbose_option = click.option(
    "--verbose", "-v", is_flag=True, help="List every chat, even if there are many."
)
semantic_option = click.option(
    "--semantic", is_flag=True, help="Go by meaning too, with a small model that runs on this computer."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask. Required without a terminal.")
write_options = _together(
    dry_run_option,
    click.option(
        "--verbose", "-v", is_flag=True, help="List every chat, file and database row that changes."
    ),
    yes_option,
    click.option("--wait", is_flag=True, help="If the app is open, wait until it is closed."),
)
within_option = click.option(
    "--within",
    type=click.File("rb"),
    metavar="FILE",
    help="Refuse to change more than this output of --dry-run --json lists.",
)


def take_trim(options: dict[str, Any]) -> "Trim":
    """Remove the values of `trim_options`, and return what they ask for."""
    from backup_tool import Trim

    return Trim(
        tools=not options.pop("no_tools"),
        thinking=not options.pop("no_thinking"),
        max_messages=options.pop("max_messages"),
        max_length=options.pop("max_length"),
        redact=options.pop("redact"),
        last_messages=options.pop("last"),
    )
