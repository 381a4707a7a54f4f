"""Fuzz targets for chatbak's own formats. Most put the checksums right, to reach what lies behind them."""

import hashlib
import io
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import zstandard

from backup_tool.engine.archive.contents import Contents
from backup_tool.engine.archive.members import ArchiveFiles
from backup_tool.errors import BadArchive, NewerFormat, RepositoryDamaged, UnsafePath
from backup_tool.repo.blob import SPAN, Blob
from backup_tool.repo.documents import read_document
from backup_tool.repo.frames import Frames, pack_is_intact
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import MAX_FRAME, OpenPack, read_chunks
from backup_tool.repo.ranges import range_record
from backup_tool.repo.reader import Reader
from backup_tool.system import jsontext, records
from fuzz.target import as_file, target

_FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
_FROZEN = _FIXTURES / "repository-1"
_PACK = f"00/{'0' * 32}.pack"
_RAW = {b"a" * 16: bytes(range(256)) * 4, b"b" * 16: b"kept" + bytes(60)}
_REFUSALS = (BadArchive, NewerFormat, UnsafePath)


def _stored() -> list[bytes]:
    whole, zeroed = map(zstandard.ZstdCompressor(write_checksum=True).compress, _RAW.values())
    return [whole, zeroed + range_record([(0, 4)])]


def _pack_of(frames: list[tuple[bytes, bytes, int, int]]) -> bytes:
    with as_file("placeholder", b"") as beside:
        pack = OpenPack(beside.with_name("pack"))
        for frame_id, stored, raw_size, filled_size in frames:
            pack.add(frame_id, stored, raw_size, [(bytes(32), (frame_id, 0, 4))], filled_size)
        pack.finish()
        return pack.file.path.read_bytes()


@cache
def _packs() -> list[bytes]:
    return [_pack_of(list(zip(_RAW, _stored(), (1024, 64), (1024, 4), strict=True)))]


@target(_packs)
def pack(data: bytes) -> None:
    """No change to a pack goes unnoticed, and none gives other bytes."""
    with as_file(_PACK, data) as path:
        assert pack_is_intact(path) == (data in _packs())
        list(read_chunks(path))
        frames = Frames(path.parent.parent, {})
        for frame_id in frames.by_id:
            frames.is_zeroed(frame_id, 0, 8)
            with suppress(RepositoryDamaged):
                raw = frames.unpack(frame_id)
                assert len(frames.copies(frame_id)) > 1 or raw in _RAW.values()


@target(_stored)
def pack_frame(data: bytes) -> None:
    """As the stored bytes of a frame, beside a second copy of it."""
    raw_size = 0
    with suppress(zstandard.ZstdError):
        raw_size = min(max(0, zstandard.frame_content_size(data)), (1 << 32) - 1)
    frame_id = b"b" * 16
    copies = [(frame_id, data, raw_size, min(raw_size, 4)), (frame_id, _stored()[1], 64, 4)]
    with as_file(_PACK, _pack_of(copies)) as path, suppress(RepositoryDamaged):
        frames = Frames(path.parent.parent, {})
        frames.is_zeroed(frame_id, 0, 8)
        assert len(frames.unpack(frame_id)) <= MAX_FRAME


@cache
def _manifests() -> list[bytes]:
    return [path.read_bytes() for path in sorted(_FROZEN.glob("snapshots/*.json"))]


@target(_manifests)
def manifest(data: bytes) -> None:
    """A changed one fails its checksum. Checksum aside, it is refused or else usable."""
    with as_file("document.json", data) as path, suppress(RepositoryDamaged, NewerFormat):
        fields = read_document(path)
        assert any(fields.items() <= json.loads(seed).items() for seed in _manifests())
    try:
        found = Manifest.from_json(jsontext.parse_object(data) or {})
    except ValueError:
        return
    jsontext.dumps([found.summary(), found.to_json()])
    for record in found.tools.values():
        for table in filter(None, (record.files, record.catalogue)):
            _reader().has(table)


@cache
def _reader() -> Reader:
    return Reader(Frames(_FROZEN / "packs", {}))


@cache
def _blobs() -> list[Blob]:
    tools = (tool for data in _manifests() for tool in Manifest.from_json(json.loads(data)).tools.values())
    tables = [tool.files for tool in tools if tool.files]
    return [records.decode(Blob, entry["blob"]) for table in tables for entry in _reader().records(table)]


@target(lambda: [bytes([number]) + blob.packed_spans for number, blob in enumerate(_blobs())])
def blob(data: bytes) -> None:
    """The first byte picks a stored file, and the rest are its spans. It reads right or not at all."""
    original, spans = _blobs()[sum(data[:1]) % len(_blobs())], data[1:]
    spans = spans[: len(spans) - len(spans) % SPAN.size]
    changed = Blob(original.size, original.digest, spans, original.page_size)
    with suppress(RepositoryDamaged):
        assert _reader().read(changed) == _reader().read(original)
    with suppress(RepositoryDamaged):
        _reader().check(changed)
        assert _reader().read(changed) == _reader().read(original)


def _archives() -> list[bytes]:
    return [path.read_bytes() for path in sorted(_FIXTURES.glob("archive-*.tar.zst"))]


def _tars() -> list[bytes]:
    return [zstandard.ZstdDecompressor().stream_reader(data).read() for data in _archives()]


@target(_archives)
def archive(data: bytes) -> None:
    with suppress(*_REFUSALS):
        for member, blocks in ArchiveFiles(io.BytesIO(data), Path("archive")):
            content = b"".join(blocks)
            assert (len(content), hashlib.sha256(content).hexdigest()) == (member.size, member.sha256)


@target(_tars)
def archive_tar(data: bytes) -> None:
    archive(zstandard.compress(data, 1))


@target(lambda: [ArchiveFiles(io.BytesIO(data), Path("archive")).contents.encode() for data in _archives()])
def archive_manifest(data: bytes) -> None:
    try:
        contents = Contents.decode(data, Path("archive"))
    except _REFUSALS:
        return
    assert Contents.decode(contents.encode(), Path("archive")) == contents
    for member in contents.files:
        assert not {"", ".."} & set(member.path.split("/"))
