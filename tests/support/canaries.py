"""Looks for planted text in all that chatbak has written, also where no snapshot refers to it."""

from contextlib import suppress

import zstandard

from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.pack import packs_in, read_frames
from tests.support.world import dump, tree

SQLITE, ZSTD = b"SQLite format 3", b"\x28\xb5\x2f\xfd"


def everything_in(folder, without=()):
    """The bytes of every file and of every cell, unpacked where they are zstd."""
    pieces = []
    for name, data in tree(folder).items():
        if folder / name in without:
            continue
        if data.startswith(SQLITE):
            rows = (row for table in dump(folder / name).values() for row in table)
            pieces += [cell for row in rows for cell in row if isinstance(cell, bytes)]
        elif not name.endswith(("-wal", "-shm")):
            pieces.append(data)
    for piece in [piece for piece in pieces if piece.startswith(ZSTD)]:
        with suppress(zstandard.ZstdError):
            pieces.append(zstandard.ZstdDecompressor().decompressobj().decompress(piece))
    return b"\n".join(pieces)


def written_bytes(world):
    """Return each frame of each pack, unpacked, and each other file outside the home that is backed up."""
    found = {}
    for path in world.folder.rglob("*"):
        if path.is_file() and not path.is_relative_to(world.home):
            found[str(path)] = path.read_bytes()
    for packs in world.folder.rglob("packs"):
        for pack in packs_in(packs):
            found |= {f"{pack}:{frame.id.hex()}": unpack_copy(frame) for frame in read_frames(pack)[0]}
    return found


def leaked(world, *canaries):
    """Return those of the canaries that chatbak has written anywhere."""
    contents = written_bytes(world).values()
    return [canary for canary in canaries if any(canary.encode() in data for data in contents)]
