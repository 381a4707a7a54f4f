"""Looks for planted text in all that chatbak has written, also where no snapshot refers to it."""

from backup_tool.repo.frames import packs_in, unpack_copy
from backup_tool.repo.pack import read_frames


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
