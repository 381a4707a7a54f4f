import shutil

import pytest

from backup_tool import Chatbak
from tests.support.world import PROJECT, tree, write


def labels(world, *args):
    return {name: (chat["nickname"], chat["tags"]) for name, chat in world.chats(*args).items()}


def test_a_nickname_works_wherever_a_chat_does(world, claude):
    claude.chat("abc", "one", "two")
    files = tree(world.home)
    world.run("nickname", "ab", "Login bug")
    assert tree(world.home) == files
    world.snapshot()
    claude.delete("abc")
    assert world.texts("login-bug") == world.texts("Login Bug", "--snapshot", "latest") == ["one", "two"]
    assert len(world.json("diff", "--chat", "login-bug")["messages"]) == 2
    assert world.json("dismiss", "login-bug")["applied"]
    assert world.json("forget", "login-bug", "--dry-run")["chats"][0]["id"] == "abc"
    assert world.restore("--chat", "login-bug") == {"abc": "restore"}
    world.run("nickname", "login-bug", "--remove")
    assert world.json("nickname")["chats"] == []


def test_a_nickname_is_unique_and_plain(world, claude):
    claude.chat("first")
    claude.chat("second")
    world.run("nickname", "first", "taken")
    for name in ("TAKEN", "first", "codex:x", "a;b", "\x1b[31m", " ", "x" * 101):
        world.run("nickname", "second", name, code=2)
    assert labels(world) == {"first": ("taken", []), "second": (None, [])}
    claude.delete("first")
    assert world.json("nickname", "second", "taken")["chats"][0]["nickname"] == "taken"


def test_tags_one_by_one_and_in_bulk(world, claude):
    for name, project in (("a", "/p/shop"), ("b", "/p/shop"), ("c", "/p/blog")):
        claude.chat(name, project=project)
    assert world.json("tag", "add", "a", "Bug", "#größe")["changed"] == 1
    assert world.json("tag", "add", "bug", "--project", "shop")["changed"] == 1
    assert world.json("tag", "list")["tags"] == [{"tag": "bug", "chats": 2}, {"tag": "größe", "chats": 1}]
    assert set(world.chats("--tagged")) == {"a", "b"}
    world.run("tag", "add", "x", "--chat", "b", "--chat", "c")
    world.run("tag", "remove", "bug", "--tagged")
    assert labels(world) == {"a": (None, ["größe"]), "b": (None, ["x"]), "c": (None, ["x"])}
    world.run("tag", "add", "a", code=2)


def test_a_chat_beside_a_filter_is_not_taken_for_a_tag(world, claude):
    claude.chat("3f2a91c4-77")
    claude.chat("other")
    assert "names a chat" in world.run("tag", "add", "3f2a91c4", "bug", "--project", "api", code=2).err
    assert world.json("tag", "add", "#3f2a91c4", "bug", "--project", "api")["changed"] == 2


def test_a_label_that_is_refused_makes_no_repository(world, claude):
    claude.chat("a")
    world.run("tag", "add", "typo", "bug", code=1)
    world.run("nickname", "a", "no;good", code=2)
    assert not world.repo.exists()


def test_the_edits_of_two_machines_merge(world, claude, clock):
    claude.chat("a")
    claude.chat("b")
    world.run("tag", "add", "a", "old")
    shutil.copytree(world.repo, other := world.folder / "other")
    here, there = Chatbak(world.repo, world.home), Chatbak(other, world.home)
    here.set_nickname("a", "best")
    here.add_tags("here", "a")
    there.remove_tags("old", "a")
    there.add_tags("there", "a")
    there.add_tags("there", "b")
    there.set_nickname("b", "best")
    shutil.copytree(other / "labels", world.repo / "labels", dirs_exist_ok=True)
    shutil.copytree(world.repo / "labels", other / "labels", dirs_exist_ok=True)
    merged = {"a": ("best", ["here", "there"]), "b": ("best-2", ["there"])}
    assert labels(world) == labels(world, "--repo", other) == merged
    here.set_nickname("best", None)
    assert labels(world)["b"][0] == "best-2"


def test_labels_come_back_on_a_new_machine(world, claude):
    claude.chat("a")
    world.snapshot()
    world.run("nickname", "a", "mine")
    world.run("tag", "add", "a", "keep")
    (new := world.folder / "new").mkdir()
    assert labels(world, "--home", new) == {"a": ("mine", ["keep"])}


def test_a_label_makes_no_repository_where_one_is_unplugged(world, claude):
    claude.chat("a")
    world.snapshot()
    shutil.rmtree(world.repo)
    world.run("tag", "add", "a", "x", code=10)


@pytest.fixture
def frozen(world, claude):
    claude.chat("first")
    claude.chat("second")
    world.snapshot()
    shutil.copytree(PROJECT / "fixtures/labels-1", world.repo / "labels")
    return sorted((world.repo / "labels").iterdir())


def test_the_frozen_labels_of_format_1_still_open(world, frozen):
    assert labels(world) == {"first": ("login-bug", ["auth"]), "second": (None, ["auth", "café"])}


def test_a_damaged_or_newer_document(world, frozen):
    write(frozen[0], "{")
    assert "is damaged" in world.json("chats")["warnings"][0]
    assert frozen[0].name in world.json("verify", code=4)["problems"][0]["message"]
    write(frozen[0], {"format": 2})
    assert world.json("chats", code=1)["error"]["code"] == "newer-format"
