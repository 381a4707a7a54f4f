"""Holds an edited copy of a file of any size while it is read again."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from backup_tool.system import durable

_IN_MEMORY = 4 << 20


def spooled(blocks: Iterable[bytes]) -> BinaryIO:
    """Return a temporary file with these blocks. It has no name, so nothing is left if the process dies."""
    with ExitStack() as stack:
        spool = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        for block in blocks:
            with durable.writing(Path("a temporary file")):
                spool.write(block)
        spool.seek(0)
        stack.pop_all()
    return cast(BinaryIO, spool)


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(1 << 20), b"")
