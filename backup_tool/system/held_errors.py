"""Keeps errors, Ctrl-C included, away from foreign code that would rewrap them, drop them or panic."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType


@contextmanager
def held_errors() -> Iterator[list[BaseException]]:
    """Yields a list that collects what signal handlers raise. Leaving the block raises its first item.

    No `try` in a callback can do this: a signal that comes while foreign code runs is raised on entering
    the next Python function, ahead of its first line.
    """
    errors: list[BaseException] = []

    def hold(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            errors.append(error)

    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():  # no other runs signal handlers
                for number in signal.valid_signals():
                    if callable(handler := signal.getsignal(number)):
                        handlers.callback(signal.signal, number, handler)
                        signal.signal(number, partial(hold, handler))
            yield errors
    finally:
        if errors:
            raise errors[0]
