"""The library's caches, garbled in every way that a disk can."""

import random
import shutil
from pathlib import Path

import pytest

from backup_tool.config import default_cache_path
from backup_tool.engine.views import live
from tests.support.effort import rounds
from tests.support.world import sql, tree


@pytest.fixture
def answers(world, claude, files_have_settled):
    """Asks all that the caches serve, of a live chat, a lost one and one with no project."""
    claude.chat("gone", "the walrus is gone", "so it is")
    claude.chat("here", "a walrus is here", "it stays")
    claude.chat("homeless", "walrus", "where", cwd=None)
    world.snapshot()
    claude.delete("gone")
    chatbak = world.api()

    def ask():
        results = (*chatbak.chats(previews=True), chatbak.stats())
        hits = chatbak.search("walrus")
        return [each.to_json() for each in results], [(hit.entry.chat.id, hit.snippet) for hit in hits]

    return ask


def cache(name):
    return next(default_cache_path().rglob(f"{name}.sqlite"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chats", "search"])
def test_a_flipped_bit_gives_no_error_and_no_wrong_answer(answers, name):
    listed, hits = answers()
    folder, chance = cache(name).parent, random.Random(name)
    intact = tree(folder)
    data = intact[f"{name}.sqlite"]
    places = [place for place, byte in enumerate(data) if byte]
    for _ in range(rounds(30, 1500)):
        shutil.rmtree(folder)
        folder.mkdir()
        for file, content in intact.items():
            (folder / file).write_bytes(content)
        garbled, place = bytearray(data), chance.choice(places)
        garbled[place] ^= 1 << chance.randrange(8)
        cache(name).write_bytes(garbled)
        now_listed, now_hits = answers()
        assert now_listed == listed, place
        # FTS5 keeps no checksums, so a word can drop out of the index unnoticed.
        assert set(now_hits) <= set(hits) if name == "search" else now_hits == hits, place


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("chats", "UPDATE cached SET value = '[1, 2]'"),
        ("chats", "DROP TABLE cached"),
        ("search", "DELETE FROM passages"),
    ],
)
def test_a_cache_that_is_sound_to_sqlite_but_wrong(answers, name, damage):
    expected = answers()
    sql(cache(name), damage)
    assert answers() == expected


@pytest.mark.parametrize("damage", ["SELECT 1", "UPDATE cached SET value = '' WHERE kind LIKE 'outlines%'"])
def test_the_cached_list_tells_of_newer_messages_with_or_without_its_outlines(
    world, claude, files_have_settled, damage
):
    claude.chat("c", "one", "two")
    earlier = claude.paths["c"].read_bytes()
    claude.say("c", "saved words")
    world.snapshot()
    claude.paths["c"].write_bytes(earlier)
    claude.say("c", "newer words", after=2)
    world.chats()
    sql(cache("chats"), damage)
    assert "newer messages on disk" in world.run("show", "c").err


@pytest.mark.parametrize("is_fat", [False, True])
def test_folders_are_scanned_only_if_their_stamps_cannot_vouch(
    world, claude, files_have_settled, monkeypatch, is_fat
):
    claude.chat("old")
    chatbak, scanned, real = world.api(), set(), live.scan
    round_by_chance = claude.paths["old"].parent.stat().st_ino
    monkeypatch.setattr(
        "backup_tool.engine.views.live.may_be_on_fat",
        lambda status: is_fat or status.st_ino == round_by_chance,
    )
    chatbak.chats()
    monkeypatch.setattr(live, "scan", lambda c, app, known: scanned.add(app.name) or real(c, app, known))
    assert [entry.chat.id for entry in chatbak.chats()] == ["old"]
    assert scanned == ({"claude-code"} if is_fat else set())
    claude.chat("new", project="/p/elsewhere")
    assert {entry.chat.id for entry in chatbak.chats()} == {"old", "new"}


def test_to_read_one_chat_only_its_app_is_scanned(world, claude, cursor, files_have_settled, monkeypatch):
    claude.chat("wanted", "one", "two")
    cursor.chat("other")
    world.chats()
    scanned, real = set(), live.scan
    monkeypatch.setattr(live, "scan", lambda c, app, known: scanned.add(app.name) or real(c, app, known))
    assert (world.texts("wanted"), scanned) == (["one", "two"], {"claude-code"})


def cache_folders_with(word):
    files = filter(Path.is_file, default_cache_path().rglob("*"))
    return {path.parent for path in files if word in path.read_bytes()}


def test_an_ignored_project_leaves_the_caches_of_every_repository(world, claude):
    claude.chat("private", "the walrus is a secret", "yes", project="/p/private")
    world.run("search", "secret")
    world.run("search", "secret", "--repo", world.folder / "used once")
    assert len(cache_folders_with(b"walrus")) == 2
    world.run("ignore", "/p/private")
    assert not cache_folders_with(b"walrus")


def test_a_project_that_is_ignored_in_the_settings_leaves_the_caches_at_the_next_search(world, claude):
    claude.chat("private", "the walrus is a secret", "yes", project="/p/private")
    world.run("search", "secret")
    world.api().chats(previews=True)
    assert cache_folders_with(b"walrus")
    world.run("config", "set", "ignore", "/p/private")
    assert (world.json("search", "walrus")["hits"], cache_folders_with(b"walrus")) == ([], set())


@pytest.mark.slow
def test_a_title_that_is_cut_inside_an_erased_secret_reaches_no_hit_and_no_cache(world, cursor):
    key = "sk-ant-" + "Zq7Xw9Kp2Lm4Vb8Nc3Rt5Yu6Hj1Gf0DsAe9Wq8Er7"
    cursor.chat("leaky", f"{'deploy it ' * 6}{key} please", "done", name="")
    world.snapshot()
    assert key[:30] in world.run("search", "deploy").out
    world.run("erase", "--secret", world.json("secrets")["secrets"][0]["id"], "--yes")
    (hit,) = world.json("search", "deploy")["hits"]
    assert hit["title"] == world.chats("--snapshot", "latest")["leaky"]["title"]
    assert key[:12] not in str(hit)
    assert not cache_folders_with(key[:12].encode())
