"""Text that no reader sees outlives its snapshot, in a partial one."""

import json
import shutil

import pytest
import zstandard

from backup_tool.errors import NoSpace
from backup_tool.repo.writer import Writer
from tests.engine.retention.test_dismiss import stored_bytes
from tests.engine.retention.test_markers import saved
from tests.support.claude_code import append
from tests.support.world import PROJECT, mostly_slow, overwrite, sql, tree, write

ONLY = "THE ONLY COPY"
NOTE = "projects/-p-api/memory/MEMORY.md"


def prune(world, *args, code=0):
    return world.json("prune", "--keep-last", 1, *args, code=code)


def partial(world):
    return [snapshot["id"] for snapshot in world.json("snapshots")["snapshots"] if snapshot["partial"]]


@pytest.fixture
def rewritten(world, claude):
    """The id of a snapshot that alone holds a note."""
    claude.chat("c")
    write(claude.root / NOTE, ONLY)
    first = world.snapshot()["id"]
    write(claude.root / NOTE, "a new note that is longer")
    world.snapshot()
    return first


@pytest.mark.parametrize(
    "key", mostly_slow(["agentKv:blob:00ff", "checkpointId:c:1", "bubbleId:c:orphan", "composerData:odd"])
)
def test_a_row_that_no_chat_names(world, cursor, key):
    cursor.chat("c")
    cursor.put(key, {"text": ONLY})
    world.snapshot()
    cursor.remove(key)
    world.snapshot()
    prune(world)
    assert ONLY.encode() in saved(world, *partial(world))
    assert b"question c" not in saved(world, *partial(world))


@pytest.mark.parametrize(
    "record",
    mostly_slow(
        [
            {"type": "queue-operation", "operation": "enqueue", "content": ONLY},
            {"type": "progress", "image": {"source": {"type": "base64", "data": ONLY}}},
            {"type": "progress", "lastUpdated": ONLY},
        ]
    ),
)
def test_a_line_that_is_no_message(world, claude, record):
    claude.chat("c")
    before = claude.paths["c"].read_bytes()
    append(claude.paths["c"], record)
    first = world.snapshot()["id"]
    write(claude.paths["c"], before)
    world.snapshot()
    assert prune(world)["reduced"] == [first]
    assert json.loads(saved(world, *partial(world))) == record


@pytest.mark.parametrize(
    ("name", "before", "after", "is_kept"),
    [
        (".cline/data/tasks/1/api_conversation_history.json", ["a", "b", "tail"], ["a", "b", "c"], True),
        (".gemini/tmp/p/checkpoint-x.json", {"text": "first"}, {"text": "second"}, True),
        (".claude/plans/twice.json", '{"a": "first", "a": "second"}', '{"a": "second", "b": 1234}', True),
        (".claude/plans/stream.json", {"text": "half a", "n": 1}, {"n": 2, "text": "half a reply"}, False),
        (".claude/plans/time.json", *({"lastUpdated": f"2026-01-0{n}T00:00:00Z"} for n in (1, 2)), False),
        (".claude/plans/said.json", *({"text": f"2026-01-0{n}T00:00:00Z"} for n in (1, 2)), True),
        (".claude/plans/grew.md", "the middle", "a start, the middle, an end", False),
        (".claude/plans/torn.jsonl", '["a"]\n["hal', '["new"]\n["a"]\n["half"]\n', False),
        (".claude/plans/packed", *(zstandard.compress(text) for text in (b'["a"]', b'["a", "b"]')), False),
        (".claude/plans/more", zstandard.compress(b"a") + b"tail", zstandard.compress(b"a b c d e"), True),
    ],
    ids=lambda value: value.rpartition("/")[2] if str(value).startswith(".") else "",
)
def test_which_rewrites_of_a_file_lose_text(world, name, before, after, is_kept):
    first = write(world.home / name, before).read_bytes()
    world.snapshot(code=None)
    write(world.home / name, after)
    world.snapshot(code=None)
    prune(world)
    for snapshot in world.json("snapshots")["snapshots"]:
        world.run("restore", snapshot["id"], "--to", world.folder / "out" / snapshot["id"])
    assert (first in tree(world.folder / "out").values()) == is_kept


def test_a_partial_snapshot_is_listed_and_unpacks_and_stands_for_nothing(world, claude, rewritten):
    assert prune(world, "--dry-run")["reduced"] == [rewritten]
    assert prune(world)["removed"] == [rewritten]
    (name,) = partial(world)
    assert "partial" in world.run("snapshots").out
    world.run("restore", name, "--to", world.folder / "out")
    ((path, content),) = tree(world.folder / "out").items()
    assert (path.partition("_")[2], content) == (f"{rewritten}/.claude/{NOTE}", ONLY.encode())
    state = world.state()
    assert "--to" in world.run("restore", name, "--yes").err
    assert world.run("restore", name, "--exact", "--yes", code=None).code == 2
    assert (world.state(), world.lost(), world.changes(name)) == (state, {}, {"c": "new"})
    world.run("restore", "latest~1", "--dry-run", code=1)
    files = tree(world.repo)
    assert (prune(world)["removed"], tree(world.repo)) == ([], files)


def test_text_that_an_earlier_snapshot_holds_is_kept_when_that_one_goes(world, claude, clock):
    claude.chat("c")
    for text in (ONLY, ONLY, "a new note that is longer"):
        write(claude.root / NOTE, text)
        world.snapshot()
        clock.wait(40 if text == ONLY and len(world.api().snapshots()) == 1 else 0)
    assert world.json("prune", "--keep-monthly", 2)["reduced"] == []
    assert len(prune(world)["reduced"]) == 1
    assert ONLY.encode() in saved(world)


def test_with_no_room_for_the_text_its_snapshot_stays(world, rewritten, monkeypatch):
    def refuse(_):
        raise NoSpace("full")

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "publish", refuse)
        assert prune(world, code=3)["removed"] == []
    assert prune(world)["reduced"] == [rewritten]
    world.run("verify", "--deep")


def test_a_snapshot_that_cannot_be_compared_stays(world, claude):
    claude.chat("c")
    world.snapshot("--label", "first")
    before = set(world.repo.glob("packs/*/*"))
    write(claude.root / NOTE, ONLY)
    damaged = world.snapshot()["id"]
    (pack,) = set(world.repo.glob("packs/*/*")) - before
    write(claude.root / NOTE, "a new note that is longer")
    world.snapshot()
    overwrite(pack, 75, b"rot")
    assert damaged in {entry["id"] for entry in prune(world)["kept"]}


def test_forgetting_a_chat_also_takes_it_out_of_partial_snapshots(world, claude, cursor):
    claude.chat("c"), cursor.chat("k")
    for version in ("first", "second"):
        cursor.put("checkpointId:k:1", {"text": f"FORGOTTEN {version}"})
        write(claude.root / "file-history/c/a@v1", f"FORGOTTEN {version}")
        write(claude.root / NOTE, f"a note, {version}")
        world.snapshot()
    prune(world)
    claude.delete("c"), cursor.delete("k"), cursor.sql("VACUUM")
    world.run("forget", "c", "k", "--yes")
    world.snapshot()
    prune(world)
    assert (b"FORGOTTEN" in stored_bytes(world), b"a note, first" in saved(world)) == (False, True)


def test_forgetting_a_chat_spares_another_that_names_it(world, claude):
    claude.chat("c"), claude.chat("fork")
    before = claude.paths["fork"].read_bytes()
    append(claude.paths["fork"], {"type": "queue-operation", "sessionId": "c", "content": ONLY})
    world.snapshot()
    claude.delete("c"), write(claude.paths["fork"], before)
    world.run("forget", "c", "--yes")
    world.snapshot()
    prune(world)
    assert ONLY.encode() in saved(world)


@pytest.mark.slow
def test_a_repository_of_release_0_1_loses_no_cell_but_its_logins(world):
    shutil.copytree(PROJECT / "fixtures/repository-1", world.repo)
    world.run("restore", "latest", "--to", world.home)
    before = set(saved(world).split(b"\n"))
    prune(world)
    assert {cell for cell in before - set(saved(world).split(b"\n")) if not cell.isdigit()} == set()


def test_a_database_in_utf16_keeps_its_text(world, cursor):
    database = cursor.cli_chat("c", "one", "two")
    database.unlink()
    sql(database, "PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (a); INSERT INTO t VALUES (?)", ONLY)
    world.snapshot(code=None)
    sql(database, "UPDATE t SET a = 'other'")
    world.snapshot(code=None)
    prune(world)
    world.run("restore", *partial(world), "--to", world.folder / "out")
    assert sql(next((world.folder / "out").rglob("store.db")), "SELECT a FROM t") == [(ONLY,)]


@pytest.mark.parametrize("way", ["placeholder", "moved", "moved, in a copy"])
def test_prune_refuses_while_a_snapshot_is_away(world, rewritten, way):
    manifest = world.repo / f"snapshots/{rewritten}.json"
    away = manifest.rename(
        manifest.with_name(f".{manifest.name}.icloud") if way == "placeholder" else world.folder / "m"
    )
    if way == "moved":
        for _ in range(2):
            world.run("verify", code=4)
    else:  # the cache knows nothing of a copy
        shutil.copytree(world.repo.rename(world.folder / "old"), world.repo)
    files = tree(world.repo)
    assert "--accept-missing" in prune(world, code=1)["error"]["hint"]
    assert tree(world.repo) == files
    away.rename(manifest)
    prune(world)
    assert ONLY.encode() in saved(world)


def test_a_scheduled_prune_refuses_too_until_the_user_confirms(world, rewritten, programs, clock):
    write(world.config, "[alert]\ndesktop = false\n[keep]\nlast = 1\n")
    (world.repo / f"snapshots/{rewritten}.json").unlink()
    for _ in range(2):
        clock.wait(8)
        world.api().run_unattended()
    assert ONLY.encode() in stored_bytes(world)
    prune(world, "--accept-missing")
    assert ONLY.encode() not in stored_bytes(world)
    prune(world)
    world.run("verify", "--deep")
