"""Progress reporting. Nothing below the front ends prints: it reports to a `Progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def ignore(_amount: int) -> None:
    """Do nothing. This is the `Advance` for work that nobody watches."""


class Progress:
    """Receives progress and notices, and ignores them. A front end overrides what it can show."""

    @contextmanager
    def stage(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        """Wrap one step of work, which calls the yielded function with the bytes it has just done."""
        yield ignore

    def notice(self, text: str) -> None:
        """Tell the user something that should not wait until the end."""

    def waiting(self) -> None:
        """Hear, again and again, that work is waiting for an app to close. Raise to give up."""
