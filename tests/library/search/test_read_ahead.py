"""A second process reads the chats of a large first index. That changes no hit."""

import sys

import pytest

from backup_tool.library.cache import remove_caches
from backup_tool.library.library import Library
from backup_tool.library.search import indexing, read_ahead

pytestmark = pytest.mark.slow


@pytest.fixture
def read_here(world, claude, cursor, monkeypatch):
    """Return which chats this process reads for a first search, if it finds what one process does."""
    claude.chat("lost", "the walrus is gone", "yes")
    world.snapshot()
    claude.delete("lost")
    claude.chat("short", "a question", "a walrus")
    claude.chat("long", "walrus " * (read_ahead.MOST_CHARACTERS // 7 + 1), "yes")
    cursor.chat("editor", "one", "two", "another walrus", "four")
    chatbak, read, real = world.api(), set(), Library.messages
    alone = [hit.to_json() for hit in chatbak.search("walrus")]
    assert len(alone) == 4
    remove_caches(chatbak._context)
    monkeypatch.setattr(indexing, "LARGE_BACKLOG", 1)
    monkeypatch.setattr(Library, "messages", lambda self, entry: read.add(entry.chat.id) or real(self, entry))

    def search():
        assert [hit.to_json() for hit in chatbak.search("walrus")] == alone
        return read

    return search


def test_only_saved_and_long_chats_are_read_here(read_here):
    assert read_here() == {"lost", "long"}


def test_a_second_process_that_fails_costs_only_time(read_here, monkeypatch):
    monkeypatch.setattr(read_ahead, "read_each", sys.exit)
    assert read_here() == {"lost", "long", "short", "editor"}
