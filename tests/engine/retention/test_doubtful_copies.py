"""What only seems to hold a text, or only seems to be a forgotten chat's, does not let prune drop it."""

import json
import random
import shutil

import pytest

from tests.engine.retention.test_markers import saved
from tests.engine.retention.test_reduction import NOTE, ONLY, partial, prune
from tests.support.antigravity import AntigravityHome
from tests.support.claude_code import append
from tests.support.world import mostly_slow, overwrite, sql, tree, write

PADDING = "SELECT 'row ' || value FROM json_each('[1, 2, 3]')"


@pytest.mark.parametrize(
    "statements",
    mostly_slow(
        [
            ("CREATE TABLE t (_ROWID_, a)", "UPDATE t SET a = 'other'"),
            ("CREATE TABLE t (a, _rowid_ AS (NULL))", "UPDATE t SET a = 'other'"),
            ("CREATE TABLE t (b, a)", "ALTER TABLE t DROP COLUMN a"),
            ("CREATE TABLE t (a, b AS (length(a)) STORED)", "UPDATE t SET a = lower(a)"),
            ("CREATE TABLE t (a COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID", "UPDATE t SET a = lower(a)"),
            ("CREATE TABLE t (a, b); CREATE UNIQUE INDEX i ON t (b) WHERE b", "DELETE FROM t"),
            ("CREATE TABLE t (a, b DEFAULT 1); CREATE UNIQUE INDEX i ON t (b, lower(a))", "DELETE FROM t"),
            ("CREATE VIRTUAL TABLE t USING fts5(a)", "DROP TABLE t"),
        ]
    ),
    ids=lambda statements: statements[0],
)
def test_an_odd_table_keeps_its_text(world, cursor, statements):
    database, (create, change) = cursor.cli_chat("c", "one", "two"), statements
    sql(database, f"{create}; INSERT INTO t (a) {PADDING}; INSERT INTO t (a) VALUES (?)", ONLY)
    first = world.snapshot(code=None)["id"]
    sql(database, change)
    world.snapshot(code=None)
    assert prune(world)["reduced"] == [first]
    world.run("restore", *partial(world), "--to", world.folder / "out")
    assert ONLY.encode() in next((world.folder / "out").rglob("store.db")).read_bytes()


def test_bytes_that_are_written_as_a_list_of_numbers(world, claude):
    claude.chat("c")
    path = write(claude.root / "plans/buffer.json", {"type": "Buffer", "data": list(ONLY.encode())})
    before = path.read_bytes()
    world.snapshot()
    write(path, {"type": "Buffer", "data": list(b"another text, as long")})
    world.snapshot()
    prune(world)
    assert before in saved(world)


@pytest.mark.parametrize("name", mostly_slow(["parentSessionId", "lastSessionId", "forked_from_id"]))
def test_a_record_that_only_points_to_a_forgotten_chat(world, claude, name):
    claude.chat("c"), claude.chat("other")
    path = write(claude.root / "plans/state.json", {name: "c", "draft": ONLY})
    world.snapshot()
    claude.delete("c"), write(path, {"draft": "something else, and no shorter than it was before"})
    world.run("forget", "c", "--yes")
    world.snapshot()
    prune(world)
    assert ONLY.encode() in saved(world)


@pytest.mark.slow
def test_forgetting_a_chat_spares_the_list_that_all_projects_share(world):
    app = AntigravityHome(world.home, "early-desktop")
    forgotten, other = (app.chat(name, "a question", "its answer") for name in ("first", "second"))
    app.enlist(forgotten, "A title", "file:///p/one")
    app.enlist(other, ONLY, "file:///p/two")
    world.snapshot()
    app.delete(forgotten), app.unlist(other)
    app.enlist(other, "a new title " * 20, "file:///p/two")
    world.run("forget", forgotten, "--yes")
    world.snapshot()
    prune(world)
    assert ONLY.encode() in saved(world)


@pytest.mark.slow
def test_the_old_drafts_of_a_forgotten_chats_plan_go_too(world, claude):
    claude.chat("c", slug="bold-plan"), claude.chat("other", slug="another")
    for version in ("first", "second"):
        write(claude.root / "plans/bold-plan.md", f"FORGOTTEN {version}")
        write(claude.root / "plans/another.md", f"{ONLY} {version}")
        world.snapshot()
    prune(world)
    claude.delete("c"), (claude.root / "plans/bold-plan.md").unlink()
    world.run("forget", "c", "--yes")
    world.snapshot()
    prune(world)
    assert (b"FORGOTTEN" in saved(world), f"{ONLY} first".encode() in saved(world)) == (False, True)


@pytest.mark.slow
def test_forgetting_the_only_chat_of_a_project_spares_its_memory(world, claude):
    claude.chat("c"), claude.chat("other", project="/p/other")
    write(claude.root / NOTE, ONLY)
    append(claude.root / "history.jsonl", {"display": "mine", "sessionId": "c"}, {"display": "A PROMPT"})
    world.snapshot()
    claude.delete("c"), write(claude.root / NOTE, "a new note that is longer")
    write(claude.root / "history.jsonl", json.dumps({"display": "new " * 20}))
    world.run("forget", "c", "--yes")
    world.snapshot()
    prune(world)
    assert (ONLY.encode() in saved(world), b"A PROMPT" in saved(world)) == (True, True)


@pytest.mark.slow
def test_a_file_that_can_no_longer_be_restored_holds_nothing(world, claude):
    claude.chat("c")
    log = write(claude.root / "plans/log.md", ONLY)
    world.snapshot()
    write(log, ONLY.encode() + random.Random(0).randbytes(9 << 20))
    world.snapshot()
    overwrite(max(world.repo.glob("packs/*/*"), key=lambda pack: pack.stat().st_size), 6 << 20, b"rot")
    world.run("verify", "--deep", code=4)
    prune(world)
    for snapshot in world.json("snapshots")["snapshots"]:
        world.run("restore", snapshot["id"], "--to", world.folder / "out" / snapshot["id"], code=None)
    assert ONLY.encode() in tree(world.folder / "out").values()


@pytest.mark.slow
def test_a_file_that_was_reduced_twice_unpacks_twice(world, claude, clock):
    def snapshot_with(*texts):
        (claude.root / "history.jsonl").unlink(missing_ok=True)
        append(claude.root / "history.jsonl", {"display": "padding " * 50}, *texts)
        world.snapshot()

    claude.chat("c"), claude.chat("other")
    snapshot_with({"display": "first"}, {"display": ONLY}, {"display": "gone", "sessionId": "c"})
    world.run("push", world.folder / "away", "--no-encrypt")
    clock.wait(40)
    snapshot_with({"display": ONLY})
    prune(world)
    world.run("pull")
    snapshot_with()
    assert world.json("prune", "--keep-monthly", 2)["reduced"] == []
    prune(world)
    claude.delete("c")
    world.run("forget", "c", "--yes")
    world.snapshot()
    prune(world)
    world.run("restore", *partial(world), "--to", world.folder / "both")
    assert sorted(ONLY.encode() in data for data in tree(world.folder / "both").values()) == [False, True]


@pytest.mark.parametrize("is_partial", mostly_slow([True, False]))
def test_a_copy_of_a_repository_misses_a_snapshot_that_leaves_no_gap(world, claude, is_partial):
    claude.chat("c")
    for number, text in enumerate([ONLY, "a new note that is longer", "a new note that is longer still"]):
        write(claude.root / NOTE, text)
        newest = world.snapshot(*(["--label", "kept"] if number == 1 else []))["id"]
    prune(world)
    (world.repo / f"snapshots/{partial(world)[0] if is_partial else newest}.json").unlink()
    shutil.copytree(world.repo.rename(world.folder / "old"), world.repo)  # the cache knows nothing of a copy
    assert "--accept-missing" in prune(world, code=1)["error"]["hint"]
    prune(world, "--accept-missing")
    prune(world)


@pytest.mark.slow
def test_a_secret_in_a_row_that_prune_kept_is_still_listed(world, cursor):
    cursor.chat("k")
    for text in ("ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8", "no secret"):
        cursor.put("checkpointId:k:1", {"text": text})
        world.snapshot()
    assert prune(world)["reduced"]
    assert "q7R8" in world.run("secrets").out
