"""The one rule that protects newer work. Each letter is a message's id."""

import pytest

from backup_tool.model.message import Message, Tally
from backup_tool.model.outline import Mode, Outline


def in_slots(ids):
    tally = Tally.of(Message(name, "user", name, slot=str(slot)) for slot, name in enumerate(ids))
    return Outline.of(ids, tally=tally)


def saying(**texts):
    return Outline.of(texts, tally=Tally.of(Message(name, "user", text) for name, text in texts.items()))


CASES = {
    "a loss, and a text that was cut": (saying(a="long", b="x"), saying(a="l"), Mode.REPLACE),
    "a loss, and a text that has grown": (saying(a="l", b="x"), saying(a="long"), Mode.DIVERGED),
    "the same": (Outline.of("ab"), Outline.of("ab"), Mode.FILL),
    "the current one is ahead": (Outline.of("ab"), Outline.of("abc"), Mode.FILL),
    "the saved one is ahead": (Outline.of("abc"), Outline.of("ab"), Mode.REPLACE),
    "the current one is empty": (Outline.of("ab"), Outline.of(""), Mode.REPLACE),
    "the saved one is empty": (Outline.of(""), Outline.of("ab"), Mode.FILL),
    "each has its own": (Outline.of("abc"), Outline.of("abx"), Mode.DIVERGED),
    "nothing in common": (Outline.of("ab"), Outline.of("xy"), Mode.DIVERGED),
    "a hole that kept its place": (Outline.of("abc"), Outline.of("acx", "", "", "b"), Mode.FILL),
    "the saved one had a hole": (Outline.of("ac", "", "", "b"), Outline.of("ab"), Mode.REPLACE),
    "the user went back to a retired branch": (Outline.of("ac", "b"), Outline.of("ab"), Mode.DIVERGED),
    "messages fell off the list": (Outline.of("abc"), Outline.of("a", "bc"), Mode.REPLACE),
    "other words in a slot": (in_slots("ab"), in_slots("ax"), Mode.FILL),
    "other words in a slot, and a loss": (in_slots("abc"), in_slots("ax"), Mode.DIVERGED),
}


@pytest.mark.parametrize(("saved", "current", "mode"), CASES.values(), ids=CASES)
def test_how_two_versions_relate(saved, current, mode):
    assert Mode.between(saved, current) is mode


@pytest.mark.parametrize(("saved", "current", "mode"), CASES.values(), ids=CASES)
def test_a_chat_that_the_user_rewound_is_never_replaced(saved, current, mode):
    expected = Mode.FILL if mode is Mode.FILL else Mode.DIVERGED
    assert Mode.between(saved, current, is_rewound=True) is expected
