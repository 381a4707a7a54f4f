"""Naming a chat by its title, and a date by its age."""

import time

import pytest

from tests.support.secrets import GITHUB

TITLES = {
    "c1": "Fix the login race",
    "c2": "Fix the login race again",
    "c3": "Crème brûlée, as in c1 and 3f2a91c4",
    "c4": "cursor: why so slow",
}


@pytest.fixture
def titled(claude):
    for chat, title in TITLES.items():
        claude.chat(chat)
        claude.rename(chat, title)


def shown(world, name):
    return world.json("show", name)["chat"]["id"]


def test_a_title_or_a_unique_part_names_a_chat_after_ids_and_nicknames(world, titled):
    names = ("fix the LOGIN  race", "again", "creme brulee", "cursor: why", "c1")
    assert [shown(world, name) for name in names] == ["c1", "c2", "c3", "c4", "c1"]
    world.run("nickname", "brulee", "again")
    assert shown(world, "again") == "c3"
    for name in ("3f2a91c4", " "):
        assert world.json("show", name, code=1)["error"]["code"] == "not-found"


def test_errors_list_the_candidates_or_the_nearest_titles(world, claude, titled):
    claude.rename("c2", f"Fix the login\nwith {GITHUB}")
    error = world.json("show", "login", code=1)["error"]
    assert (error["code"], error["hint"].count("\n"), GITHUB in error["hint"]) == ("ambiguous", 2, False)
    assert "\n  claude-code:c1 Fix the login race" in error["hint"]
    error = world.json("show", "logn rase", code=1)["error"]
    assert (error["code"], error["hint"].splitlines()[1]) == (
        "not-found",
        "  claude-code:c1 Fix the login race",
    )
    assert "nearest" not in world.run("show", "zeppelin", code=1).err


def test_commands_that_write_say_which_chat_they_took(world, claude, titled):
    world.snapshot()
    claude.delete("c2")
    for command in (
        ("tag", "add", "again", "bug"),
        ("export", "again", "--to", world.folder / "out"),
        ("archive", "latest", world.folder / "a.tar.zst", "--chat", "again"),
        ("dismiss", "again"),
        ("restore", "--chat", "again", "--yes"),
    ):
        result = world.run(*command)
        assert TITLES["c2"] in result.out + result.err, command
    assert claude.paths["c2"].exists()


def test_erase_and_forget_take_no_title(world, claude, titled):
    world.snapshot()
    claude.delete("c2")
    for command in ("erase", "forget"):
        assert "no title" in world.run(command, TITLES["c2"], "--yes", code=1).err
    assert list(world.lost()) == ["c2"]


def test_dates_by_their_age(world, claude):
    year, month, day, *_ = time.localtime()
    for chat, days in (("old", 8), ("recent", 3), ("yesterday", 1)):
        claude.clock = int(time.mktime((year, month, day - days, 12, 0, 0, 0, 0, -1)))
        claude.chat(chat, "walrus")
    assert list(world.chats("--since", "7d")) == list(world.chats("--since", "1w")) == ["yesterday", "recent"]
    assert list(world.chats("--since", "Yesterday", "--until", "yesterday")) == ["yesterday"]
    assert (list(world.chats("--until", "7d")), world.chats("--since", "today")) == (["old"], {})
    assert len(world.json("search", "walrus", "--since", "9999w")["hits"]) == 3
    world.run("chats", "--since", "7x", code=2)


def test_a_word_in_one_title_that_starts_another_id_names_neither(world, claude):
    claude.chat("404e91c4")
    claude.chat("b7e05d12")
    world.snapshot()
    assert shown(world, "404") == "404e91c4"
    claude.rename("b7e05d12", "The 404 page, as in ses_4Fq9 and agent-a1b2c3d4")
    world.snapshot()
    for command in (("restore", "--overwrite", "--chat"), ("erase",)):
        assert world.json(*command, "404", "--yes", code=1)["error"]["code"] == "ambiguous"
    assert shown(world, "404e") == shown(world, "claude-code:404") == "404e91c4"
    for absent in ("ses_4Fq9", "agent-a1b2c3d4"):
        assert world.json("show", absent, code=1)["error"]["code"] == "not-found"


def test_the_title_of_an_unsaved_or_present_chat_does_not_name_one_with_a_longer_title(world, claude, titled):
    world.snapshot()
    claude.chat("new")
    claude.rename("new", "Race again")
    claude.say("c2", "newer words", "that must stay")
    world.run("restore", "--chat", "Race again", "--overwrite", "--yes", code=1)
    world.run("archive", "latest", world.folder / "a.tar.zst", "--chat", "Race again", code=1)
    assert "that must stay" in world.texts("c2")
    claude.delete("c2")
    world.run("dismiss", TITLES["c1"], code=1)
    assert list(world.lost()) == ["c2"]


@pytest.mark.parametrize("how", ["forget c3 --yes", "erase c3 --yes", "ignore /p/api"])
def test_a_withdrawn_title_is_neither_taken_nor_offered(world, claude, titled, how):
    claude.chat("other", project="/p/other")
    world.snapshot()
    claude.delete("c3")
    world.run(*how.split())
    for command in (("show",), ("restore", "--dry-run", "--chat")):
        for name in ("creme brulee", "creme brule x"):
            assert "brûlée" not in world.run(*command, name, code=1).err
