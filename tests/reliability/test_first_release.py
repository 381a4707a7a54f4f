"""The real release 0.1.0 cannot harm what this version has written, and what it wrote goes on working."""

import shutil

import pytest

from tests.engine.erase.conftest import holders
from tests.engine.sync.computers import Computer
from tests.support.cline_forks import KiloHome, get_state, put_state
from tests.support.opencode import JsonFilesHome, OpenCodeHome
from tests.support.secrets import GITHUB
from tests.support.world import tree

pytestmark = pytest.mark.slow


@pytest.fixture
def computer(tmp_path, first_release):
    computer = Computer(tmp_path.resolve(), "linux")
    computer.cursor.start("one", "two")
    assert not first_release(computer, "snapshot")
    return computer


def restore_from_the_image(computer):
    computer.cursor.files.database.unlink()
    assert computer.api().restore().applied


def erase_a_chat_that_no_snapshot_has(computer):
    computer.api().erase([computer.cursor.start("three", "four")])


@pytest.mark.parametrize(
    "write",
    [lambda computer: computer.api().snapshot(), restore_from_the_image, erase_a_chat_that_no_snapshot_has],
    ids=["snapshot", "restore", "erase"],
)
def test_it_neither_prunes_nor_undoes_nor_stores(computer, first_release, monkeypatch, write):
    monkeypatch.setattr("backup_tool.engine.restore.saved_images.SMALLEST_IMAGE", 0)
    write(computer)
    before = tree(computer.repo), tree(computer.home)
    for method in ("prune", "undo", "snapshot"):
        assert first_release(computer, method) == "newer-format"
    assert (tree(computer.repo), tree(computer.home)) == before


def test_it_pulls_no_journal_that_it_could_not_undo(computer, first_release, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.restore.saved_images.SMALLEST_IMAGE", 0)
    restore_from_the_image(computer)
    computer.api().push(computer.destination, encrypt=False)
    shutil.rmtree(computer.repo)
    assert first_release(computer, "pull", destination=computer.destination) == "newer-format"
    assert not list(computer.repo.glob("undo/????????????????.json"))


def test_it_imports_no_archive_whose_masks_it_would_not_know(computer, first_release):
    computer.api().archive("latest", file := computer.folder / "chats.tar.zst")
    assert first_release(computer, "import_snapshot", source=file) == "newer-format"


@pytest.mark.parametrize("later_snapshots", [0, 1])
def test_erasing_a_secret_makes_no_chat_look_lost(computer, first_release, later_snapshots):
    chat = computer.codex.start("one", f"Use {GITHUB} for it")
    assert not first_release(computer, "snapshot")
    chatbak = computer.api()
    chatbak.erase(secrets=[secret.id for secret in chatbak.secrets().secrets])
    for _ in range(later_snapshots):
        assert not [change for change in chatbak.snapshot().changes if change.verdict.is_loss]
    assert chatbak.lost() == []
    computer.codex.delete(chat)
    chatbak.restore()
    assert [len(texts) for texts in computer.codex.chats().values()] == [2]


@pytest.mark.parametrize("has_a_database", [False, True])  # with one, it did not even note the files
def test_a_chat_that_it_stored_but_could_not_read_is_found(computer, first_release, has_a_database):
    opencode = JsonFilesHome(computer.home)
    if has_a_database:
        OpenCodeHome(computer.home).chat("newer", "five", "six")
    gone, _ = opencode.chat("gone", "one", "two"), opencode.chat("there", "three", "four")
    assert not first_release(computer, "snapshot")
    opencode.delete(gone)
    computer.api().snapshot()
    assert [change.chat.id for change in computer.api().lost()] == [gone]
    computer.api().restore()
    assert gone in opencode.listed()


def blank_in_files(computer, text):
    for path in computer.home.rglob("*.jsonl"):
        path.write_bytes(path.read_bytes().replace(text.encode(), b""))


def blank_in_rows(computer, text):
    update = "UPDATE cursorDiskKV SET value = replace(value, ?, '') WHERE key GLOB 'bubbleId:*'"
    computer.cursor.files.sql(update, text)


@pytest.mark.parametrize(
    ("name", "blank", "later_snapshots"),
    [("claude", blank_in_files, 0), ("claude", blank_in_files, 1), ("cursor", blank_in_rows, 1)],
)
def test_prune_keeps_its_only_copy_of_a_blanked_reply(computer, first_release, name, blank, later_snapshots):
    app = computer.apps[name]
    chat = app.start("three", "the only copy")
    assert not first_release(computer, "snapshot")
    blank(computer, "the only copy")
    assert not first_release(computer, "snapshot")
    chatbak = computer.api()
    for _ in range(later_snapshots):
        chatbak.snapshot()
    assert chatbak.prune(keep={"last": 1}).removed
    assert [change.chat.id for change in chatbak.lost()] == [chat]
    chatbak.restore()
    assert app.chats()[chat] == ["three", "the only copy"]


def test_a_key_that_only_its_undo_journal_holds_is_listed_and_erased(computer, first_release):
    kilo = KiloHome(computer.home)
    task = kilo.chat("gone", "one", "two")
    assert not first_release(computer, "snapshot")
    settings = {"openAiHeaders": {"X-Proxy": GITHUB}}
    put_state(kilo.database, kilo.extension, get_state(kilo.database, kilo.extension) | settings)
    kilo.delete(task)
    assert not first_release(computer, "restore")
    assert holders(computer, GITHUB)
    chatbak = computer.api()
    [secret] = [each for each in chatbak.secrets().secrets if each.preview.endswith(GITHUB[-4:])]
    assert (secret.snapshots, secret.files[0].startswith("undo journal ")) == (0, True)
    assert not chatbak.erase(secrets=[secret.id]).not_erased
    assert holders(computer, GITHUB) == []
    assert secret.id not in [each.id for each in chatbak.secrets().secrets]
    chatbak.undo()
    assert task not in kilo.entries()
    assert get_state(kilo.database, kilo.extension).items() >= settings.items()
