"""Erasing a project that sync has spread over two computers."""

import pytest

from backup_tool.engine.history.matches import digest
from backup_tool.model.places import comparable_path
from tests.reliability.model.markers import traces_in
from tests.support.world import tree

pytestmark = pytest.mark.slow


def test_a_chat_has_not_moved_just_because_another_computer_has_it_elsewhere(laptop, desktop):
    chat = laptop.claude.start("mark00001z", "an answer")
    for computer in (laptop, desktop, desktop, laptop):
        computer.sync()
    laptop.claude.delete(chat)
    assert [each.id for each in laptop.api().erase(projects=[str(laptop.project)]).chats] == [chat]
    assert not traces_in(laptop.repo)


def test_the_digests_of_its_clones_and_their_remote_go_too(laptop, desktop):
    def digests(name):
        folders = (comparable_path(str(computer.home / name)) for computer in (laptop, desktop))
        return [digest(text).encode() for text in (*folders, f"example.com/{name}")]

    for name in ("merger", "blog"):
        desktop.clone(name, f"https://example.com/{name}")
        laptop.claude.start(name, "an answer", project=laptop.clone(name, f"https://example.com/{name}"))
    for computer in (laptop, desktop, desktop):
        computer.sync()
    laptop.api().erase(projects=[str(laptop.home / "merger")])
    for computer in (laptop, desktop):
        computer.sync()
        computer.api().erase()
        computer.sync()
    for folder in (laptop.repo, desktop.repo, laptop.destination):
        told = b"".join(data for name, data in tree(folder).items() if "matches/" in name)
        assert [each in told for each in digests("merger") + digests("blog")] == [False] * 3 + [True] * 3


def test_a_quick_snapshot_arrives_whose_image_has_a_chat_that_it_does_not_list(laptop, desktop, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)
    chat, other = laptop.cursor.start("mark00001z", "an answer"), laptop.cursor.start("one", "two")
    laptop.sync()
    desktop.sync()
    desktop.api().erase([chat])
    laptop.cursor.delete(chat)
    laptop.cursor.say(other, "three", "four")
    laptop.sync()
    desktop.sync()
    assert not traces_in(desktop.repo)
    assert desktop.cursor.chats()[other] == ["one", "two", "three", "four"]


def test_a_prune_comes_between_a_killed_pull_and_its_erasing(laptop, desktop, monkeypatch):
    chat = laptop.cursor.start("one", "two")
    laptop.sync()
    desktop.sync()
    desktop.api().erase([chat])
    for draft in ("mark00001z", ""):
        laptop.cursor.files.put(f"checkpointId:{chat}:1", {"draft": draft})
        laptop.api().snapshot()
    laptop.sync()
    with monkeypatch.context() as patch:
        patch.setattr("backup_tool.engine.offsite.pull.erase_from_arrivals", lambda _: None)
        desktop.api().pull(desktop.destination)
    assert desktop.api().prune(keep={"last": 1}).reduced
    desktop.api().erase()
    assert not traces_in(desktop.repo)


def test_a_reduced_snapshot_arrives_with_the_blobs_of_an_erased_chat(laptop, desktop):
    chat = laptop.cursor.start("mark00001z", "an answer")
    laptop.cursor.start("one", "two")
    laptop.api().snapshot()
    laptop.cursor.delete(chat)
    laptop.api().snapshot()
    laptop.api().restore()
    laptop.api().snapshot()
    laptop.sync()
    desktop.sync()
    desktop.api().erase([chat])
    laptop.api().prune(keep={"last": 1})
    (reduced,) = (each.id for each in laptop.api().snapshots() if each.is_reduced)
    laptop.api().unpack(reduced, laptop.folder / "kept")
    assert traces_in(laptop.folder / "kept")
    laptop.sync()
    desktop.sync()
    assert not traces_in(desktop.repo)
