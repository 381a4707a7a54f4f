"""Tells which of many patterns is the first to match a path.

A pattern has `*`, `?` and `{this,that}` within a name, and `**` for a whole tree. Case is ignored, as it is
on most Windows and macOS disks. Paths are matched name by name, so that the patterns for folders which do
not exist cost nothing, and the files of one folder are tried only against the few that can match there.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product

_TREE = "**"
_WILDCARDS = {"*": ".*", "?": "."}

_Test = Callable[[str], object]
_Rest = tuple[int, tuple[str, ...]]
"""A pattern's number, and those of its names that are still to be matched."""


class PathPatterns:
    """Some patterns, each with a number. Of two that match, the one with the lower number is first."""

    def __init__(self, patterns: Iterable[tuple[int, str]]) -> None:
        rests = frozenset((number, tuple(pattern.lower().split("/"))) for number, pattern in patterns)
        self._folders = {"": _level(rests)}

    def first(self, path: str) -> int | None:
        """Return the number of the first pattern that matches a relative path with forward slashes."""
        folder, slash, name = path.lower().rpartition("/")
        level = self._folders.get(folder + slash) or self._enter(folder)
        for number, matches in level.last_names:
            if matches(name):
                return number
        return None

    def reach_below(self, folder: str) -> bool:
        """Say whether any pattern may match a path below a folder."""
        return self._enter(folder.lower()) is not _level(frozenset())

    def _enter(self, folder: str) -> "_Level":
        parent, slash, name = folder.rpartition("/")
        if known := self._folders.get(parent + slash):
            level = known.below(name)
        else:
            level = self._folders[""]
            for name in folder.split("/"):
                level = level.below(name)
        self._folders[f"{folder}/"] = level
        return level


class _Level:
    """What is left of the patterns that can match in or below a folder."""

    def __init__(self, rests: Iterable[_Rest]) -> None:
        self.last_names: list[tuple[int, _Test]] = []
        self._deeper: defaultdict[_Test, set[_Rest]] = defaultdict(set)
        self._below: dict[tuple[_Test, ...], _Level] = {}
        for number, names in sorted(rests):
            while names[0] == _TREE and len(names) > 1:  # it takes one more folder, or none
                self._deeper[name_test(_TREE)].add((number, names))
                names = names[1:]
            if len(names) == 1:
                self.last_names.append((number, name_test(names[0])))
            if len(names) > 1 or names[0] == _TREE:
                self._deeper[name_test(names[0])].add((number, names[1:] or names))

    def below(self, name: str) -> "_Level":
        """Return the level of a subfolder. Those whose names pass the same tests share one."""
        passed = tuple([matches for matches in self._deeper if matches(name)])
        if passed not in self._below:
            self._below[passed] = _level(frozenset().union(*map(self._deeper.__getitem__, passed)))
        return self._below[passed]


_level = cache(_Level)


@cache
def name_test(pattern: str) -> _Test:
    """Return a function that says whether a name matches a pattern. Both must be in lower case."""
    if pattern == _TREE:
        return bool
    choices = _choices(pattern)
    if _WILDCARDS.keys().isdisjoint(pattern):
        return frozenset(choices).__contains__
    return re.compile("|".join(map(_regex, choices)), re.DOTALL).fullmatch


def is_literal(pattern: str) -> bool:
    return {*_WILDCARDS, "{"}.isdisjoint(pattern)


def _choices(pattern: str) -> list[str]:
    """Return a pattern for each choice in its braces."""
    return ["".join(parts) for parts in product(*(part.split(",") for part in re.split("[{}]", pattern)))]


def _regex(pattern: str) -> str:
    return "".join(_WILDCARDS.get(letter) or re.escape(letter) for letter in pattern)
