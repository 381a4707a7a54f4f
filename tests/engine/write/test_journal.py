import shutil

from backup_tool.engine.journal import read_journals
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system import jsontext, records
from tests.support.world import PROJECT


def as_stored(value):
    return jsontext.loads(jsontext.dumps(records.encode(value)))


def test_the_frozen_journals_are_written_back_with_the_same_members(world):
    shutil.copytree(PROJECT / "fixtures/repository-1-full", world.repo)
    kinds, rows = set(), 0
    with Repository.open(world.repo, world.folder / "cache", Access.READ) as repository:
        reader = repository.reader
        for journal in read_journals(repository):
            document = read_document(world.repo / f"undo/{journal.document}.json")
            assert as_stored(journal.header) | {"format": 1} == document
            changes = as_stored(journal.changes(reader))
            assert changes == list(reader.records(journal.header.steps))
            assert as_stored(list(journal.rows(reader))) == list(reader.records(journal.header.rows))
            kinds.update(change["kind"] for change in changes)
            rows += len(list(journal.rows(reader)))
    assert kinds == {"file", "database", "rows"}
    assert rows


def test_a_journal_with_a_wrong_member_stops_only_undo(world, claude):
    claude.chat("c")
    world.snapshot()
    claude.delete("c")
    world.restore()
    (path,) = (path for path in (world.repo / "undo").iterdir() if path.name.count(".") == 1)
    write_document(path, read_document(path) | {"sequence": "first"})
    error = world.run("undo", "--yes", code=None).err
    assert path.name in error
    assert "sequence" in error
    assert "c" in world.chats("--snapshot", "now")
    claude.delete("c")
    assert world.restore() == {"c": "restore"}
