"""`chatbak secrets`."""

import json
import shutil

import pytest
from kingfisher_sdk import Scanner

from backup_tool.errors import NotFound
from backup_tool.library.secrets.report import value_of
from tests.contract.test_every_app import HOMES
from tests.support.archives import snapshot_unfiltered
from tests.support.cursor import TOKEN
from tests.support.secrets import ANTHROPIC, GITHUB, GOOGLE, OPENING, PASSWORD, letters
from tests.support.world import overwrite, tree, write


def listed(world, *options):
    found = world.json("secrets", *options)["secrets"]
    return {secret["kind"]: [chat["id"] for chat in secret["chats"]] for secret in found}


def value(world, secret_id):
    with world.api()._library() as library:
        return value_of(library, secret_id).value.decode()


@pytest.mark.soak
@pytest.mark.parametrize("layout", [home.values[0] for home in HOMES], ids=[home.id for home in HOMES])
def test_a_key_is_traced_to_its_chat_in_every_app(world, layout):
    home = layout[1](world.home)
    chat, _ = home.chat("leaky", f"{OPENING}Use {ANTHROPIC}.", "ok"), home.chat("clean", "one", "two")
    world.snapshot()
    if getattr(home, "has_turns", True):
        assert listed(world, "--possible") == {"anthropic-api-key": [chat]}
    else:
        assert listed(world, "--possible") in ({}, {"anthropic-api-key": [chat]})


def test_every_snapshot_history_and_tool_result_counts(world, claude, clock):
    claude.chat("gone", f"{GITHUB} DB_PASS={PASSWORD}", title=False)
    first = world.snapshot()
    claude.delete("gone")
    claude.chat("c")
    write(claude.root / "history.jsonl", json.dumps({"display": f"a\n{GOOGLE}", "sessionId": "c"}) + "\n")
    write(claude.paths["c"].with_suffix("") / "tool-results/1.txt", f"{ANTHROPIC}\n{GITHUB}")
    clock.wait(days=1)
    world.snapshot(code=None)
    assert listed(world) == {"github-pat": ["c", "gone"], "gcp-api-key": ["c"], "anthropic-api-key": ["c"]}
    result = world.json("secrets", "--possible")
    oldest = result["secrets"][0]
    assert (oldest["preview"], oldest["snapshots"]) == (f"ghp_****{GITHUB[-4:]}", 2)
    assert oldest["first_seen"] == world.json("snapshots")["snapshots"][0]["created"]
    assert first["id"] == world.json("snapshots")["snapshots"][0]["id"]
    assert (result["secrets"][-1]["kind"], result["secrets"][-1]["sure"]) == ("password", False)
    assert {value(world, s["id"]) for s in result["secrets"]} == {GITHUB, GOOGLE, ANTHROPIC, PASSWORD}
    with pytest.raises(NotFound):
        value(world, "no such id")

    out = world.run("secrets").out
    assert "Rotate" in out
    assert "`chatbak erase --secret ID`" in out
    assert "1 possible secret" in out
    caches = b"".join(data for name, data in tree(world.folder / "own-home").items() if "secrets" in name)
    assert oldest["id"].encode() in caches
    for secret in (GITHUB, GOOGLE, ANTHROPIC, PASSWORD):
        assert secret[4:12] not in out + json.dumps(result) + caches.decode("latin-1")


@pytest.mark.slow
def test_an_id_is_stable_in_one_repository_and_differs_in_another(world, claude):
    claude.chat("c", GITHUB)
    world.snapshot()
    (first,) = world.api().secrets().secrets
    next(world.folder.rglob("secrets.sqlite")).write_bytes(b"damaged" * 1000)
    assert world.api().secrets().secrets == [first]
    shutil.rmtree(world.repo)
    world.snapshot()
    assert world.api().secrets().secrets[0].id != first.id


def test_logins_in_an_old_snapshot(world, cursor):
    cursor.chat("c", "one", "two")
    snapshot_unfiltered(world)
    (login,) = world.json("secrets")["secrets"]
    assert (login["kind"], login["chats"], login["snapshots"]) == ("login", [], 1)
    assert value(world, login["id"]) == TOKEN


def test_a_key_in_a_record_that_names_no_chat(world, cursor):
    cursor.chat("clean", "one", "two")
    cursor.chat("leaky", f"use {GITHUB}", "ok", transcript=False)
    cursor.remove("bubbleId:leaky:%")
    world.snapshot(code=None)
    assert listed(world) == {"github-pat": ["leaky"]}


@pytest.fixture
def scanned(monkeypatch):
    """The size of each text that is scanned."""
    sizes, scan = [], Scanner.scan
    monkeypatch.setattr(Scanner, "scan", lambda self, text: sizes.append(len(text)) or scan(self, text))
    return sizes


@pytest.mark.slow
def test_only_what_changed_is_scanned_and_what_is_gone_is_dropped(world, claude, cursor, scanned):
    words = [letters(5000, n, "abcdefgh ") for n in range(400)]
    claude.chat("c", GITHUB, *words)
    cursor.chat("d", "one", "two")
    for number, text in enumerate([GOOGLE, *words[:200], f"removed later {ANTHROPIC}"]):
        cursor.put(f"ofsContent:d:{number}", text)
    world.snapshot()
    assert listed(world) == {"github-pat": ["c"], "gcp-api-key": ["d"], "anthropic-api-key": ["d"]}
    whole = sum(scanned)

    scanned.clear()
    claude.say("c", "AKIA" + "Q7" * 8)
    cursor.remove("ofsContent:d:201")
    world.snapshot(code=None)
    counts = {secret.kind: secret.snapshots for secret in world.api().secrets().secrets}
    assert counts == {"github-pat": 2, "gcp-api-key": 2, "anthropic-api-key": 1, "aws-access-token": 1}
    assert 0 < sum(scanned) < whole / 2

    scanned.clear()
    world.snapshot(code=None)
    assert (len(listed(world)), scanned) == (4, [])


@pytest.mark.slow
def test_what_prune_keeps_in_a_partial_snapshot_is_listed_but_not_archived(world, claude, clock):
    claude.chat("c")
    for text in (GITHUB, "rewritten " * 5):
        write(claude.root / "projects/-p-api/memory/MEMORY.md", text)
        clock.wait(days=1)
        world.snapshot(code=None)
    first_seen = world.api().secrets().secrets[0].first_seen
    world.run("prune", "--keep-last", 1)
    (partial,) = (snapshot["id"] for snapshot in world.json("snapshots")["snapshots"] if snapshot["partial"])
    assert [(s.kind, s.first_seen) for s in world.api().secrets().secrets] == [("github-pat", first_seen)]
    assert "partial" in world.run("archive", partial, world.folder / "a", code=2).err


def test_damage_is_not_taken_for_no_secret(world, claude):
    claude.chat("c", GITHUB)
    world.snapshot()
    for pack in world.repo.rglob("*.pack"):
        pack.chmod(0o600)
        overwrite(pack, 0, bytes(pack.stat().st_size // 4))
    assert "Cannot scan" in world.json("secrets", code=3)["warnings"][0]


def test_a_listed_key_is_read_back_without_the_rule_set(world, claude, scanned):
    claude.chat("c", f"ghp_, not{GITHUB[:4]}{GITHUB[-4:]} but {GITHUB} ok")
    world.snapshot()
    (secret,) = world.json("secrets")["secrets"]
    scanned.clear()
    assert (value(world, secret["id"]), scanned) == (GITHUB, [])
