"""The frozen examples of optional members, and of what a machine remembers, still mean what they did."""

import json
import shutil

import pytest

from backup_tool.engine.offsite.link import Link, folder_of_links, remembered_address
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.schedule import Schedule, Timing
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import UnknownStore
from tests.reliability.test_frozen import FIXTURES, assert_refused_as_newer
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


def test_the_masked_archive_is_imported_as_masked(world):
    name = world.json("import", FIXTURES / "archive-1-masked.tar.zst")["id"]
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
