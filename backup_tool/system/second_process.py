"""Runs one of our generators in another Python, for work that threads would only take turns at."""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_T = TypeVar("_T")
_BLOCK, _BLOCKS_AHEAD = 1 << 16, 256


@contextmanager
def second_process(
    generator: Callable[_Arguments, Iterator[_T]], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Iterator[Iterator[_T]]:
    """Start a generator in a second process, and yield its values. The process is ended with the block.

    The values just end early if it fails or cannot start, so the caller must be able to do the work itself.
    """
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__}; {__name__}.serve()"
    command = [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", "-c", code, *sys.path]
    with ExitStack() as stack:
        values: Iterator[_T] = iter(())
        with suppress(OSError):
            process = stack.enter_context(
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
            )
            stack.callback(process.kill)
            assert process.stdin
            assert process.stdout
            with process.stdin:  # not a file, which a crash would leave behind with chats' titles in it
                pickle.dump((generator, args, kwargs), process.stdin)
            values = _received(process.stdout)
        yield values


def _received(pipe: IO[bytes]) -> Iterator[_T]:
    with suppress(Exception):  # it has ended, however that came about
        while True:
            yield pickle.load(pipe)


def serve() -> None:
    """Be the second process. A pipe holds little, so a thread sends the values while more are made."""
    gc.set_threshold(50_000)  # parsing makes many objects and no cycles
    generator, args, kwargs = pickle.loads(sys.stdin.buffer.read())
    blocks = queue.Queue[bytes](_BLOCKS_AHEAD)
    threading.Thread(target=_send, args=[blocks], daemon=True).start()
    try:
        for data in map(pickle.dumps, generator(*args, **kwargs)):
            for start in range(0, len(data), _BLOCK):
                blocks.put(data[start : start + _BLOCK])
    finally:
        blocks.join()


def _send(blocks: queue.Queue[bytes]) -> None:
    try:
        while True:
            sys.stdout.buffer.write(blocks.get())
            sys.stdout.buffer.flush()
            blocks.task_done()
    finally:
        os._exit(1)  # the first process was killed, and this one must not go on holding a database
