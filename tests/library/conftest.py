import os
import shutil

import pytest


@pytest.fixture
def find(world):
    """The ids of the chats that a search gives, the best first."""
    return lambda query, **options: [hit.entry.chat.id for hit in world.api().search(query, **options)]


@pytest.fixture
def program():
    def locate(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"needs {name}")
        return path

    return locate
