"""The lists in `fixtures/interface-0.1/`. Each has subjects, and indented below each, its names."""

import os
import textwrap

from tests.support.world import PROJECT

FOLDER = PROJECT / "fixtures/interface-0.1"
HOW_TO_ADD = 'ADD_TO_INTERFACE=1 pytest -n 0 -m "" tests/interface'


def read(name):
    subjects = {}
    for line in (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith((" ", "#")):
            names = subjects[line] = set()
        elif line.startswith(" "):
            names.update(line.split())
    return subjects


def lacking(wanted, found):
    """By subject, the names of `wanted` that `found` has not."""
    rest = {subject: sorted(names - found.get(subject, set())) for subject, names in wanted.items()}
    return {subject: names for subject, names in rest.items() if names or subject not in found}


def check(name, found):
    frozen = read(name)
    assert not (gone := lacking(frozen, found)), f"Nothing may be removed or renamed: {gone}"
    if os.environ.get("ADD_TO_INTERFACE"):
        _write(name, found)
    else:
        assert not lacking(found, frozen), f"These are new. Make them a promise with: {HOW_TO_ADD}"


def _write(name, subjects):
    path = FOLDER / f"{name}.txt"
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.startswith("#")] + [""]
    style = {"initial_indent": "    ", "subsequent_indent": "    ", "break_on_hyphens": False}
    for subject, names in sorted(subjects.items()):
        lines += [subject, *textwrap.wrap(" ".join(sorted(names)), 110, break_long_words=False, **style)]
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
