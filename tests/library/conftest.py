import pytest


@pytest.fixture
def find(world):
    """The ids of the chats that a search gives, the best first."""
    return lambda query, **options: [hit.entry.chat.id for hit in world.api().search(query, **options)]
