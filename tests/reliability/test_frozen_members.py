"""The frozen examples of optional members, and of what a machine remembers, still mean what they did."""

import json
import shutil
from dataclasses import fields

import pytest
from msgspec.inspect import DataclassType, StructType, multi_type_info

from backup_tool.engine import journal
from backup_tool.engine.archive.contents import MANIFEST, Contents
from backup_tool.engine.offsite.link import Link, folder_of_links, remembered_address
from backup_tool.engine.privacy.exclusions import Erasure, Exclusions
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.schedule import Schedule, Timing
from backup_tool.engine.sync.state import SyncState
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.model.chat import Chat
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import FileEntry, Manifest, UnknownStore
from backup_tool.repo.provenance import Erasing
from backup_tool.repo.repository import Repository
from tests.reliability.test_frozen import FIXTURES, assert_refused_as_newer
from tests.support.archives import members
from tests.support.claude_code import append
from tests.support.client_project import places_with
from tests.support.world import linux_only, tree, write

MASKED = f"Deploy it with {'*~' * 20} please"
PRIVATE, OTHER = "the private prompt of a client", "a prompt that stays"


@pytest.fixture
def context(world):
    shutil.copytree(FIXTURES / "repository-2-private", world.repo)
    return world.api()._context


@pytest.fixture
def left_out(world, claude, context):
    """The memory of an ignored chat of which only a prompt is left on disk."""
    write(world.config, 'ignore = ["/p/client"]')
    claude.chat("ours")
    append(claude.root / "history.jsonl", {"display": PRIVATE}, {"display": OTHER})
    return shutil.copytree(FIXTURES / "left-out-1", context.run_folder / "left out")


def make_newer(path):
    write_document(path, read_document(path) | {"format": 3})
    return path


def names_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(names_in, value.values()))
    return set().union(*map(names_in, value)) if isinstance(value, list) else set()


@pytest.mark.slow
def test_every_stored_member_is_in_a_frozen_example(world):
    """A member that is added to a format needs a new example."""
    stored = [json.loads(path.read_bytes()) for path in FIXTURES.rglob("*.json")]
    stored.append(json.loads(members(FIXTURES / "archive-2.tar.zst")[MANIFEST]))
    for example in FIXTURES.glob("repository-*"):
        folder = shutil.copytree(example, world.folder / example.name)
        with Repository.open(folder, world.folder / "cache", Access.READ) as repository:
            tables = [t for j in journal.read_journals(repository) for t in (j.header.steps, j.header.rows)]
            tools = [tool for manifest in repository.manifests for tool in manifest.tools.values()]
            tables += (table for tool in tools for table in (tool.files, tool.catalogue) if table)
            stored += (record for table in tables for record in repository.reader.records(table))

    def declared(kind):
        is_object = isinstance(kind, DataclassType | StructType)
        found = {field.encode_name for field in kind.fields} if is_object else set()
        inner = [field.type for field in getattr(kind, "fields", ())] + list(getattr(kind, "types", ()))
        inner += (getattr(kind, name) for name in ("item_type", "value_type") if hasattr(kind, name))
        return found.union(*map(declared, inner))

    kinds = (Manifest, FileEntry, Erasing, Contents, Link, RunRecord, Schedule, SyncState)
    kinds += (journal.JournalHeader, journal.ChangeRecord, journal.RowRecord)
    names = {field.name for field in fields(Chat)}.union(*map(declared, multi_type_info(kinds)))
    names |= Erasure("", 0, "").to_json().keys()
    assert names - names_in(stored) == set()


def test_a_chat_that_was_seen_in_an_erased_project_counts_as_erased(world, context):
    shutil.copytree(FIXTURES / "erasures-1", world.repo / "erasures", dirs_exist_ok=True)
    with context.repository(Access.READ) as repository:
        assert Exclusions(repository).found == {("cursor", "theirs"): 1767590064000}


def test_the_optional_members_of_manifests_files_and_erasures(world, context):
    world.run("verify", "--deep")
    with context.repository(Access.READ) as repository:
        by_reason = {manifest.reason: manifest for manifest in repository.manifests}
        claude = by_reason["manual"].tools["claude-code"]
        assert by_reason["before-overwrite"].overwritten == [("claude-code", "kept")]
        assert by_reason["imported"].masked
        assert claude.unknown == (UnknownStore(".claude", "new.db"),)
        assert claude.withheld
        assert "/p/client/web" in Projects(digests=claude.ignored)
        files = SnapshotTables(repository).files(by_reason["manual"], "cursor")
        (image,) = (file for file in files if file.path.endswith("globalStorage/state.vscdb"))
        assert image.filter
        assert image.check.is_of_this_image
        assert Exclusions(repository).moved_out_in("claude-code") == {"moved"}
    assert world.texts("kept", "--snapshot", by_reason["before-overwrite"].id)[-2:] == ["five", "six"]


@pytest.mark.parametrize("example", ["archive-1-masked.tar.zst", "archive-2.tar.zst"])
def test_a_masked_archive_is_imported_as_masked(world, example):
    name = world.json("import", FIXTURES / example)["id"]
    assert world.texts("leaky", "--snapshot", name) == [MASKED, "done"]
    assert read_document(world.repo / f"snapshots/{name}.json")["masked"]


def test_the_notes_of_a_destination_after_an_erasure(context):
    shutil.copytree(FIXTURES / "destination-notes-1-erased", folder_of_links(context))
    link = Link.load(context, remembered_address(context))
    assert link.erased == {path.stem for path in context.repo_path.glob("erasures/*")}
    assert (link.other_parts, link.unfetched) == ({"2f8de2c6c6614aff"}, {"snapshots/94b787e7a49edaaf.json"})


def test_the_record_of_runs(world, context):
    path = write(context.run_folder / "record.json", (FIXTURES / "run-record-1.json").read_bytes())
    record = RunRecord.load(context)
    assert (set(record.successes), record.last_quick) == ({"claude-code", "cursor"}, 1798731002988)
    assert_refused_as_newer(world, make_newer(path).name, "status")


def test_newer_notes_of_a_destination_or_a_newer_erasure_are_refused(world, context):
    folder = shutil.copytree(FIXTURES / "destination-notes-1-erased", folder_of_links(context))
    assert_refused_as_newer(world, make_newer(min(folder.iterdir())).name, "status")
    shutil.rmtree(folder)
    assert_refused_as_newer(world, make_newer(min(world.repo.glob("erasures/*"))).name, "chats")


def test_the_memory_of_an_ignored_chat_keeps_its_prompt_out(world, left_out):
    world.snapshot()
    assert places_with(world, OTHER)
    assert not places_with(world, PRIVATE)


def test_a_newer_memory_is_refused_and_not_overwritten(world, left_out):
    write(left_out / "claude-code.json", {"format": 2})
    before = tree(left_out)
    assert_refused_as_newer(world, "claude-code.json", "snapshot")
    assert tree(left_out) == before


def test_a_schedule_is_written_in_the_format_that_the_first_release_refuses(world):
    schedule = Schedule.load(FIXTURES / "schedule-2/schedule.json")
    assert (schedule.timing, schedule.repo) == (Timing("day", 22, 30, 5), "/mnt/backup/chatbak")
    schedule.save(path := world.api()._context.schedule_path)
    assert read_document(path)["format"] == 2


@linux_only
@pytest.mark.slow
def test_the_record_of_a_lifted_age_limit_takes_it_back(world, claude, programs):
    claude.chat("ours")
    world.run("setup", "--yes")
    settings, path = claude.root / "settings.json", world.api()._context.schedule_path
    record = read_document(FIXTURES / "schedule-2/app-settings.json")
    record["edits"][0]["file"] = str(settings)
    write_document(path := path.with_name("app-settings.json"), record | {"format": 2})
    assert_refused_as_newer(world, path.name, "schedule", "remove")
    write_document(path, record)
    world.run("schedule", "remove")
    assert json.loads(settings.read_bytes())["cleanupPeriodDays"] == 45
