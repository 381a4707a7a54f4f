"""What a fuzz target is, and the list of them all."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Check = Callable[[bytes], None]


@dataclass(frozen=True)
class Target:
    check: Check
    """Takes any bytes. It raises only if the parser is at fault."""
    seeds: Callable[[], list[bytes]]


TARGETS: dict[str, Target] = {}


def target(seeds: Callable[[], list[bytes]]) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        TARGETS[check.__name__] = Target(check, seeds)
        return check

    return register


def all_targets() -> dict[str, Target]:
    from fuzz import app_formats, databases, own_formats, texts  # noqa: F401 - this registers their targets

    return TARGETS


@contextmanager
def as_file(name: str, data: bytes) -> Iterator[Path]:
    """In a temporary folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        yield path
