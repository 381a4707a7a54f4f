"""`erase` cannot be undone, so it takes what was named and shown, and nothing else."""

import json

import pytest

from tests.engine.erase.conftest import PRIVATE, erase, holders
from tests.support.claude_code import append
from tests.support.gemini import GeminiHome
from tests.support.world import mostly_slow, tree, write

soak = pytest.mark.soak


@pytest.mark.parametrize("name", mostly_slow(["", " "]))
def test_an_empty_project_name_means_no_project(world, claude, name):
    claude.chat("own")
    world.snapshot()
    files = tree(world.repo)
    assert "is empty" in world.run("erase", "--project", name, "--yes", code=2).err
    assert tree(world.repo) == files


@pytest.mark.slow
def test_a_name_that_several_projects_have_is_refused(world, claude):
    claude.chat("theirs", project="/client/app")
    claude.chat("own", project="/mine/app")
    world.snapshot()
    assert "/client/app, /mine/app" in world.run("erase", "--project", "app", "--yes", code=1).err
    assert "the project /client/app," in world.run("erase", "--project", "/client/app", "--dry-run").out


@soak
def test_a_name_that_is_also_a_folder_here_is_refused(world, claude, monkeypatch):
    monkeypatch.chdir(world.folder)
    claude.chat("below", project=str(world.folder / "app/web"))
    claude.chat("elsewhere", project="/mine/app")
    world.snapshot()
    assert "Several projects" in world.run("erase", "--project", "app", "--yes", code=1).err
    assert [chat["id"] for chat in erase(world, "--project", "./app")["chats"]] == ["below"]


@soak
def test_a_folder_that_differs_in_case_stays_where_case_counts(world, claude):
    claude.chat("theirs", project="/p/client")
    claude.chat("own", project="/p/Client")
    world.snapshot()
    for system, expected in (("linux", {"theirs"}), ("macos", {"theirs", "own"})):
        plan = world.api(os=system).erase(projects=["/p/client"], dry_run=True)
        assert {chat.id for chat in plan.chats} == expected


@soak
def test_a_project_is_erased_with_the_prompts_of_its_other_folders(world, claude, monkeypatch):
    client = world.folder / "client"
    claude.chat("theirs", project=str(client / "app"))
    claude.chat("own")
    append(claude.root / "history.jsonl", {"display": "Call Initech", "project": str(client / "web")})
    world.snapshot()
    monkeypatch.chdir(world.home)
    erase(world, "--project", "../client")
    assert holders(world, "Initech") == []


@soak
def test_an_erased_nickname_does_not_become_the_start_of_another_id(world, claude):
    claude.chat("private", *PRIVATE)
    claude.chat("db41c07e-0000-4000-8000-000000000001")
    world.snapshot()
    world.run("nickname", "private", "db")
    erase(world, "db")
    assert "at least 8" in world.run("erase", "db", "--yes", code=2).err
    assert len(erase(world, "db41c07e")["chats"]) == 1


@soak
def test_another_apps_chat_with_the_same_id_stays(world, claude, cursor):
    claude.chat("same", *PRIVATE)
    cursor.chat("same", "one", "two")
    world.snapshot()
    assert [chat["tool"] for chat in erase(world, "claude-code:same")["chats"]] == ["claude-code"]
    assert world.texts("cursor:same", "--snapshot", "latest") == ["one", "two"]


@soak
@pytest.mark.parametrize("is_saved_since", [True, False])
def test_a_chat_that_has_moved_out_of_the_project_stays(world, claude, is_saved_since):
    claude.chat("theirs", *PRIVATE, project="/p/client")
    claude.chat("moved", "our own words", "two", project="/p/client")
    write(claude.paths["theirs"].with_name("memory") / "MEMORY.md", "Initech likes tabs")
    first = world.snapshot()["id"]
    claude.delete("moved")
    claude.chat("moved", "our own words", "two", project="/p/own")
    if is_saved_since:
        world.snapshot()
    assert [chat["id"] for chat in erase(world, "--project", "/p/client")["chats"]] == ["theirs"]
    assert holders(world, "Initech") == []
    for snapshot in (first, "latest"):
        assert world.texts("moved", "--snapshot", snapshot) == ["our own words", "two"]


@soak
def test_a_folder_that_only_looks_like_the_projects_stays(world):
    GeminiHome(world.home, slug="client", project="/p/client").chat("theirs", *PRIVATE)
    write(world.home / ".gemini/tmp/p-client/.project_root", "/home/p-client")
    write(world.home / ".gemini/tmp/p-client/memory/MEMORY.md", "our own words")
    world.snapshot()
    erase(world, "--project", "/p/client")
    assert holders(world, "our own words")


def save_checkpoint(gemini, tag, *texts):
    turns = [("user", "<session_context>\nA folder.\n</session_context>")]
    turns += ((("user", "model")[number % 2], text) for number, text in enumerate(texts))
    history = [{"role": role, "parts": [{"text": text}]} for role, text in turns]
    write(gemini.folder / f"checkpoint-{tag}.json", json.dumps({"history": history}, indent=2))


@soak
def test_a_checkpoint_goes_with_the_chat_that_it_was_saved_from(world):
    gemini, prompt = GeminiHome(world.home), "Что нового?"
    private = gemini.chat("private", prompt, "Initech!", "more", "and more")
    gemini.chat("other", "one", "two")
    save_checkpoint(gemini, "theirs", prompt, "Initech!")
    save_checkpoint(gemini, "alike", prompt, "our own words")
    world.snapshot()
    assert str(gemini.folder / "checkpoint-theirs.json") in erase(world, private)["still_on_disk"]
    save_checkpoint(gemini, "again", prompt, "Initech!", "more", "and more")
    world.snapshot()
    assert holders(world, "Initech") == []
    assert holders(world, "our own words")
    save_checkpoint(gemini, "theirs", "a new question", "a new answer")
    world.snapshot()
    assert holders(world, "a new answer")


@soak
def test_a_checkpoint_that_has_other_words_too_is_named(world):
    gemini = GeminiHome(world.home)
    private = gemini.chat("private", "Что нового?", "Initech!")
    save_checkpoint(gemini, "resumed", "Что нового?", "Initech!", "and now", "our own words")
    world.snapshot()
    (problem,) = erase(world, private, code=3)["not_erased"]
    assert "checkpoint-resumed.json" in problem
    assert holders(world, "our own words")


@soak
def test_an_empty_project_name_chooses_nothing_for_other_commands(world, claude):
    claude.chat("own")
    assert world.chats("--project", "") == {}
