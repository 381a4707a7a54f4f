"""The frozen examples open whole, and a later version of each format is refused with nothing changed."""

import json
import shutil

import pytest

from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.pack import read_frames
from tests.engine.retention.test_markers import saved
from tests.support.archives import members, write_tar
from tests.support.cline_forks import KiloHome
from tests.support.editor import get_state, put_state
from tests.support.world import PROJECT, mostly_slow, sql, tree, write

FIXTURES = PROJECT / "fixtures"
FULL = FIXTURES / "repository-1-full"
MANIFEST = "chatbak-archive.json"
TASK = "1780000000000"


def adopt(world, repository):
    """Copy a repository as if it were this host's, and make the home as it was at the last snapshot."""
    shutil.copytree(repository, world.repo)
    manifests = [read_document(path) for path in world.repo.glob("snapshots/*")]
    last = max(manifests, key=lambda fields: fields["sequence"])
    for path in world.repo.glob("*/*.json"):
        text = json.dumps(read_document(path)).replace(last["host"]["id"], world.api().host_id)
        write_document(path, json.loads(text))
    world.run("restore", last["id"], "--to", world.home)


def test_the_frozen_partial_snapshot_gives_back_its_text(world):
    shutil.copytree(FIXTURES / "repository-2", world.repo)
    world.run("verify", "--deep")
    (name,) = (snapshot["id"] for snapshot in world.json("snapshots")["snapshots"] if snapshot["partial"])
    text = saved(world, name)
    assert [text.count(b"an old " + kind) for kind in (b"row", b"line", b"note")] == [1, 1, 1]


def test_the_frozen_snapshot_journal_and_provenance_of_format_2_open(world, claude):
    adopt(world, FIXTURES / "repository-2-whole")
    world.run("verify", "--deep")
    assert len(read_document(world.repo / "provenance.json")["staying"]) == 1
    assert world.texts("kept", "--snapshot", "latest") == ["one", "two", "five", "six"]
    world.undo()
    assert claude.listed() == {"kept"}


def test_the_full_repository_has_every_optional_member():
    def names(folder):
        return {name for path in FULL.glob(f"{folder}/*") for name in read_document(path)}

    assert names("undo") >= {"after", "began", "made_earlier", "only_once"}
    assert {path.suffixes[0] for path in FULL.glob("undo/*")} == {".json", ".done", ".undoing", ".undone"}
    assert "newest" in names("dismissals")
    assert any(read_document(path)["only_some_chats"] for path in FULL.glob("snapshots/*"))
    assert all(read_document(FULL / "provenance.json")[name] for name in ("pruned", "guests"))
    frames = [frame for path in FULL.glob("packs/*/*") for frame in read_frames(path)[0]]
    assert any(frame.filled_size < frame.raw_size for frame in frames)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["repository-1", "repository-1-full"])
def test_every_snapshot_of_a_frozen_repository_unpacks_and_reads(world, name):
    shutil.copytree(FIXTURES / name, world.repo)
    assert world.json("verify", "--deep")["snapshots"] == len(list(FIXTURES.glob(f"{name}/snapshots/*")))
    for snapshot in world.json("snapshots")["snapshots"]:
        out = world.folder / snapshot["id"]
        world.run("restore", snapshot["id"], "--to", out)
        assert sum(map(len, tree(out).values())) == sum(tool["bytes"] for tool in snapshot["tools"].values())
        chats = world.chats("--snapshot", snapshot["id"])
        assert len(chats) == snapshot["chats"]
        for chat in chats.values():
            assert len(world.texts(chat["id"], "--snapshot", snapshot["id"])) >= chat["messages"] > 0


@pytest.mark.slow
def test_the_frozen_journals_take_back_a_relink_and_then_a_move_of_two_steps(world):
    def projects():
        return {name: chat["project"] for name, chat in world.chats("--snapshot", "now").items()}

    adopt(world, FULL)
    kept = world.chats()["kept"]
    assert (kept["nickname"], kept["tags"]) == ("the-one", ["café"])
    assert projects() == {
        "kept": "/p/a/a/x",
        "recalled": "/p/api",
        "moved": "/p/new",
        TASK: "/home/dev/Café app",
    }
    world.undo()
    assert projects()["kept"] == "/p/a/a/a/x"
    world.undo()
    assert projects().keys() == {"kept", "recalled"}
    world.undo()
    assert projects().keys() == {"kept"}


@pytest.mark.slow
def test_the_frozen_journal_of_rows_from_an_image_takes_back_those_that_are_unchanged(world):
    adopt(world, FIXTURES / "repository-1-image")
    database = next(world.home.rglob("globalStorage/state.vscdb"))
    sql(database, "UPDATE cursorDiskKV SET value = '{}' WHERE key = 'checkpointId:one:1'")
    assert world.chats("--snapshot", "now").keys() == {"one", "two", "newer"}
    world.undo(code=3)
    assert world.chats("--snapshot", "now").keys() == {"one", "newer"}


@pytest.mark.slow
def test_the_frozen_journal_of_lists_takes_back_their_entries_and_no_setting(world, codex):
    adopt(world, FIXTURES / "repository-2-lists")
    kilo, names = KiloHome(world.home), codex.root / "session_index.jsonl"
    put_state(kilo.database, kilo.extension, get_state(kilo.database, kilo.extension) | {"mode": "later"})
    assert (len(kilo.entries()), len(names.read_bytes().splitlines())) == (2, 2)
    world.undo()
    assert [entry["task"] for entry in kilo.entries().values()] == ["About kept"]
    assert [json.loads(line)["thread_name"] for line in names.read_bytes().splitlines()] == ["About kept"]
    assert get_state(kilo.database, kilo.extension)["mode"] == "later"


@pytest.mark.parametrize(
    "pattern",
    mostly_slow(
        [
            "labels/*",
            "dismissals/*",
            "undo/????????????????.json",
            "snapshots/*",
            "chatbak.json",
            "provenance.json",
        ]
    ),
)
def test_a_newer_document_is_refused(world, pattern):
    shutil.copytree(FULL, world.repo)
    write(world.repo / "lock", "")
    path = min(world.repo.glob(pattern))
    write_document(path, read_document(path) | {"format": 3})
    before = tree(world.repo)
    for command in (["verify"], ["chats"], ["tag", "add", "x", "--tool", "claude-code"]):
        assert_refused_as_newer(world, path.name, *command)
    assert tree(world.repo) == before


def assert_refused_as_newer(world, name, *command):
    error = world.json(*command, code=1)["error"]
    assert error["code"] == "newer-format"
    assert name in error["message"]
    assert "Upgrade" in error["hint"]


def test_a_newer_archive_destination_or_configuration_is_refused(world, monkeypatch):
    files = members(FIXTURES / "archive-1.tar.zst")
    files[MANIFEST] = json.dumps(json.loads(files[MANIFEST]) | {"format": 3}).encode()
    assert_refused_as_newer(
        world, "later.tar.zst", "import", write_tar(world.folder / "later.tar.zst", files)
    )

    marker = shutil.copytree(FIXTURES / "destination-1", world.folder / "far") / "chatbak-destination.json"
    write_document(marker, read_document(marker) | {"format": 2})
    monkeypatch.setenv("CHATBAK_PASSPHRASE", (FIXTURES / "destination-1-recovery-key.txt").read_text())
    assert_refused_as_newer(world, "far", "pull", marker.parent)
    assert not world.repo.exists()

    write(world.config, (FIXTURES / "config-1.toml").read_bytes().replace(b"format = 1", b"format = 2"))
    assert_refused_as_newer(world, "config.toml", "snapshot")


@pytest.mark.slow
def test_the_frozen_destination_with_an_erasure_is_pulled_whole(world, monkeypatch):
    far = shutil.copytree(FIXTURES / "destination-1-erased", world.folder / "far")
    monkeypatch.setenv("CHATBAK_PASSPHRASE", (FIXTURES / "destination-1-erased-recovery-key.txt").read_text())
    world.run("pull", far)
    world.run("verify", "--deep")
    folders = {path.parent.name for path in world.repo.glob("*/*.json")}
    assert folders == {"snapshots", "undo", "labels", "erasures", "matches"}
    assert [chat["nickname"] for chat in world.chats("--all").values()] == ["kept"]
    assert world.texts("kept") == ["a kept prompt", "a reply", "a later prompt", "a later reply"]


@pytest.mark.parametrize("name", ["archive-1.tar.zst", "archive-2.tar.zst"])
def test_every_file_of_a_frozen_archive_comes_back(world, name):
    files = members(FIXTURES / name)
    del files[MANIFEST]
    imported = world.json("import", FIXTURES / name)
    world.run("restore", imported["id"], "--to", world.folder / "out")
    assert (tree(world.folder / "out"), imported["warnings"]) == (files, [])
