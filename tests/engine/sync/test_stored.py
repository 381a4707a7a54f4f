"""The frozen examples of what `sync` stores open whole, and later formats are refused."""

import shutil

import pytest

from backup_tool.engine.history.matches import Matches, digest
from backup_tool.engine.sync.state import SyncState
from backup_tool.errors import NewerFormat
from backup_tool.model.chat import ChatKey
from backup_tool.model.outline import Outline
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from tests.support.world import PROJECT, write

FROZEN = PROJECT / "fixtures/sync-1"
ORIGINAL = ChatKey("claude-code", "aa67c98c-d81f-5a9c-b0bc-26caa0051aea")
COPY = ChatKey("claude-code", "f16027ec-9e28-4f52-b943-d377a7d45e45")


@pytest.fixture
def context(desktop):
    context = desktop.api()._context
    with context.repository(Access.WRITE, create=True):
        shutil.copytree(FROZEN / "matches", desktop.repo / "matches")
    write(context.run_folder / "sync.json", (FROZEN / "sync.json").read_bytes())
    return context


def matches_in(context):
    with context.repository(Access.READ) as repository:
        return Matches(repository)


def test_the_frozen_examples_open(context):
    matches, state = matches_in(context), SyncState.load(context)
    assert matches.family_of(COPY) == ORIGINAL
    assert matches.remote_of("4d17ef437748aacb", "/home/ada/code/shop") == digest("example.com/ada/shop")
    assert (state.destination, state.mapping) == ("/mnt/drive/chatbak", {"D:\\src": "/home/ada/code"})
    assert (state.is_scheduled, state.has_key, state.open_tools) == (True, True, ("cursor",))
    received = {each.chat: len(Outline.unpack(each.outline).messages) for each in state.received}
    assert received == {ORIGINAL: 4, COPY: 4}


def test_later_formats_are_refused(context):
    for path in (context.run_folder / "sync.json", min(context.repo_path.glob("matches/*"))):
        write_document(path, read_document(path) | {"format": 2})
    for load in (matches_in, SyncState.load):
        with pytest.raises(NewerFormat):
            load(context)
