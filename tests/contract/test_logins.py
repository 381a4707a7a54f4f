"""In every app and layout: no credential is written anywhere, and no restore changes one."""

import pytest

from tests.contract.test_every_app import app  # noqa: F401 - a fixture
from tests.support.canaries import leaked
from tests.support.world import in_place, overwrite, tree

pytestmark = pytest.mark.soak
OLD, NEW = "an-old-credential", "a-new-credential"


def places_of(world, secret):
    return {name for name, content in in_place(world.state()).items() if secret in repr(content)}


def test_credentials_are_in_no_pack_journal_cache_or_destination(world, app):  # noqa: F811
    gone = app.chat("gone", "one", "two")
    app.plant_credentials(OLD)
    first = world.snapshot()["id"]
    app.plant_credentials(NEW)
    app.delete(gone)
    places = [places_of(world, secret) for secret in (OLD, NEW)]
    assert places[1]
    for command in (["restore"], ["undo"], ["restore", first, "--exact"], ["undo"]):
        world.run(*command, "--yes")
        assert [places_of(world, secret) for secret in (OLD, NEW)] == places, command
    world.run("search", "one", code=None)
    world.run("push", world.folder / "destination", "--no-encrypt")
    assert leaked(world, OLD, NEW) == []


@pytest.mark.parametrize("length", [16, 4096], ids=["header", "first page"])
def test_a_corrupt_database_gives_none_away(world, app, length):  # noqa: F811
    app.chat("c", "one", "two")
    app.plant_credentials(OLD)
    for name, data in tree(world.home).items():
        if data.startswith(b"SQLite format 3"):
            overwrite(world.home / name, 0, b"\7" * length)
    world.run("snapshot", code=None)
    assert leaked(world, OLD) == []
