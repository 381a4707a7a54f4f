import json
from pathlib import Path

import pytest

from tests.support.world import linux_only, posix_only, tree

pytestmark = posix_only


@pytest.fixture
def as_user(world):
    def run(*words, code=0):
        done = world.run_process(*words, "--json", unprivileged=True)
        assert done.returncode == code, done
        return json.loads(done.stdout)

    return run


@pytest.fixture
def chmod():
    modes = {}

    def change(path, mode):
        modes.setdefault(path, path.stat().st_mode)
        path.chmod(mode)

    yield change
    for path, mode in reversed(modes.items()):
        path.chmod(mode)


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(
    "what", ["file", "folder", "folder that only lists", "root", "database", "its folder"]
)
def test_what_is_denied_is_reported_and_never_called_lost(world, claude, cursor, as_user, chmod, what):
    claude.chat("c")
    cursor.chat("d")
    world.snapshot()
    file, folder = claude.paths["c"], claude.paths["c"].parent
    places = {
        "file": file,
        "root": claude.root,
        "database": cursor.database,
        "its folder": cursor.database.parent,
    }
    chmod(places.get(what, folder), 0o400 if what == "folder that only lists" else 0)
    assert any("ermission denied" in warning for warning in as_user("snapshot", code=3)["warnings"])
    assert (as_user("lost")["chats"], as_user("restore", "--dry-run")["actions"]) == ([], [])
    assert {problem["kind"] for problem in as_user("status", code=4)["problems"]} == {"failing"}


@linux_only
@pytest.mark.slow
def test_a_restore_into_a_read_only_folder_names_it_and_can_be_run_again(world, claude, as_user, chmod):
    claude.chat("c")
    world.snapshot()
    claude.delete("c")
    chmod(folder := claude.paths["c"].parent, 0o500)
    assert str(folder) in as_user("restore", "--yes", code=1)["error"]["message"]
    chmod(folder, 0o700)
    as_user("restore", "--yes")
    assert claude.listed() == {"c"}


@linux_only
@pytest.mark.slow
def test_a_read_only_repository_gives_its_chats_back(world, claude, as_user, chmod):
    claude.chat("c")
    world.snapshot()
    before = world.state()
    claude.delete("c")
    for path in (world.repo, *world.repo.rglob("*")):
        chmod(path, 0o500)
    assert (len(as_user("lost")["chats"]), as_user("verify", "--deep")["ok"]) == (1, True)
    assert str(world.repo) in as_user("snapshot", code=1)["error"]["message"]
    as_user("restore", "latest", "--to", world.folder / "out")
    assert tree(world.folder / "out") == before


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("state", ["read-only", "denied", "missing"])
def test_a_home_that_cannot_be_written_to(world, claude, cursor, as_user, chmod, monkeypatch, state):
    """As for a service's account. The repository and the chats are elsewhere, and all else is a cache."""
    claude.chat("c")
    cursor.chat("d")
    chmod(Path.home(), 0 if state == "denied" else 0o500)
    if state == "missing":
        monkeypatch.setenv("HOME", str(Path.home() / "nobody"))
    assert as_user("snapshot")["warnings"] == []
    claude.delete("c")
    assert [hit["lost"] for hit in as_user("search", "question", "--tool", "claude-code")["hits"]] == [True]
    as_user("restore", "--yes")
    assert claude.listed() == {"c"}
    assert as_user("verify")["ok"]


@pytest.mark.parametrize("words", [["snapshot"], ["config"], ["schedule", "status"]])
def test_a_user_with_no_home_at_all_is_told_so(world, monkeypatch, words):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert world.json(*words, code=1)["error"]["hint"] == "Set HOME to its full path."
