"""Where the chats of another computer's project are filed."""

import pytest

from tests.support.world import tree

pytestmark = pytest.mark.slow


def test_a_clone_of_the_same_remote_is_found_anywhere_in_the_home(laptop, desktop):
    theirs = laptop.clone("work/api", "https://ada:a-token@Example.com/team/api.git") / "server"
    theirs.mkdir()
    desktop.clone("work/api", "git@example.com:team/another.git")
    ours = desktop.clone("src/team/backend", "git@example.com:team/api")
    chat = laptop.claude.start("one", "two", project=theirs)
    laptop.sync()
    desktop.sync()
    assert desktop.claude.project_of(chat) == str(ours / "server")
    told = b"".join(tree(laptop.repo / "matches").values())
    assert told
    assert not any(word in told for word in (b"a-token", b"example", b"work"))


def test_a_clone_in_the_usual_place_is_preferred(laptop, desktop):
    theirs = laptop.clone("work/api", "https://example.com/api")
    ours, other = (desktop.clone(path, "https://example.com/api") for path in ("work/api", "api"))
    desktop.claude.start("own", "o", project=other)
    chat = laptop.claude.start("one", "two", project=theirs)
    laptop.sync()
    desktop.sync()
    assert desktop.claude.project_of(chat) == str(ours)


def test_a_mapping_is_remembered_until_it_is_withdrawn(laptop, desktop):
    def arrives_in(project, **options):
        chat = laptop.claude.start(project, "an answer", project=project)
        laptop.sync()
        desktop.sync(**options)
        return desktop.claude.project_of(chat)

    assert arrives_in("D:\\src\\a", mapping={"D:/src": str(desktop.home)}) == str(desktop.home / "a")
    assert arrives_in("D:\\src\\b") == str(desktop.home / "b")
    assert arrives_in("D:\\src\\c", mapping={"D:/src": ""}) == "D:\\src\\c"


def test_a_mapping_on_one_computer_serves_both_ways(laptop, desktop):
    first = laptop.claude.start("one", "two")
    laptop.sync()
    desktop.sync(mapping={str(laptop.project): "/srv/shop"})
    desktop.claude.say(first, "three", "four")
    second = desktop.claude.start("five", "six", project="/srv/shop")
    desktop.sync()
    assert laptop.merged() == {first: "restore", second: "restore"}
    assert laptop.claude.project_of(first) == laptop.claude.project_of(second) == str(laptop.project)


def test_a_project_that_was_relinked_here_stays_there(laptop, desktop, chat):
    moved = desktop.project.rename(desktop.home / "moved")
    desktop.api().relink(desktop.project, moved)
    laptop.claude.say(chat, "five", "six")
    laptop.sync()
    assert desktop.merged() == {chat: "restore"}
    assert desktop.claude.project_of(chat) == str(moved)


def test_one_chat_that_was_moved_does_not_draw_its_projects_new_chats_after_it(laptop, desktop, tmp_path):
    project, other = (tmp_path.resolve() / name for name in ("on both", "other"))
    for folder in (project, other):
        folder.mkdir()
    laptop.claude.start("moved", "m", project=project)
    laptop.sync()
    desktop.sync()
    desktop.api().relink(project, other)
    for text in ("second", "third"):
        laptop.claude.start(text, "stays", project=project)
        desktop.claude.start(text, "stays", project=project)
    chat = laptop.claude.start("new", "n", project=project)
    laptop.sync()
    desktop.sync()
    assert desktop.claude.project_of(chat) == str(project)


def test_a_home_that_is_a_clone_of_dotfiles_moves_no_project(laptop, desktop):
    laptop.clone("", "https://example.com/dotfiles")
    desktop.clone("dotfiles", "https://example.com/dotfiles")
    chat = laptop.claude.start("one", "two")
    laptop.sync()
    desktop.sync()
    assert desktop.claude.project_of(chat) == str(desktop.project)
