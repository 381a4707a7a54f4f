"""The `chatbak` command, and the one place where errors become messages and exit codes."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from typing import NoReturn

import click

from backup_tool import __version__
from backup_tool.cli.console import Console
from backup_tool.cli.options import Group, children
from backup_tool.cli.streams import OutputFailed, prepare_streams, use_utf8_file_names
from backup_tool.errors import BadUsage, ChatbakError, Interrupted, explained

_SECTIONS = {
    "Every day": ("setup", "status", "restore", "search", "continue", "browse"),
    "Back up": ("snapshot", "schedule", "snapshots", "sources"),
    "Get chats back": ("lost", "doctor", "relink", "undo", "diff"),
    "Find and read": ("chats", "show", "similar", "export", "projects", "stats", "mcp", "extension"),
    "Label": ("nickname", "tag"),
    "Copy elsewhere": ("sync", "push", "pull", "archive", "import"),
    "Chats that you do not want, and secrets": ("dismiss", "forget", "erase", "ignore", "secrets"),
    "Maintain": ("verify", "prune", "config", "completion"),
}
COMMANDS = tuple(name for names in _SECTIONS.values() for name in names)
"""Each is a function of that name in `commands/`, in a module of that name unless it is listed below."""
_SHARED_MODULES = {
    "archives": ("archive", "import"),
    "chats": ("chats", "projects", "stats"),
    "continuing": ("continue",),
    "labels": ("nickname", "tag"),
    "losses": ("lost", "diff"),
    "offsite": ("push", "pull"),
    "reading": ("browse", "show", "export"),
    "restore": ("restore", "relink", "undo"),
    "search": ("search", "similar"),
    "snapshots": ("snapshot", "snapshots", "sources"),
    "unwanted": ("dismiss", "forget", "erase", "ignore"),
    "upkeep": ("verify", "prune"),
}


class _LazyGroup(Group):
    """Imports only the command that is run, and lists the commands in sections."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands, width = children(self), max(map(len, COMMANDS))
        for section, names in _SECTIONS.items():
            with formatter.section(section):
                formatter.write_dl([(n.ljust(width), commands[n].get_short_help_str(200)) for n in names])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a misspelt name, click looks among the loaded commands for a close one.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            module = next((module for module, names in _SHARED_MODULES.items() if name in names), name)
            function = f"{name}_" if iskeyword(name) else name
            self.add_command(getattr(import_module(f"backup_tool.cli.commands.{module}"), function))
        return self.commands.get(cmd_name)


@click.group(
    "chatbak",
    cls=_LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="""\b
Exit codes:
  0 done, 1 failed, 2 wrong usage, 3 done in part, 4 a check found a problem,
  10 no repository, 11 repository busy, 12 the app is open, 130 interrupted""",
)
@click.version_option(__version__, prog_name="chatbak")
def program(console: Console) -> None:
    """Snapshots of your AI coding chats: see which ones vanished, and put them back.

    With no command, it tells you whether anything is wrong, and what to run next.

    \b
    Example:
      chatbak setup      protect your chats from now on
      chatbak restore    get lost ones back (it shows a plan and asks first)
      chatbak doctor     look for a missing chat without a snapshot
    """
    if click.get_current_context().invoked_subcommand is None:
        from backup_tool.cli.commands.status import greet

        greet(console)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    console = Console(as_json="--json" in arguments)  # known early, so that usage errors are JSON too
    if "_CHATBAK_COMPLETE" in os.environ:
        from backup_tool.cli.commands import completion

        completion.enable(program)
    try:
        code = _run(console, arguments)
        console.print_held_notes()
        sys.stdout.flush()
    except OutputFailed as error:
        return console.fail(error)
    return code


def _run(console: Console, arguments: Sequence[str]) -> int:
    try:
        return int(program.main(arguments, prog_name="chatbak", standalone_mode=False, obj=console) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "chatbak"
        return console.fail(BadUsage(error.format_message(), f"See `{path} --help`."))
    except (click.Abort, KeyboardInterrupt):
        return console.fail(
            Interrupted("Interrupted.", "Nothing is lost. Run the command again when you like.")
        )
    except ChatbakError as error:
        return console.fail(error)
    except Exception as error:
        if os.environ.get("CHATBAK_DEBUG"):
            raise
        return console.fail(explained(error))


def main() -> NoReturn:
    use_utf8_file_names()
    prepare_streams()
    gc.set_threshold(200_000)  # start-up makes many objects and no garbage, so looking for it is wasted
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = run(sys.argv[1:])
    gc.freeze()  # the process is ending, so a last search for garbage would only keep the user waiting
    sys.exit(code)
