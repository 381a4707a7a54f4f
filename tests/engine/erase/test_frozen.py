"""The frozen example of an erased repository still means what it did."""

import shutil

from backup_tool.engine.journal import read_journals
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.privacy.projects import Projects
from backup_tool.library.labels import Labels
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from tests.engine.erase.conftest import MASKED, WITH_KEY
from tests.support.secrets import GITHUB
from tests.support.world import PROJECT

FIRST_ID = "0523e8a9"


def test_its_record_and_its_replacements_are_understood(world):
    shutil.copytree(PROJECT / "fixtures/repository-1-erased", world.repo)
    world.run("verify", "--deep")
    assert world.chats("--snapshot", FIRST_ID).keys() == {"leaky", "other"}
    assert world.texts("leaky", "--snapshot", FIRST_ID)[0] == MASKED
    with Repository.open(world.repo, world.folder / "cache", Access.READ) as repository:
        exclusions, (journal,) = Exclusions(repository), read_journals(repository)
        assert exclusions.ids_in("claude-code") == {"private", "client"}
        assert exclusions.values_in(WITH_KEY.encode()) == {GITHUB.encode()}
        assert "/p/client/web" in Projects(digests=exclusions.projects_at(0))
        assert (journal.marks, {key.id for key in journal.chats(repository.reader)}) == ({"done"}, {"other"})
        assert Labels(repository).nicknames == {}
        assert repository.provenance.erasing.done == {exclusions.erasures[0].id}
