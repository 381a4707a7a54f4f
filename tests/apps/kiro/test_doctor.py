"""Sessions in a bucket that Kiro no longer reads for their workspace."""

import pytest

from backup_tool.apps.kiro.sessions import bucket_of
from tests.support.doctor import cure, findings
from tests.support.kiro import CurrentHome, read
from tests.support.world import posix_only

pytestmark = pytest.mark.slow
LATER, LATEST = ({"lastModifiedAt": f"2026-08-0{day}T10:00:00.000Z"} for day in (1, 2))


@pytest.fixture
def project(world):
    (folder := world.folder / "shop").mkdir()
    return str(folder)


def test_a_chat_in_a_bucket_that_is_not_its_folders(world, project):
    old, new = CurrentHome(world.home, "0" * 16), CurrentHome(world.home, bucket_of([project]))
    hidden = old.chat("c", "one", "two", workspacePaths=[project])
    assert findings(world) == {}, "nothing shows yet that Kiro reads the other bucket"
    newer = new.chat("d", "three", "four", workspacePaths=[project])

    def is_moved():
        assert (old.listed(), new.listed(), world.texts(hidden)) == (set(), {hidden, newer}, ["one", "two"])

    cure(world, {"other-workspace": {hidden}}, is_moved)


def test_a_chat_that_opens_empty_since_its_workspace_gained_a_folder(world, project):
    both = [project, str(world.home)]
    old, new = (CurrentHome(world.home, bucket_of(folders)) for folders in ([project], both))
    chat = old.chat("c", "one", "two", workspacePaths=[project])
    new.chat("shell", session=chat, workspacePaths=both, **LATER)

    def is_moved():
        facts = read(new.folder(chat) / "session.json")
        assert (facts["title"], facts["workspacePaths"], old.listed()) == ("About c", both, set())
        assert (new.listed(), world.texts(chat)) == ({chat}, ["one", "two"])

    cure(world, {"other-workspace": {chat}}, is_moved)
    old.chat("d", "three", "four", workspacePaths=[project], **LATEST)
    assert findings(world) == {}, "the folder was taken out again"


def test_a_chat_that_went_on_in_the_new_bucket_stays(world, project):
    old, new = CurrentHome(world.home, "0" * 16), CurrentHome(world.home, bucket_of([project]))
    chat = old.chat("c", "one", "two", workspacePaths=[project])
    new.chat("d", "three", "four", session=chat, workspacePaths=[project], **LATER)
    assert findings(world) == {}


@posix_only
def test_a_chat_that_the_cli_filed_behind_a_link_stays(world, project):
    (link := world.folder / "link").symlink_to(project)
    for name, folder in (("cli", project), ("ide", str(link))):
        CurrentHome(world.home, bucket_of([folder])).chat(name, "one", "two", workspacePaths=[str(link)])
    assert findings(world) == {}
