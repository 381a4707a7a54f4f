"""Runs one target under atheris: `worker NAME CORPUS [OPTION...]`. With no arguments it lists them."""

import sys
from pathlib import Path

import atheris  # type: ignore[import-untyped]

from fuzz.mutation import mutate_json
from fuzz.target import all_targets


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Changing bytes seldom gives valid JSON with another type in it, so do that a third of the time."""
    changed = mutate_json(data, seed) if seed % 3 == 0 else None
    return (changed or atheris.Mutate(data, most))[:most]


def main() -> None:
    if len(sys.argv) == 1:
        print(*all_targets())  # noqa: T201
        return
    with atheris.instrument_imports(include=["backup_tool"]):
        target, corpus = all_targets()[sys.argv[1]], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
