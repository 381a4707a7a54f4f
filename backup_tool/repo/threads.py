"""Runs compression on threads, with a bound on how much work waits in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

WORKERS = min(os.cpu_count() or 1, 4)
"""Few enough that a laptop stays usable and memory stays small."""
BACKLOG = WORKERS + 1

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def map_ahead(work: Callable[[_In], _Out], items: Iterable[_In]) -> Generator[_Out, None, None]:
    """Work like `map`, on threads that run a few items ahead of the consumer."""
    with ThreadPoolExecutor(WORKERS) as pool:
        running: deque[Future[_Out]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= BACKLOG:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
