"""The cache of good copies saves reading old snapshots, and changes no answer."""

import random
from dataclasses import replace
from unittest import mock

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.history import good_copies_cache
from backup_tool.engine.history.catalogues import Catalogues
from backup_tool.engine.history.good_copies import GoodCopies
from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.frames import Frames
from backup_tool.repo.reader import Reader
from tests.support.world import overwrite


@pytest.fixture
def story(world, claude, monkeypatch):
    """Six snapshots, in which one chat vanishes, one shrinks and goes on, one is rewound and one stays."""
    monkeypatch.setattr(good_copies_cache, "_WORTH_CACHING", 1)
    for name in ("gone", "shrunk", "rewound", "stays"):
        claude.chat(name, "one", "two", "three", "four", project=f"/p/{name}")
    for step in (
        lambda: None,
        lambda: claude.delete("gone"),
        lambda: (claude.delete("shrunk"), claude.chat("shrunk", "anew", project="/p/shrunk")),
        lambda: claude.say("rewound", "three again", after=2),
        lambda: claude.say("stays", "five"),
        lambda: claude.say("stays", "six"),
    ):
        step()
        world.snapshot("--tool", "claude-code", code=None)
    return world


def caches(world):
    return list(world.folder.rglob("good-copies-*"))


def answers(world):
    status = world.json("status", code=None)
    return world.json("lost"), world.json("diff"), status["lost"], world.json("diff", "latest~5", "latest~4")


def assert_as_without_the_cache(world, monkeypatch):
    cached = answers(world)
    with monkeypatch.context() as patch:
        patch.setattr(History, "_cache_of_good_copies", lambda *_, **__: None)
        assert answers(world) == cached


def test_old_snapshots_are_not_read_again(story, monkeypatch):
    before, read, listings = story.json("lost"), [], Catalogues._listings
    monkeypatch.setattr(
        Catalogues, "_listings", lambda *args: read.append(args[1].sequence) or listings(*args)
    )
    assert story.json("lost") == before
    assert {chat["id"] for chat in before["chats"]} == {"gone", "shrunk"}
    assert read == [5, 6]
    assert not any(b"gone" in path.read_bytes().replace(b'"gone": [', b"") for path in caches(story))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("snapshot",),
        ("restore", "--yes"),
        ("dismiss", "gone"),
        ("forget", "gone", "--yes"),
        ("erase", "gone", "--yes"),
        ("ignore", "/p/gone", "--yes"),
        ("prune", "--keep-last", "3"),
    ],
    ids=lambda command: command[0],
)
def test_it_follows_each_change(story, monkeypatch, command):
    answers(story)
    assert caches(story)
    story.run(*command, code=None)
    if command[0] == "prune":
        for _ in range(3):
            story.snapshot(code=None)
    assert_as_without_the_cache(story, monkeypatch)


@pytest.mark.slow
def test_a_damaged_cache_costs_only_time(story, monkeypatch):
    answers(story)
    for path in caches(story):
        overwrite(path, path.read_bytes().index(b"claude-code"), b"x")
    assert_as_without_the_cache(story, monkeypatch)


@pytest.mark.slow
def test_a_branch_that_was_rewound_is_still_found(story):
    story.json("lost")
    assert "rewound" in {hit["id"] for hit in story.json("search", "four", "--project", "/p/rewound")["hits"]}


@pytest.mark.slow
def test_what_was_judged_during_a_read_error_is_not_cached(world, claude, monkeypatch):
    """Without the outlines only the counts are compared, and those do not show a blanked message."""
    monkeypatch.setattr(good_copies_cache, "_WORTH_CACHING", 1)
    claude.chat("blanked", "one", "two", "three")
    world.snapshot("--tool", "claude-code")
    transcript = next(world.home.rglob("blanked.jsonl"))
    transcript.write_bytes(transcript.read_bytes().replace(b'"two"', b'""'))
    for _ in range(3):
        world.snapshot("--tool", "claude-code", code=None)
    read = Reader.read

    def read_from_a_failing_disk(reader, blob):
        with mock.patch.object(Frames, "cached", side_effect=RepositoryDamaged("Input/output error.")):
            return read(reader, blob)

    for path in caches(world):
        path.unlink()
    with mock.patch.object(Reader, "read", read_from_a_failing_disk):
        world.run("lost")
    assert world.lost() == {"blanked": "shrunk"}
    assert caches(world)


def by_every_chat(history):
    """Work out the good copies the plain way, by going through every chat of every snapshot."""
    plain, versions, present = GoodCopies(), {}, set()
    for manifest in history.manifests:
        inventory = history.inventory(manifest, APPS)
        for key in present - inventory.chats.keys():
            if inventory.can_judge((last := versions[key][-1]).chat):
                versions[key][-1] = replace(last, expired=inventory.is_past_age_limit(last.chat))
                present.remove(key)
        for key, chat in inventory.chats.items():
            if not history.dismissals.hides(key, manifest):
                plain._add_version(versions.setdefault(key, []), SavedChat(chat, manifest))
        present |= inventory.chats.keys() & versions.keys()
    return versions, plain.rewound


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_following_what_changed_misses_nothing(world, claude, codex, files_have_settled, monkeypatch, seed):
    monkeypatch.setattr(good_copies_cache, "_WORTH_CACHING", 1)
    chance, on_disk = random.Random(seed), set()
    codex.chat("other", "one", "two")
    for number in range(24):
        name = chance.choice("abc")
        step = chance.choice(["say", "rewind", "shrink", "delete", "exclude", "dismiss", "ignore", "nothing"])
        if name not in on_disk or step == "shrink":
            if name in on_disk:
                claude.delete(name)
            claude.chat(
                name, *["one", "two", "three", "four"][: 1 if name in on_disk else 4], project=f"/p/{name}"
            )
            on_disk.add(name)
        elif step in ("say", "rewind"):
            claude.say(name, f"turn {number}", **({"after": 1} if step == "rewind" else {}))
        elif step in ("delete", "dismiss"):
            claude.delete(name)
            on_disk.remove(name)
        elif step in ("exclude", "ignore"):
            world.run(
                "config", "set", step, chance.choice([f"{name}.jsonl", f"/p/{name}", "/none"]), code=None
            )
        if step == "dismiss":
            world.run("dismiss", name, code=None)
        world.run("snapshot", *chance.choice([(), (), ("--quick",), ("--tool", "codex")]), code=None)
        with world.api()._history() as history:
            versions, rewound = by_every_chat(history)
            for _ in ("from the last cache", "from this one"):
                found = []
                assert history.good_copies(history.manifests, APPS, on_rewind=found.append) == versions
                assert sorted(map(repr, found)) == sorted(map(repr, rewound))
    assert len(history.manifests) > 12


@pytest.mark.slow
def test_a_dismissal_of_a_vanished_chat_keeps_the_cache(story, monkeypatch):
    story.json("lost")
    story.run("dismiss", "gone")
    for path in caches(story):
        if "less-dismissed" in path.name:
            path.unlink()
    read, listings = [], Catalogues._listings
    monkeypatch.setattr(
        Catalogues, "_listings", lambda *args: read.append(args[1].sequence) or listings(*args)
    )
    assert (story.lost(), read) == ({"shrunk": "shrunk"}, [5, 6])
