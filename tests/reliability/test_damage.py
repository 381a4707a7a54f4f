"""Each kind of file in a repository, and each cache, is harmed in each way."""

import os
import random
import shutil
from dataclasses import dataclass

import platformdirs
import pytest

from backup_tool.repo.pack import read_frames
from tests.support.effort import chance_for, rounds
from tests.support.world import mostly_slow, overwrite, tree, write


def flip(path, offset, bit=4):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ bit]))


def harm(path, way, rng):
    size = path.stat().st_size
    if way == "flipped":
        flip(path, rng.randrange(size), 1 << rng.randrange(8))
    elif way == "cut short":
        os.truncate(path, rng.randrange(size - 1))  # a document does not need its last line break
    else:
        path.unlink()


def caches():
    return platformdirs.user_cache_path("chatbak", appauthor=False)


def packs(world):
    return set(world.repo.glob("packs/*/*.pack"))


def rot_content(pack):
    """In the largest frame, which is never one of chatbak's own tables here."""
    frame = max(read_frames(pack)[0], key=lambda frame: frame.raw_size)
    flip(pack, frame.offset + frame.stored_size // 2)


def noise(seed, length=20_000):
    return random.Random(seed).randbytes(length // 2).hex()


def keep_aside(world):
    """Returns a function that puts the repository, the home and the caches back as they are now."""
    folders = {path: world.folder / f"kept {n}" for n, path in enumerate((world.repo, world.home, caches()))}
    for path, copy in folders.items():
        shutil.copytree(path, copy)

    def put_back():
        for path, copy in folders.items():
            shutil.rmtree(path)
            shutil.copytree(copy, path)

    return put_back


@dataclass
class Past:
    states: dict
    """The home at each snapshot."""
    texts: dict
    """At each snapshot, the messages of each chat."""
    last: str


@pytest.fixture
def past(world, cursor, claude, codex, files_have_settled):
    """Three snapshots of three apps, and at least one of every other kind of file."""
    states, texts = {}, {}

    def snapshot():
        name = world.snapshot()["id"]
        states[name], texts[name] = world.state(), {chat: world.texts(chat) for chat in present(world)}
        return name

    cursor.chat("cu", noise(1), "yes")
    claude.chat("on-purpose")
    world.snapshot()
    claude.chat("cl", noise(2), "yes")
    thread = codex.chat("co", noise(3), "yes")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"]
    (first,) = (entry["id"] for entry in world.json("snapshots")["snapshots"])
    states[first], texts[first] = world.state(), {chat: world.texts(chat) for chat in present(world)}
    claude.delete("on-purpose")
    world.run("dismiss", "on-purpose")
    cursor.say("cu", noise(4), "again")
    claude.chat("later", noise(5), "yes")
    snapshot()
    claude.delete("cl")
    world.restore()
    world.run("nickname", "cu", "the-one")
    codex.say(thread, noise(6), "again")
    return Past(states, texts, snapshot())


def present(world):
    return set(world.chats("--snapshot", "now"))


KINDS = {
    "manifest": "snapshots/*.json",
    "pack": "packs/*/*.pack",
    "marker": "chatbak.json",
    "journal": "undo/????????????????.json",
    "journal mark": "undo/*.done.json",
    "dismissal": "dismissals/*.json",
    "label": "labels/*.json",
    "provenance": "provenance.json",
}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["flipped", "cut short", "deleted"])
def test_any_file_of_a_repository(world, past, way):
    by_kind = {kind: sorted(world.repo.glob(pattern)) for kind, pattern in KINDS.items()}
    assert all(by_kind.values())
    assert {world.repo / name for name in tree(world.repo)} == {world.repo / "lock"}.union(*by_kind.values())
    put_back, rng = keep_aside(world), chance_for(way)
    for kind, paths in by_kind.items():
        some = rng.sample(paths, rounds(min(len(paths), 1 + (kind == "pack")), len(paths)))
        for path in some * (1 if way == "deleted" else rounds(1, 3)):
            print(way, kind, path)
            put_back()
            world.run("verify")
            harm(path, way, rng)
            named = check_verify(world, path, is_noticed=(kind, way) != ("provenance", "deleted"))
            if rounds(kind in ("pack", "manifest"), True):
                check_unpacking(world, past, named)
                check_restore(world, past, named)
                put_back()
                harm(path, way, rng)
            check_healing(world, past, path, kind)


def check_verify(world, path, *, is_noticed):
    """Returns the snapshots that it names."""
    before = tree(world.repo)
    problems = world.json("verify", "--deep", code=4 if is_noticed else 0)["problems"]
    assert tree(world.repo) == before
    named = {snapshot for problem in problems for snapshot in problem["snapshots"]}
    if path.parent.name == "snapshots":
        assert named == {path.stem}
    elif path.suffix != ".pack":
        assert not named
    if is_noticed and (path.exists() or path.suffix != ".pack"):
        assert any(path.name in problem["message"] for problem in problems)
    return named


def check_unpacking(world, past, named):
    """No byte is wrong, and a snapshot that `verify` did not name is whole."""
    out = world.folder / "out"
    for snapshot, state in past.states.items():
        shutil.rmtree(out, ignore_errors=True)
        code = world.run("restore", snapshot, "--to", out, code=None).code
        written = world.state(out)
        assert written.items() <= state.items()
        assert written == state or (code != 0 and snapshot in named)


def check_restore(world, past, named):
    """Into a wiped home. Each chat is as some snapshot has it, and no older than an unharmed one."""
    world.wipe()
    result = world.run("restore", "--yes", code=None)
    assert result.code in ((0, 3) if named else (0,)), result
    restored = {chat: world.texts(chat, "--snapshot", "now") for chat in present(world)}
    for chat, texts in restored.items():
        assert texts in [held.get(chat) for held in past.texts.values()]
    for snapshot in past.texts.keys() - named:
        for chat, texts in past.texts[snapshot].items():
            assert chat == "on-purpose" or restored[chat][: len(texts)] == texts
    if any(restored.get(chat) != texts for chat, texts in past.texts[past.last].items()):
        assert past.last in named


def check_healing(world, past, path, kind):
    world.run("verify", "--deep", code=None)
    new, out = world.snapshot()["id"], world.folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    world.run("restore", "latest", "--to", out)
    assert world.state(out) == past.states[past.last]
    assert set(world.chats("--snapshot", "latest")) == past.texts[past.last].keys()
    if kind not in ("pack", "marker", "provenance"):
        path.unlink(missing_ok=True)  # as `verify` advises
        world.run("prune", "--keep-last", 99, "--accept-missing")
    problems = world.json("verify", "--deep", code=None)["problems"]
    assert not any(new in problem["snapshots"] for problem in problems)
    assert kind == "pack" or not problems


@pytest.mark.parametrize("app", mostly_slow(["claude", "cursor"]))
def test_chats_come_from_their_newest_copies_that_read(world, request, app):
    home = request.getfixturevalue(app)
    home.chat("same")
    home.chat("grown", "first", "yes")
    world.snapshot()
    older = packs(world)
    home.say("grown", noise(1), "again")
    home.chat("new", noise(2), "yes")
    damaged = world.snapshot()["id"]
    rot_content(*packs(world) - older)
    world.wipe()
    plan = world.json("restore", "--yes", code=3)
    actions = {chat["id"]: chat["action"] for chat in plan["chats"]}
    assert actions == {"same": "restore", "grown": "restore", "new": "unavailable"}
    assert any("grown comes from an earlier snapshot" in note for note in plan["notes"])
    assert (present(world), world.texts("grown", "--snapshot", "now")) == (
        {"same", "grown"},
        ["first", "yes"],
    )
    (problem,) = world.json("verify", code=4)["problems"]
    assert problem["snapshots"] == [damaged]
    assert {"grown", "new"} <= {name.partition(":")[2] for name in problem["chats"]}


@pytest.mark.slow
def test_a_damaged_list_does_not_hold_up_a_chat(world, claude):
    history = write(claude.root / "history.jsonl", f'{{"display": "{noise(1)}", "sessionId": "c"}}\n')
    claude.chat("other")
    world.snapshot()
    rot_content(*packs(world))
    claude.chat("c")
    world.snapshot()
    world.wipe()
    assert world.restore("--chat", "c", code=3) == {"c": "restore"}
    assert (present(world), history.exists()) == ({"c"}, False)


@pytest.mark.slow
def test_an_exact_restore_of_damaged_data_changes_nothing(world, claude):
    claude.chat("a")
    world.snapshot()
    older = packs(world)
    claude.chat("z", noise(1), "yes")
    damaged = world.snapshot()["id"]
    rot_content(*packs(world) - older)
    claude.say("a", "newer", "work")
    claude.delete("z")
    before = world.state()
    error = world.json("restore", damaged, "--exact", "--yes", code=1)["error"]
    assert (error["code"], world.state()) == ("repository-damaged", before)


@pytest.mark.slow
def test_a_loss_is_announced_even_if_the_last_snapshots_lists_are_gone(world, claude):
    claude.chat("old")
    world.snapshot()
    older = packs(world)
    claude.chat("new")
    world.snapshot()
    (packs(world) - older).pop().unlink()
    claude.delete("old")
    assert {c["id"]: c["change"] for c in world.snapshot()["changes"]} == {"old": "vanished", "new": "new"}


@pytest.mark.slow
def test_one_apps_damaged_list_of_files_does_not_hold_up_anothers_files(
    world, claude, codex, files_have_settled
):
    claude.chat("c")
    world.snapshot()
    (pack,) = packs(world)
    codex.chat("d")
    world.snapshot()
    pack.unlink()
    world.run("restore", "latest", "--to", world.folder / "out", code=3)
    assert world.state(world.folder / "out/.codex") == world.state(codex.root)


@pytest.mark.slow
def test_undo_does_not_skip_a_damaged_journal_or_repeat_one_with_a_damaged_mark(world, claude):
    def restore(chat):
        claude.delete(chat)
        earlier = set(world.repo.glob(KINDS["journal"]))
        world.restore("--chat", chat)
        (journal,) = set(world.repo.glob(KINDS["journal"])) - earlier
        return journal

    for chat in "abc":
        claude.chat(chat)
    world.snapshot()
    _, second, third = map(restore, "abc")
    write(third, "")
    assert third.name in world.undo(code=1)["error"]["message"]
    third.unlink()
    write(second.with_suffix(".done.json"), "")
    assert "did not finish" not in world.run("lost").err
    world.undo()
    assert claude.listed() == {"a", "c"}


def test_an_interrupted_restore_whose_journal_is_gone_does_not_stop_the_next(world, claude):
    for chat in "ab":
        claude.chat(chat)
    world.snapshot()
    earlier = packs(world)
    claude.delete("a")
    world.restore()
    for path in (*packs(world) - earlier, *world.repo.glob(KINDS["journal mark"])):
        path.unlink()
    claude.delete("b")
    assert "cannot be undone" in world.run("restore", "--yes").err
    assert claude.listed() == {"a", "b"}
    world.undo()
    assert claude.listed() == {"a"}


def test_a_flipped_bit_in_a_version_number_is_damage_and_locks_nobody_out(world, claude):
    claude.chat("c")
    world.snapshot()
    manifest = world.repo / f"snapshots/{world.snapshot()['id']}.json"
    flip(manifest, manifest.read_bytes().index(b"2,"), 1)
    assert b'"format": 3' in manifest.read_bytes()
    assert world.json("verify", code=4)["problems"][0]["snapshots"] == [manifest.stem]
    claude.delete("c")
    assert world.restore() == {"c": "restore"}


def test_a_deleted_manifest_is_missed_unless_prune_removed_it_or_a_copy_never_had_it(world, claude):
    claude.chat("c")
    world.snapshot()
    shutil.copytree(world.repo, world.folder / "copy")
    world.snapshot()
    assert world.json("prune", "--keep-last", 1)["removed"]
    world.run("verify")
    world.run("verify", "--repo", world.folder / "copy")
    newest = world.snapshot()["id"]
    (world.repo / f"snapshots/{newest}.json").unlink()
    assert [problem["snapshots"] for problem in world.json("verify", code=4)["problems"]] == [[newest]]


def garble(path, way, rng):
    size = path.stat().st_size
    if way == "random":
        write(path, rng.randbytes(size or 9))
    elif way == "spotted":
        for offset in rng.sample(range(size), min(size, 1 + size // 300)):
            flip(path, offset, 1 << rng.randrange(8))
    elif size > 1 or way == "deleted":
        harm(path, way, rng)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["deleted", "cut short", "random", "spotted"])
def test_all_works_with_every_cache_harmed(world, past, cursor, claude, way):
    def answers():
        commands = (["chats"], ["search", "again"], ["stats"], ["lost"], ["diff"], ["verify", "--deep"])
        return [world.json(*command) for command in commands]

    def harm_all():
        state = platformdirs.user_state_path("chatbak", appauthor=False)
        files = [path for top in (caches(), state) for path in sorted(top.rglob("*")) if path.is_file()]
        for path in files:
            garble(path, way, rng)
        return len(files)

    expected, put_back, rng = answers(), keep_aside(world), chance_for(way)
    for number in range(rounds(1, 10)):
        put_back()
        assert harm_all() > 5
        assert answers() == expected
        harm_all()
        write(claude.root / "projects/-p-api/cl/tool-results/new.txt", noise(2) + noise(number))
        cursor.put("composer.more", noise(number))
        world.snapshot()
        harm_all()
        world.run("prune", "--keep-last", 1)
        out = world.folder / f"out {number}"
        world.run("restore", "latest", "--to", out)
        assert world.state(out) == world.state()
        world.run("verify", "--deep")
