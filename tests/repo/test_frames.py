"""Reading frames ahead, and telling which ranges two blobs share."""

import random

import pytest
import zstandard

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import SPAN, Blob, differing_ranges
from backup_tool.repo.frames import Frames
from backup_tool.repo.pack import OpenPack


def test_damage_in_a_frame_that_is_read_ahead_shows_only_when_it_is_asked_for(tmp_path):
    (tmp_path / "00").mkdir()
    pack = OpenPack(tmp_path / "00" / f"{'0' * 32}.pack")
    contents = {bytes([number]) * 16: bytes([number]) * (2 << 20) for number in range(6)}
    written = [
        pack.add(name, zstandard.compress(raw), len(raw), [], len(raw)) for name, raw in contents.items()
    ]
    pack.finish()
    damaged = written[3]
    with pack.file.path.open("r+b") as file:
        file.seek(damaged.offset + 10)
        file.write(b"rot")

    frames = Frames(tmp_path, {})
    for name, raw in contents.items():
        if name == damaged.id:
            with pytest.raises(RepositoryDamaged, match="damaged near byte"):
                frames.cached(name)
        else:
            assert frames.cached(name) == raw


@pytest.mark.parametrize("seed", range(5))
def test_differing_ranges_are_those_whose_bytes_are_stored_elsewhere(seed):
    chance = random.Random(seed)

    def blob_and_places():
        spans, places = [], []
        for _ in range(chance.randrange(8)):
            frame, offset = bytes([chance.randrange(2)]) * 16, len(places) + chance.randrange(2)
            spans.append(SPAN.pack(frame, offset, length := chance.randrange(5)))
            places += [(frame, offset + step) for step in range(length)]
        return Blob(len(places), "", b"".join(spans)), places

    for _ in range(200):
        (old, here), (new, there) = blob_and_places(), blob_and_places()
        expected = [at for at, place in enumerate(here) if [place] != there[at : at + 1]]
        assert [at for span in differing_ranges(old, new) for at in span] == expected
