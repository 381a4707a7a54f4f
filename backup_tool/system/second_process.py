"""Runs one of our functions in another Python, for work that threads would only take turns at."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO


@contextmanager
def second_process(function: Callable[[str], None], argument: str) -> Iterator[IO[bytes]]:
    """Start `function(argument)`, and yield its standard output. The process is ended with the block."""
    module, name = function.__module__, function.__name__
    code = f"import sys; sys.path[:] = sys.argv[2:]; import {module}; {module}.{name}(sys.argv[1])"
    command = [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", "-c", code, argument, *sys.path]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout
        try:
            yield process.stdout
        finally:
            process.kill()
