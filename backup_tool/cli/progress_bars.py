"""Shows progress: as a bar on a terminal, and as plain lines in a pipe."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from backup_tool.progress import Advance
from backup_tool.system.disks import human_size

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_bar(title: str, total_bytes: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns: list[progress.ProgressColumn] = [progress.TextColumn("{task.description}", markup=False)]
    if total_bytes is None:
        columns.append(progress.SpinnerColumn("line"))
    else:
        columns += [progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()]
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total_bytes))


def progress_lines(title: str, total_bytes: int, say: Callable[[str], None]) -> Advance:
    done, last = 0, time.monotonic()
    say(f"{title}: {human_size(total_bytes)}")

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{title}: {human_size(min(done, total_bytes))} of {human_size(total_bytes)}")

    return advance
