"""Homes that the real clients wrote."""

import json
import shutil

import pytest

from tests.support.doctor import findings
from tests.support.world import dump, tree

AS_FILES = pytest.mark.parametrize("expected", ["claude-code", "codex"], indirect=True)
"""The others come back as rows, or with a new date."""


@pytest.fixture(params=["claude-code", "codex", "gemini", "opencode"])
def expected(request, world, shared):
    sample = shared / "samples" / request.param
    for name, data in tree(sample / "home").items():
        (world.home / name).parent.mkdir(parents=True, exist_ok=True)
        (world.home / name).write_bytes(data)
    return json.loads((sample / "expected.json").read_bytes())["chats"]


@pytest.mark.parametrize("where", ["now", "latest"])
def test_they_read_as_expected(world, expected, where):
    assert world.snapshot()["warnings"] == []
    found = world.chats("--snapshot", where)
    assert found.keys() == {chat["id"] for chat in expected}
    for chat in expected:
        ours, messages = found[chat["id"]], world.json("show", chat["id"], "--snapshot", where)["messages"]
        assert [message["text"] for message in messages if message["role"] == "user"] == chat["user_prompts"]
        assert (ours["prompts"], ours["messages"]) == (len(chat["user_prompts"]), len(messages))
        assert (ours["title"], ours["project"]) == (chat["title"], chat["project"])
        assert (ours["archived"], ours["listed"], ours["damage"]) == (chat.get("archived", False), True, None)
        if "may report no" not in chat.get("note", ""):
            assert (ours["parent"], ours["relation"]) == (chat["parent"], chat["relation"])


@pytest.mark.slow
def test_doctor_finds_no_damage_in_them(world, expected):
    assert findings(world, "--kind=corrupt", "--kind=damaged", "--kind=transcript-only") == {}


@AS_FILES
def test_each_chat_comes_back_with_its_own_files(world, expected):
    whole = world.state()
    world.snapshot()
    for chat in expected:
        for name in chat["files"]:
            (world.home / name).unlink()
        assert world.restore("--chat", chat["id"])[chat["id"]] == "restore"
        assert world.state() == whole


@AS_FILES
def test_a_wiped_home_comes_back_without_its_secrets(world, expected):
    whole = world.state()
    world.snapshot()
    shutil.rmtree(next(world.home.glob(".c*/")))
    assert world.restore().keys() == {chat["id"] for chat in expected}
    restored = world.state()
    assert all(restored[name] == whole[name] for chat in expected for name in chat["files"])
    assert ".codex/config.toml" not in restored
    for database in world.home.glob(".codex/*.sqlite"):
        before = whole[f".codex/{database.name}"]
        of_no_chat = {name: set() for name in ("backfill_state", "thread_sections") if name in before}
        assert dump(database) == before | of_no_chat


@pytest.mark.parametrize("expected", ["claude-code", "codex", "gemini"], indirect=True)
def test_a_transcript_in_which_nothing_reads_is_a_warning(world, expected):
    (path,) = (world.home / name for name in expected[0]["files"] if name.endswith(".jsonl"))
    path.write_bytes(path.read_bytes().replace(b"\n", b",\n"))
    assert [str(path) in warning for warning in world.snapshot()["warnings"]] == [True]


@pytest.mark.slow
def test_each_chat_travels_alone_in_an_archive(world, expected):
    world.snapshot()
    for number, chat in enumerate(expected):
        file, home = world.folder / f"{number}.tar.zst", world.folder / f"home {number}"
        there = ("--home", home, "--repo", world.folder / f"repo {number}")
        home.mkdir()
        world.run("archive", "latest", file, "--chat", chat["id"])
        world.run("import", file, *there)
        assert world.restore("latest", *there)[chat["id"]] == "restore"
        assert world.texts(chat["id"], "--snapshot", "now", *there) == world.texts(chat["id"])
