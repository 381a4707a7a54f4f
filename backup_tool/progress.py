"""How long work reports on itself. The library never prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def ignore(_amount: int) -> None:
    """An `Advance` for work that nobody watches."""


class Progress:
    """A listener that hears nothing. Front ends override what they can show."""

    @contextmanager
    def stage(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        """Wrap one step of work, which calls the value with each number of bytes that it finishes."""
        yield ignore

    def notice(self, text: str) -> None:
        """Something that the user should know now, not at the end."""

    def waiting(self) -> None:
        """Called again and again while work waits for an app to close. Raise to give up."""
