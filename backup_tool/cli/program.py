"""The `chatbak` command, and the one place where errors become messages and exit codes."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from backup_tool import __version__
from backup_tool.cli import (
    archive,
    browse,
    chats,
    completion,
    config,
    diff,
    dismiss,
    doctor,
    export,
    forget,
    importing,
    lost,
    mcp,
    nickname,
    projects,
    prune,
    pull,
    push,
    relink,
    restore,
    schedule,
    search,
    show,
    similar,
    snapshot,
    snapshots,
    sources,
    stats,
    status,
    tag,
    undo,
    verify,
)
from backup_tool.cli.console import Console
from backup_tool.cli.greeting import greet
from backup_tool.cli.options import InOrder, global_options
from backup_tool.errors import BadUsage, ChatbakError, Interrupted, explained


@click.group(
    "chatbak",
    cls=InOrder,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@global_options
@click.version_option(__version__, prog_name="chatbak")
@click.pass_context
def program(context: click.Context) -> None:
    """Snapshots of your AI coding chats: see which ones vanished, and put them back.

    With no command, it prints a short status and the likely next step.

    \b
    Example:
      chatbak snapshot            today
      chatbak schedule install    and every night from now on
      chatbak doctor              a chat is gone, and there is no snapshot
      chatbak lost                the day a chat is gone
      chatbak restore --dry-run   see what would be written
      chatbak restore             get it back

    \b
    Exit codes:
      0 done, 1 failed, 2 wrong usage, 3 done in part, 4 a check found a problem,
      10 no repository, 11 repository busy, 12 the app is open, 130 interrupted
    """
    if context.invoked_subcommand is None:
        greet(context.obj)


_SAVING = (snapshot, schedule, status, snapshots)
_RESCUE = (browse, doctor, diff, lost, restore, relink, undo, chats, show)
_ELSEWHERE = (push, pull, archive, importing)
_LIBRARY = (search, similar, export, nickname, tag, projects, stats, mcp)
_UPKEEP = (sources, verify, prune, dismiss, forget, config, completion)
for _module in (*_SAVING, *_RESCUE, *_ELSEWHERE, *_LIBRARY, *_UPKEEP):
    program.add_command(_module.command)
completion.add_to(program)


def run(arguments: Sequence[str]) -> int:
    console = Console(as_json="--json" in arguments)  # known early, so that usage errors are JSON too
    try:
        code = program.main(arguments, prog_name="chatbak", standalone_mode=False, obj=console)
        sys.stdout.flush()
        return int(code or 0)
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
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if os.environ.get("CHATBAK_DEBUG"):
            raise
        return console.fail(explained(error))


def main() -> NoReturn:
    if sys.stdout is None or sys.stderr is None:  # as under pythonw.exe
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - for as long as the process lives
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a title must not stop a console that cannot show it
            stream.reconfigure(errors="replace")
    gc.set_threshold(20_000)  # start-up makes many objects and no garbage, so looking for it is wasted
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = run(sys.argv[1:])
    gc.freeze()  # the process is ending, so a last search for garbage would only keep the user waiting
    sys.exit(code)
