"""Retries an action whose failure may be temporary."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

_Result = TypeVar("_Result")


def retry(action: Callable[[], _Result], error: type[Exception], delays: Iterable[float]) -> _Result:
    """Run `action`, and again after each delay in seconds while it raises `error`. The last error escapes."""
    for delay in delays:
        try:
            return action()
        except error:
            time.sleep(delay)
    return action()
