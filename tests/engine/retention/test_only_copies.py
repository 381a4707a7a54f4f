import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.pack import read_frames
from tests.support.claude_code import ClaudeHome, append
from tests.support.codex import CodexHome
from tests.support.world import numbers, overwrite, tree, write


def prune(world, *args):
    """The reasons beyond the policy, by whole snapshot."""
    kept = world.json("prune", *(args or ["--keep-last", 1]))["kept"]
    world.run("verify", "--deep")
    return {
        entry["id"]: " ".join(entry["reasons"])
        for entry in kept
        if not {"last", "latest", "text that no other snapshot holds"} & {*entry["reasons"]}
    }


def snapshots(world, number=2, **options):
    """Takes some, and gives the id of the last."""
    return [world.snapshot(**options)["id"] for _ in range(number)][-1]


def test_what_only_grew_needs_no_old_snapshot(world, claude, cursor, codex):
    chats = [(app, app.chat("c")) for app in (claude, cursor, codex)]
    for _ in range(3):
        for app, chat in chats:
            app.say(chat, "more", "still more")
        world.snapshot()
    assert prune(world) == {}
    partial, _ = world.json("snapshots")["snapshots"]
    assert list(partial["tools"]) == ["cursor"]  # its root row has an opaque member, which is not exempt


@pytest.mark.parametrize("harm", ["deleted", "rewound", "unlisted", "a blob gone"])
def test_the_last_good_copy_stays(world, cursor, harm):
    cursor.chat("c", "one", "two", "three", transcript=False)
    last = snapshots(world)
    {
        "deleted": lambda: cursor.delete("c"),
        "rewound": lambda: cursor.say("c", "not three", after=2),
        "unlisted": lambda: cursor.unlist("c"),
        "a blob gone": lambda: cursor.remove(min(cursor.keys("agentKv:*"))),
    }[harm]()
    snapshots(world)
    assert prune(world) == {last: "the only copy of messages in 1 of cursor's chats"}
    assert world.texts("c", "--snapshot", last) == ["one", "two", "three"]


def test_daily_deletions_lean_on_snapshots_that_stay_anyway(world, claude, clock):
    for day in range(21):
        claude.chat(f"day-{day:02}")
        write(claude.root / f"file-history/day-{day:02}/a@v1", str(day))
        if day >= 8:
            claude.delete(f"day-{day - 8:02}")
        world.snapshot()
        clock.wait(1)
    assert set(prune(world, "--keep-weekly", 3).values()) == {"weekly"}
    assert len(world.restore()) == 13


def test_the_last_version_of_a_file_that_no_reader_claims(world, claude):
    claude.chat("c")
    for version in ("first", "last"):
        note = write(claude.root / "projects/-p-api/memory/note.md", version)
        last = snapshots(world)
    note.unlink()
    snapshots(world)
    assert prune(world) == {last: "the last version of 1 of claude-code's files that are gone"}


def test_the_last_healthy_image(world, cursor):
    cursor.chat("c")
    healthy = snapshots(world)
    overwrite(cursor.workspace("/p/api"), 0, b"garbage")
    snapshots(world, code=None)
    assert prune(world) == {healthy: "the last healthy image of 1 of cursor's databases"}


def test_every_version_of_a_store_that_was_not_understood(world, claude):
    ids = set()
    for version in range(3):
        write(claude.root / "projects/p/future.jsonl", f'{{"turn": {version}}}\n')
        ids.add(snapshots(world))
    assert prune(world).keys() == ids - {world.json("snapshots")["snapshots"][-1]["id"]}


def test_a_snapshot_whose_reader_failed(world, claude, monkeypatch):
    claude.chat("c")
    with monkeypatch.context() as patch:
        patch.setattr(APPS["claude-code"].reader, "chats", None)
        blind = snapshots(world, code=3)
    write(claude.paths["c"], "")
    snapshots(world)
    assert prune(world).keys() == {blind}


def test_a_damaged_copy_does_not_stand_in_for_a_good_one(world, claude):
    claude.chat("c")
    good, before = world.snapshot()["id"], set(world.repo.glob("packs/*/*"))
    claude.say("c", "more")
    world.snapshot()
    (pack,) = set(world.repo.glob("packs/*/*")) - before
    overwrite(pack, 100, b"rot")
    world.run("verify", "--deep", code=4)
    assert good in {entry["id"] for entry in world.json("prune", "--keep-last", 1)["kept"]}


@pytest.mark.slow
def test_nor_does_one_whose_damage_nobody_has_found_yet(world, claude):
    """Comparing the two versions reads only the start of the later one."""
    claude.chat("c", "one", "two")
    world.snapshot()
    before = set(world.repo.glob("packs/*/*"))
    claude.say("c", numbers(2 << 20, seed=1).decode(), "the end")
    world.snapshot()
    (pack,) = set(world.repo.glob("packs/*/*")) - before
    (frame,) = (frame for frame in read_frames(pack)[0] if b'"the end"' in unpack_copy(frame))
    overwrite(pack, frame.offset + 20, b"rot")
    result = world.json("prune", "--keep-last", 1, code=None)
    assert (result["removed"], "is damaged" in str(result["warnings"])) == ([], True)
    claude.delete("c")
    world.restore(code=None)
    assert world.texts("c", "--snapshot", "now") == ["one", "two"]


def test_a_scheduled_prune_spares_a_store_whose_last_snapshot_failed(world, claude, programs, clock):
    other = ClaudeHome(world.folder / "drive")
    write(world.config, f"[keep]\nlast = 1\n[roots]\nclaude-code = ['{other.root}']")
    claude.chat("here")
    other.chat("there")
    for _ in range(3):
        other.say("there", "more")
        world.snapshot()
    shutil.rmtree(other.home)
    clock.wait(1)
    world.api().run_unattended()
    assert len(world.json("snapshots")["snapshots"]) == 4
    assert len(prune(world)) == 1


def test_labels_and_undo_keep_snapshots_until_the_journal_expires(world, claude, clock):
    claude.chat("c")
    labelled = world.snapshot("--label", "mine")["id"]
    claude.rename("c", "Renamed")
    state = world.state()
    world.restore("latest", "--exact")
    snapshots(world)
    assert sorted(prune(world).values()) == ["labelled", "needed by undo"]
    spare = shutil.copytree(world.repo, world.folder / "spare")
    world.run("undo", "--yes", "--repo", spare)
    assert world.state() == state
    clock.wait(31)
    assert prune(world) == {labelled: "labelled"}
    assert list((world.repo / "undo").iterdir()) == []


def test_each_host_has_its_own_policy(world, claude):
    claude.chat("c")
    shutil.copytree(world.home, world.folder / "other")
    for home in (world.folder / "other", world.home) * 2:
        world.snapshot("--home", home)
    assert len({entry["host"] for entry in world.json("prune", "--keep-last", 1)["kept"]}) == 2
    assert len(world.json("snapshots")["snapshots"]) == 2


def in_some_snapshot(world, text):
    outs = [world.folder / "out" / snapshot["id"] for snapshot in world.json("snapshots")["snapshots"]]
    for out in outs:
        world.run("restore", out.name, "--to", out)
    return any(text.encode() in data for out in outs for data in tree(out).values())


def test_prune_keeps_the_last_version_of_a_transcript_with_records_it_cannot_read(world, claude):
    claude.chat("other")
    claude.chat("c")
    world.snapshot("--label", "kept anyway")
    append(claude.paths["c"], {"type": "turn", "uuid": "u9", "role": "user", "text": "NEW FORMAT"})
    world.snapshot()
    claude.delete("c")
    world.snapshot()
    assert in_some_snapshot(world, "NEW FORMAT")
    prune(world)
    assert in_some_snapshot(world, "NEW FORMAT")


def test_prune_keeps_a_rewound_branch(world):
    codex = CodexHome(world.home, mode="legacy")
    codex.chat("other")
    chat = codex.chat("c")
    world.snapshot("--label", "kept anyway")
    codex.say(chat, "ROLLED BACK", "its answer")
    codex.record(chat, "event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    world.snapshot()
    codex.delete(chat)
    world.snapshot()
    assert in_some_snapshot(world, "ROLLED BACK")
    prune(world)
    assert in_some_snapshot(world, "ROLLED BACK")


@pytest.mark.parametrize(
    "name", ["history.jsonl", "projects/-p-api/memory/MEMORY.md", "projects/-p-api/c/tool-results/a.txt"]
)
def test_prune_keeps_a_file_that_was_emptied(world, claude, name):
    claude.chat("c")
    path = write(claude.root / name, "ONLY COPY\n")
    world.snapshot()
    write(path, "")
    world.snapshot()
    assert in_some_snapshot(world, "ONLY COPY")
    prune(world)
    assert in_some_snapshot(world, "ONLY COPY")


def test_a_note_that_an_exact_restore_replaced(world, claude, clock):
    claude.chat("c")
    note = write(claude.root / "projects/-p-api/memory/MEMORY.md", "an old note")
    first = world.snapshot()["id"]
    write(note, "NEWER NOTE")
    world.restore(first, "--exact")
    clock.wait(31)
    world.snapshot()
    prune(world)
    assert in_some_snapshot(world, "NEWER NOTE")


@pytest.mark.parametrize("verb", ["dismiss", "forget"])
def test_forgetting_a_shrink_does_not_cover_a_later_deletion(world, claude, verb):
    claude.chat("other")
    claude.chat("c", "STILL WANTED", "answer")
    short = claude.paths["c"].read_bytes()
    claude.say("c", "a secret", "noted")
    world.snapshot()
    write(claude.paths["c"], short)
    assert world.lost() == {"c": "shrunk"}
    world.run(verb, "c", *(["--yes"] if verb == "forget" else []))
    claude.delete("c")
    world.snapshot()
    prune(world)
    assert (in_some_snapshot(world, "STILL WANTED"), world.lost()) == (True, {"c": "vanished"})


@pytest.mark.slow
def test_what_an_overwrite_replaced_outlasts_its_journal(world, claude, clock):
    claude.chat("c", "one", "two")
    world.snapshot()
    claude.say("c", "only on disk", "four")
    for options in (["--dry-run"], []):
        assert len(world.api().snapshots()) == 1
        assert world.restore("latest", "--chat", "c", "--overwrite", *options) == {"c": "restore"}
    safety = world.api().snapshots()[-1].id
    assert world.texts("c", "--snapshot", "latest") == world.texts("c") == ["one", "two"]
    clock.wait(40)
    assert (world.lost(), world.snapshot()["changes"], world.lost()) == ({}, [], {})
    assert world.json("prune", "--keep-last", 1)["expired_journals"] == 1
    world.restore(safety, "--chat", "c")
    assert world.texts("c", "--snapshot", "now")[2:] == ["only on disk", "four"]
