"""All output. Results go to standard output; progress, warnings and errors to standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

import click

from backup_tool.cli.streams import OutputFailed
from backup_tool.errors import BadUsage, ChatbakError
from backup_tool.progress import Advance, Progress, ignore
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import command_line, json_text, printable
from backup_tool.wording import folded, when

if TYPE_CHECKING:
    from backup_tool.api import Chatbak

Piece = str | tuple[str, str]
"""A part of a line: text, or text and its style, which is `bold`, `dim` or a colour."""
PATH_OPTIONS = ("repo", "home", "config")
_BYTES_WORTH_MENTIONING = 10_000_000
_SECONDS_BETWEEN_LINES = 10


class Console(Progress):
    """One run's terminal and global options. Every command prints, asks and opens the API through it.

    A command gives its result both to `json` and as lines of text, and --json decides which is printed.
    """

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json, self.quiet = as_json, False
        self.noticed: dict[str, None] = {}
        self._paths: dict[str, str] = {}
        self._held_notes: list[str] = []

    def take_option(self, name: str, value: str) -> None:
        """Record a global option. These can come before or after the command."""
        if name == "as_json":
            self.as_json = True
        elif name == "quiet":
            self.quiet = True
        else:
            self._paths[name] = value

    def path(self, name: str) -> str | None:
        """Return one of `PATH_OPTIONS`, from the command line or else from its environment variable."""
        return self._paths.get(name) or os.environ.get(f"CHATBAK_{name.upper()}", "").strip() or None

    def connect(self, progress: Progress) -> "Chatbak":
        """Open the API on this run's paths, and print nothing."""
        from backup_tool.api import Chatbak

        return Chatbak(self.path("repo"), self.path("home"), config=self.path("config"), progress=progress)

    def chatbak(self, *, warn: bool = True) -> "Chatbak":
        """Open the API for a command. With `warn`, first say in one line if the backups need attention."""
        from backup_tool.system.machine import is_microsoft_store_python

        chatbak, config = self.connect(self), self._paths.get("config")
        if config and not os.path.exists(os.path.expanduser(config)):
            self.notice(f"There is no configuration file {config}, so the defaults apply.")
        if is_microsoft_store_python():
            self.notice(
                "This is the Microsoft Store's Python. The apps may not see chats that it restores, and "
                "uninstalling it deletes a repository in AppData. Install chatbak with another Python."
            )
        if self.can_ask and not (self.quiet or self.as_json):  # a notification is easily missed
            for sent, message in chatbak.take_unseen_alerts():
                self.line((f"Alert of {when(sent)}: ", "red"), message, error=True)
        if warn and not (self.quiet or self.as_json) and (troubles := chatbak.troubles()):
            kinds = " and ".join(dict.fromkeys(trouble.kind for trouble in troubles))
            self.warn([f"Backups are {kinds}. See `{self.command('status')}`."])
        return chatbak

    def confirm(self, question: str) -> bool:
        if not self.can_ask:
            raise BadUsage("Nothing was changed: there is no terminal to ask on.", "Add --yes to go ahead.")
        self.print_held_notes()
        return click.confirm(question, err=True)

    def passphrase(self) -> str | Callable[[bool], str] | None:
        """Return the passphrase, or a way to ask for it. It is never an option, which `ps` would show."""
        return os.environ.get("CHATBAK_PASSPHRASE") or (_ask_passphrase if self.can_ask else None)

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()

    def command(self, *words: str) -> str:
        """Return a command that the user can paste, with the paths that this run was given."""
        line = ["chatbak", *words]
        for name in PATH_OPTIONS:
            if name in self._paths:
                line += [f"--{name}", self._paths[name]]
        return command_line(line)

    def line(self, *pieces: Piece, error: bool = False) -> None:
        """Print a line of the result, or with `error` a message. Control characters are made harmless."""
        self.print_held_notes()
        if error:
            sys.stdout.flush()  # so that the two keep their order in one log
            sys.stderr.write(_line(pieces, colour=_wants_colour(sys.stderr)))
        elif not self.as_json:
            sys.stdout.write(_line(pieces, colour=_wants_colour(sys.stdout)))

    def tell(self, *pieces: Piece) -> None:
        """Print a line that the user must see even with --json, which sends it to standard error."""
        self.line(*pieces, error=self.as_json)

    @contextmanager
    def pages(self, *, wanted: bool) -> Iterator[Callable[[Sequence[Piece]], object]]:
        """Yield a function that prints a line. The pager starts after the block, when nothing is locked."""
        import tempfile

        colour = _wants_colour(sys.stdout)
        if not (wanted and self.can_ask and sys.stdout.isatty()):
            yield lambda pieces: sys.stdout.write(_line(pieces, colour=colour))
            return
        with tempfile.SpooledTemporaryFile(8 << 20, "w+", encoding="utf-8") as spool:
            yield lambda pieces: spool.write(_line(pieces, colour=colour))
            if spool.tell():
                spool.seek(0)
                os.environ.setdefault("LESS", "FRX")  # what fits on one screen is simply printed
                click.echo_via_pager((line for line in spool), color=colour)

    def summary(self, *pieces: Piece) -> None:
        """Print a line that --quiet leaves out."""
        if not self.quiet:
            self.line(*pieces)

    def warn(self, warnings: Iterable[str]) -> None:
        """Print a result's warnings. With --json, its document has them instead."""
        if not self.as_json:
            for warning in folded(warnings):
                self.line(("Warning: ", "yellow"), warning, error=True)

    def json(self, document: dict[str, Any]) -> None:
        """Print the result as JSON, if --json was given."""
        if self.as_json:
            warnings = list(dict.fromkeys([*self.noticed, *document.get("warnings", ())]))
            sys.stdout.write(json_text(document | {"warnings": warnings}) + "\n")

    def fail(self, error: ChatbakError) -> int:
        """Print an error, and return its exit code."""
        if self.as_json and not isinstance(error, OutputFailed):
            fields = {"code": error.code, "message": error.message, "hint": error.hint.strip()}
            sys.stdout.write(json_text({"error": fields}) + "\n")
        else:
            self.line(("Error: ", "red"), error.message, error=True)
            if error.hint:
                self.line(error.hint.strip(), error=True)
        return error.exit_code

    def notice(self, text: str) -> None:
        if text not in self.noticed:
            self.noticed[text] = None
            self._held_notes.append(text)
            if os.sep not in text:  # one about a path waits for the next line, as more like it may follow
                self.print_held_notes()

    def print_held_notes(self) -> None:
        notes, self._held_notes = self._held_notes, []
        for note in folded(notes):
            self.line(("Note: ", "yellow"), note, error=True)

    def stage(self, title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
        """Show progress as a bar on a terminal, and in a pipe as plain lines if there is much to do."""
        self.print_held_notes()
        if self.quiet or total_bytes == 0:
            return nullcontext(ignore)
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return _progress_bar(title, total_bytes)
        if total_bytes and total_bytes >= _BYTES_WORTH_MENTIONING:
            return nullcontext(self._progress_lines(title, total_bytes))
        return nullcontext(ignore)

    def _progress_lines(self, title: str, total: int) -> Advance:
        done, last = 0, time.monotonic()
        self.line(f"{title}: {human_size(total)}", error=True)

        def advance(amount: int) -> None:
            nonlocal done, last
            done += amount
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.line(f"{title}: {human_size(min(done, total))} of {human_size(total)}", error=True)

        return advance


@contextmanager
def _progress_bar(title: str, total_bytes: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console as RichConsole

    columns: list[progress.ProgressColumn] = [progress.TextColumn("{task.description}", markup=False)]
    if total_bytes is None:
        columns.append(progress.SpinnerColumn("line"))
    else:
        columns += [progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()]
    with progress.Progress(
        *columns, console=RichConsole(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total_bytes))


def _ask_passphrase(is_new: bool) -> str:
    question = "Choose a passphrase" if is_new else "Passphrase"
    return str(click.prompt(question, hide_input=True, confirmation_prompt=is_new, err=True))


def _line(pieces: Sequence[Piece], *, colour: bool) -> str:
    styled = (piece if isinstance(piece, tuple) else (piece, "") for piece in pieces)
    return "".join(_style(printable(text), style if colour else "") for text, style in styled) + "\n"


def _wants_colour(stream: TextIO) -> bool:
    is_capable = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    return stream.isatty() and is_capable and not os.environ.get("NO_COLOR")


def _style(text: str, style: str) -> str:
    if style == "bold":
        return click.style(text, bold=True)
    if style == "dim":
        return click.style(text, dim=True)
    return click.style(text, fg=style, bold=True) if style else text


def repeated(flag: str, values: Iterable[str]) -> list[str]:
    """Return the words of an option that is given once for each value."""
    return [word for value in values for word in (flag, value)]
