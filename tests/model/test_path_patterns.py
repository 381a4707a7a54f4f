"""Matching name by name must give what one regular expression over the whole path would."""

import random
import re

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.model.path_patterns import PathPatterns

AS_REGEX = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*", "?": "[^/]", "{": "(?:", ",": "|", "}": ")"}


def regex_of(pattern):
    text = re.sub(r"\*\*/?|.", lambda part: AS_REGEX.get(part[0]) or re.escape(part[0]), pattern)
    return re.compile(text, re.DOTALL | re.IGNORECASE)


def example_of(pattern, chance):
    """Return a path that the pattern matches, or nearly."""
    fillers = {"**/": ("", "a/", "a/B c/"), "**": ("x", "é/y.db"), "*": ("", "1", "a.b\n"), "?": "7"}
    path = re.sub(r"\{(.*?)\}", lambda braces: chance.choice(braces[1].split(",")), pattern)
    path = re.sub(r"\*\*/?|[*?]", lambda wildcard: chance.choice(fillers[wildcard[0]]), path)
    path = chance.choice((path, path, path.upper(), path[:-1], f"{path}/z", f"z/{path}", f"{path}x"))
    return "/".join(filter(None, path.split("/")))


@pytest.mark.parametrize("tool", APPS)
def test_the_first_match_is_that_of_a_regular_expression(tool):
    texts, chance = [rule.pattern for rule in APPS[tool].allow_list.rules], random.Random(tool)
    patterns, regexes = PathPatterns(enumerate(texts)), list(map(regex_of, texts))
    for path in (example_of(text, chance) for text in texts * 8):
        assert patterns.first(path) == next((n for n, r in enumerate(regexes) if r.fullmatch(path)), None)


def test_a_tree_takes_no_empty_name_and_any_depth():
    patterns = PathPatterns(enumerate(["chats/**", "**/log"]))
    paths = ("chats", "chats/", "/chats/a", "chats/a", "log", "a/" * 5000 + "log")
    assert list(map(patterns.first, paths)) == [None, None, None, 0, 1, 1]
