"""Progress reporting. Nothing below the front ends prints: it reports to a `Progress`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]


def ignore(_amount: int) -> None:
    """Do nothing. This is the `Advance` for work that nobody watches."""


class Progress:
    """Receives progress and notices, and ignores them. A front end overrides what it can show."""

    def stage(self, title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
        """Wrap one step of work, which calls the `with` block's function with the bytes it has just done."""
        return nullcontext(ignore)

    def notice(self, text: str) -> None:
        """Tell the user something that should not wait until the end."""

    def waiting(self) -> None:
        """Raise to stop waiting for an app to close. This is called repeatedly during the wait."""
