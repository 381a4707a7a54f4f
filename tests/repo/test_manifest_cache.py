"""The cache of parsed manifests saves time, and hides nothing."""

from unittest import mock

import pytest

from backup_tool.config import default_cache_path
from backup_tool.repo import manifest_cache
from backup_tool.repo.manifest import Manifest
from tests.support.world import overwrite, write

pytestmark = pytest.mark.slow


@pytest.fixture
def cache(world, claude, monkeypatch):
    """The file that has both snapshots of a repository."""
    monkeypatch.setattr(manifest_cache, "_WORTH_CACHING", 1)
    for name in ("first", "second"):
        claude.chat(name, "one", "two")
        world.snapshot("--label", f"{name} label")
    world.json("snapshots")
    (path,) = default_cache_path().glob("*/manifests")
    return path


def test_no_manifest_is_parsed_again_and_a_damaged_cache_costs_only_time(world, cache):
    with mock.patch.object(Manifest, "from_json", side_effect=AssertionError):
        cached = world.json("snapshots")
    overwrite(cache, cache.read_bytes().index(b"first label"), b"x")
    assert world.json("snapshots") == cached
    assert [each["label"] for each in cached["snapshots"]] == ["first label", "second label"]


def test_a_manifest_that_rots_or_goes_is_noticed(world, cache):
    first, second = world.repo.glob("snapshots/*.json")
    overwrite(first, first.read_bytes().index(b" label"), b"x")
    assert str(first) in world.json("status", code=4)["problems"][0]["message"]
    assert first.name in world.run("verify", code=None).out
    second.unlink()
    assert world.json("snapshots")["snapshots"] == []


@pytest.mark.parametrize("command", [("erase", "first", "--yes"), ("prune", "--keep-last", "1")])
def test_what_deletes_data_deletes_the_cache(world, cache, command):
    orphan = write(cache.parent.with_name("unidentified") / cache.name, cache.read_bytes())
    world.run(*command, code=None)
    assert (cache.exists(), orphan.exists()) == (False, False)
