"""Finding damage in the repository's packs, and stopping before it does harm."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from backup_tool.engine.views.stored import StoredFile
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.changes import Change, Generated, GraftRows, PutDatabase, PutFile
from backup_tool.progress import Progress
from backup_tool.repo.blob import FrameId
from backup_tool.repo.frames import stored_bytes, unpack_copy
from backup_tool.repo.pack import Frame
from backup_tool.repo.repository import Repository
from backup_tool.repo.threads import map_ahead

MISSING = "Stored data is missing. A pack has been deleted, cut short or not yet synced."


def find_bad_frames(repository: Repository, is_due: Callable[[Frame], bool], progress: Progress) -> list[str]:
    """Read some frames, and return a message for each bad frame.

    Bad frames are remembered, so that no later snapshot relies on one. Those that were bad before are always
    read again, in case a good copy has been put back.
    """
    frames, faults = repository.reader.frames, []
    due = [
        frame
        for frame_id in frames.by_id
        for frame in frames.copies(frame_id)
        if is_due(frame) or frame.id in frames.known_bad
    ]
    frames.forget_bad()
    with progress.stage("Reading every byte", sum(frame.stored_size for frame in due)) as advance:
        for frame, fault in zip(due, map_ahead(_fault_in, due), strict=True):
            if fault:
                faults.append(fault)
                try:
                    frames.unpack(frame.id)  # another copy may make up for it
                except RepositoryDamaged:
                    frames.mark_bad([frame.id], fault)
            advance(frame.stored_size)
    repository.remember_bad_frames()
    return faults


def require_intact(repository: Repository, changes: Iterable[Change]) -> None:
    """Raise `RepositoryDamaged` if any stored data that the changes would write is missing or bad."""
    reader, needed = repository.reader, set[FrameId]()
    for content in (c.content for c in changes if isinstance(c, PutFile | PutDatabase | GraftRows)):
        if isinstance(content, Generated):
            for _ in content.blocks():
                pass
        elif isinstance(content, StoredFile):
            for blob in filter(None, (content.entry.blob, content.later_rows)):
                if not reader.has(blob):
                    faults = filter(None, map(reader.frames.known_bad.get, blob.frames()))
                    raise RepositoryDamaged(next(faults, MISSING))
                needed |= blob.frames()
    for frame_id in needed:
        first, *others = reader.frames.copies(frame_id)
        if others:
            reader.frames.unpack(frame_id)  # which tries each copy
        else:
            stored_bytes(first)  # which checks its hash, and is quicker than unpacking


@contextmanager
def stopping_at_damage(consequence: str) -> Iterator[None]:
    """Explain why a command that deletes data stops when it meets damage. `consequence` starts the hint."""
    try:
        yield
    except RepositoryDamaged as error:
        error.hint = (
            f"{consequence}, as it cannot be known what that holds. `chatbak verify` names the files. "
            "Put them back from a copy, or move the documents that it names out of the repository."
        )
        raise


def _fault_in(frame: Frame) -> str | None:
    try:
        unpack_copy(frame)
    except RepositoryDamaged as error:
        return error.message
    return None
