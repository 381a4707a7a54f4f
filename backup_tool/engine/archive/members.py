"""Reads an archive's tar as a stream, and no more of it than the manifest declares."""

import hashlib
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import zstandard

from backup_tool.engine.archive.contents import MANIFEST, Contents, Member, require_safe_path
from backup_tool.errors import BadArchive, UnsafePath

MAX_MANIFEST = 256 << 20
"""Room for about half a million files."""
_MANIFEST_RATIO, _FILES_RATIO = 200, 1000
"""How many times the archive's size each may take. Chats compress about 6 to 1."""
_FILES_AT_ANY_RATIO = 1 << 30
"""A database can be mostly empty pages."""
_SLACK = 1 << 20
"""How much may come between two files: headers, folders and padding."""


class ArchiveFiles:
    """The files in an archive. Making one reads the manifest, and the files can then be read once."""

    def __init__(self, file: BinaryIO, archive: Path) -> None:
        self._archive, packed = archive, file.seek(0, os.SEEK_END)
        file.seek(0)
        self._stream = zstandard.ZstdDecompressor().stream_reader(
            file, read_across_frames=True, closefd=False
        )
        self._bytes_left = _SLACK
        with self._refusing_damage():
            self._tar = tarfile.open(fileobj=cast(BinaryIO, self), mode="r|")  # noqa: SIM115 - it owns no file
        header = self._next()
        if header is None or header.name != MANIFEST:
            raise BadArchive(
                f"{archive} is not a chatbak archive: it does not start with {MANIFEST}.",
                "If it holds a copy of the apps' folders, unpack it and run `chatbak import DIR`.",
            )
        self._require_plausible(header.size, min(MAX_MANIFEST, _SLACK + _MANIFEST_RATIO * packed))
        self.contents = Contents.decode(b"".join(self._blocks(header)), archive)
        self.size = sum(member.size for member in self.contents.files)
        self._require_plausible(self.size, _FILES_AT_ANY_RATIO + _FILES_RATIO * packed)

    def __iter__(self) -> Iterator[tuple[Member, Iterator[bytes]]]:
        """Yield each file with its blocks. A wrong checksum raises an error after the last block."""
        waiting = {member.name: member for member in self.contents.files}
        while header := self._next():
            member = waiting.pop(header.name, None)
            if member is None:
                raise self._bad(f"its manifest does not list {header.name!r}, or lists it only once")
            if header.size != member.size:
                raise self._bad(
                    f"{header.name!r} has {header.size:,} bytes, not the declared {member.size:,}"
                )
            yield member, self._checked(header, member)
        if waiting:
            raise self._bad(f"it is cut short, or lacks {min(waiting)!r}")
        with self._refusing_damage():
            while self.read(_SLACK // 16):  # zstd's checksum, the only one over the manifest, comes last
                pass

    def check(self) -> None:
        """Read the whole archive, and raise an error if anything is wrong with it."""
        for _member, blocks in self:
            for _ in blocks:
                pass

    def read(self, size: int) -> bytes:
        """Give tarfile the next bytes, up to a limit. It would read as many as a forged header says."""
        data = self._stream.read(size)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise self._bad("it holds more than its manifest declares")
        return data

    def _require_plausible(self, size: int, most: int) -> None:
        if size > most:
            raise BadArchive(
                f"Refused {self._archive}: it would unpack to {size:,} bytes or more, which is out of "
                "proportion to its size.",
                "If you trust it, unpack it with `tar --zstd -xf` and run `chatbak import DIR`.",
            )

    def _next(self) -> tarfile.TarInfo | None:
        with self._refusing_damage():
            while header := self._tar.next():
                header.name = header.name.removeprefix("./")
                if header.name != ".":
                    require_safe_path(header.name, self._archive)
                if header.isreg() and not header.issparse():
                    return header
                if not header.isdir():
                    raise UnsafePath(
                        f"Refused {self._archive}: {header.name!r} is a link or a special file.",
                        "The archive may have been tampered with. Nothing was imported.",
                    )
        return None

    def _checked(self, header: tarfile.TarInfo, member: Member) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for block in self._blocks(header):
            digest.update(block)
            yield block
        if digest.hexdigest() != member.sha256:
            raise self._bad(f"the checksum of {member.name!r} is wrong")

    def _blocks(self, header: tarfile.TarInfo) -> Iterator[bytes]:
        self._bytes_left = header.size + _SLACK
        with self._refusing_damage():
            stream = self._tar.extractfile(header)
            assert stream, "it is a regular file"
            while block := stream.read(1 << 20):
                yield block

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, zstandard.ZstdError, RecursionError, ValueError) as error:
            raise self._bad(f"it is damaged, cut short or not a .tar.zst ({error})") from error

    def _bad(self, reason: str) -> BadArchive:
        hint = "Nothing was imported. Get another copy of the archive."
        return BadArchive(f"Refused {self._archive}: {reason}.", hint)
