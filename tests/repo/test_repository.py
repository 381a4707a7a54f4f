import io
import random
import shutil

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system.disks import Reserve
from tests.support.world import PROJECT, overwrite, tree, write


@pytest.fixture
def saved(world, cursor):
    """The state of a home of which there is one snapshot."""
    cursor.chat("c")
    cursor.put("composer.bulk", random.Random(0).randbytes(50_000))
    world.snapshot()
    return world.state()


def the_pack(world):
    (pack,) = world.repo.glob("packs/*/*.pack")
    return pack


def test_every_command_but_snapshot_wants_a_repository(world):
    for command in ("snapshots", "diff", "lost", "restore", "undo", "verify"):
        assert world.json(command, code=10)["error"]["code"] == "no-repository"
    assert not world.repo.exists()


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_a_flipped_bit_anywhere_in_a_pack_is_found_and_never_restored(world, saved, step):
    pack, out = the_pack(world), world.folder / "out"
    content = pack.read_bytes()
    rng = random.Random(1)
    offsets = [
        *range(0, 64, 9),
        *rng.sample(range(len(content)), 10),
        *range(len(content) - 1, len(content) - 700, -23),
    ]
    for offset in offsets[::step]:
        overwrite(pack, offset, bytes([content[offset] ^ 4]))
        assert world.json("verify", "--deep", code=4)["ok"] is False
        shutil.rmtree(out, ignore_errors=True)
        code = world.run("restore", "latest", "--to", out, code=None).code
        written = world.state(out)
        assert all(saved[name] == written[name] for name in written)
        assert (code == 0) == (written == saved)
        write(pack, content)
    assert world.json("verify", "--deep")["ok"] is True


def test_verify_names_what_is_affected(world, saved):
    pack = the_pack(world)
    overwrite(pack, pack.read_bytes().index(random.Random(0).randbytes(50_000)[30_000:30_016]), b"rot")
    assert world.json("verify")["ok"] is True
    (problem,) = world.json("verify", "--deep", code=4)["problems"]
    assert problem["snapshots"] == [world.json("snapshots")["snapshots"][0]["id"]]
    assert ".config/Cursor/User/globalStorage/state.vscdb" in problem["files"]
    assert problem["chats"] == ["cursor:c"]


def test_damaged_data_is_never_merged_into_the_app(world, cursor, saved):
    pack = the_pack(world)
    overwrite(pack, pack.read_bytes().index(random.Random(0).randbytes(50_000)[30_000:30_016]), b"rot")
    cursor.delete("c")
    before = tree(world.home)
    world.run("restore", "--yes", code=None)
    assert (tree(world.home), world.lost()) == (before, {"c": "vanished"})


@pytest.mark.parametrize("harm", ["deleted", "cut short"])
def test_the_next_snapshot_stores_missing_data_again(world, files_have_settled, saved, harm):
    pack = the_pack(world)
    pack.unlink() if harm == "deleted" else write(pack, pack.read_bytes()[:30_000])
    world.run("verify", code=4)
    world.snapshot()
    world.run("restore", "latest", "--to", world.folder / "out")
    assert world.state(world.folder / "out") == saved


def test_a_pack_without_its_table_of_contents_still_restores(world, saved):
    write(the_pack(world), the_pack(world).read_bytes()[:-10])
    world.run("verify", code=4)
    world.run("restore", "latest", "--to", world.folder / "out")
    assert world.state(world.folder / "out") == saved


def test_a_damaged_manifest_costs_that_snapshot_alone(world, cursor, saved):
    second = world.repo / f"snapshots/{world.snapshot()['id']}.json"
    write(second, second.read_text().replace('"closed"', '"clozed"'))
    write(world.repo / "snapshots/.DS_Store", "")
    write(world.repo / "chatbak.json", "")
    assert len(world.json("verify", code=4)["problems"]) == 2
    cursor.delete("c")
    assert world.restore() == {"c": "restore"}


@pytest.mark.parametrize("document", ["chatbak.json", "snapshots/*.json"])
def test_a_newer_format_is_refused(world, saved, document):
    (path,) = world.repo.glob(document)
    write_document(path, read_document(path) | {"format": 3})
    before = tree(world.repo)
    for command in ("snapshot", "lost"):
        assert world.json(command, code=1)["error"]["code"] == "newer-format"
    assert tree(world.repo) == before


HOLD_THE_LOCK = """
import sys
from pathlib import Path
from backup_tool.repo.repository import Repository
from backup_tool.repo.lock import Access
with Repository.open(Path(sys.argv[1]), Path(), Access[sys.argv[2]]):
    print(flush=True)
    sys.stdin.read()
"""


def test_one_writer_at_a_time_beside_any_readers(world, saved, spawn):
    spawn(HOLD_THE_LOCK, world.repo, "READ")
    writer = spawn(HOLD_THE_LOCK, world.repo, "WRITE")
    assert world.json("snapshot", code=11)["error"]["code"] == "repository-busy"
    world.run("restore", "--yes", code=11)
    assert world.lost() == {}
    writer.kill()
    writer.wait()
    world.snapshot()


PAGES = st.lists(
    st.sampled_from([bytes([kind]) * 512 for kind in (0, 1, 2, 10, 13)]), min_size=1, max_size=30
)


@given(st.lists(PAGES, min_size=1, max_size=4), st.randoms())
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_series_of_images_reads_back(tmp_path, images, rng):
    with Repository.open(tmp_path / "repo", tmp_path / "cache", Access.WRITE, create=True) as repository:
        blobs = []
        with repository.writer(Reserve(0)) as writer:
            for pages in images:
                step = rng.randint(1, 9)
                runs = [(first, pages[first : first + step]) for first in range(0, len(pages), step)]
                blobs.append(writer.images.store(rng.sample(runs, len(runs)), 512, blobs[-2:]))
            writer.publish()
        assert [repository.reader.read(blob) for blob in blobs] == [b"".join(pages) for pages in images]


@pytest.mark.parametrize("size", [0, 1, (1 << 20) - 1, 1 << 20, (9 << 20) + 1])
def test_a_file_of_any_size_reads_back(tmp_path, size):
    data = random.Random(size).randbytes(size)
    with Repository.open(tmp_path / "repo", tmp_path / "cache", Access.WRITE, create=True) as repository:
        with repository.writer(Reserve(0)) as writer:
            blob = writer.store_stream(io.BytesIO(data + b"written later"), size)
            writer.publish()
        assert repository.reader.read(blob) == data


def test_a_pack_is_a_plain_zstd_stream(world, saved):
    with the_pack(world).open("rb") as file:
        assert (
            b"question c" in zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()
        )


def test_the_frozen_repository_of_format_1_still_opens(world):
    shutil.copytree(PROJECT / "fixtures/repository-1", world.repo)
    assert world.json("verify", "--deep")["snapshots"] == 2
    assert world.changes("latest~1", "latest") == {
        "gone": "vanished",
        "on-purpose": "vanished",
        "grown": "grown",
    }
    assert list(world.lost("--dismissed")) == ["on-purpose"]
    assert world.restore() == dict.fromkeys(("gone", "grown", "from-the-cli"), "restore")
    assert world.texts("grown", "--snapshot", "now") == [
        "Why is the build slow?",
        "The cache is cold.",
        "Warm it.",
    ]


def test_the_frozen_undo_journal_of_format_1_still_opens(world):
    (world.home / ".config").mkdir()  # the journal names the folders of a Linux home
    shutil.copytree(PROJECT / "fixtures/repository-1", world.repo)
    world.restore()
    shutil.rmtree(world.repo)
    shutil.copytree(PROJECT / "fixtures/repository-1", world.repo)
    (journal,) = (path for path in (world.repo / "undo").iterdir() if path.name.count(".") == 1)
    fields = read_document(journal) | {"host": world.api().host_id}
    write_document(journal, fields, world.folder)
    world.undo()
    assert set(world.chats("--snapshot", "now")) == {"grown", "from-the-cli"}
