"""Reaches the text inside a stored record, however the app has wrapped it, and wraps it up again.

The wrappings are zstd, UTF-16, protobuf, hex and base64, in any nesting. An edit keeps the length of what it
is given, so that every offset and length around it stays true. Only zstd's output changes its size.
"""

import base64
import binascii
import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import zstandard

from backup_tool.system.secret_scanner import WORD_BYTES, without_escapes
from backup_tool.toolkit import protobuf
from backup_tool.toolkit.bombs import most_unpacked

Edit = Callable[[bytes], bytes]
"""Takes plain bytes, and returns them or as many others."""

_ZSTD = b"\x28\xb5\x2f\xfd"
_IMAGES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_SHORTEST, _DEEPEST = 8, 40
_BLOCK, _LARGEST_MESSAGE, _LARGEST_RECORD = 1 << 20, 32 << 20, 256 << 20
_KEY_START, _LONGEST_KEY = b"-----BEGIN ", 16 << 10
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_CLASSES = bytes(ord("w") if byte in WORD_BYTES else ord(" ") for byte in range(256))
_ENCODED = re.compile(b"w" * 40 + b"w*")
_FROM_URL_SAFE, _TO_URL_SAFE = bytes.maketrans(b"-_", b"+/"), bytes.maketrans(b"+/", b"-_")


class CannotUnpack(Exception):
    """Compressed data is damaged or out of all proportion, so nobody can say what it holds."""

    def __init__(self) -> None:
        super().__init__("it holds compressed data that does not unpack")


def edit_record(data: bytes, edit: Edit) -> bytes:
    """Return a cell or a block of a file with `edit` applied to all the text in it. Raises `CannotUnpack`."""
    if not data.startswith(_ZSTD):
        return _edited(data, edit, 0)
    plain = b"".join(_unpacked_blocks(io.BytesIO(data), len(data)))
    edited = _edited(plain, edit, 0)
    return data if edited == plain else zstandard.compress(edited)


def edit_file(source: BinaryIO, size: int, edit: Edit) -> Iterator[bytes]:
    """Yield a file's new bytes, a block at a time. Raises `CannotUnpack`."""
    if not is_packed(source):
        yield from (edit_record(block, edit) for block in _blocks(source))
        return
    packer = zstandard.ZstdCompressor().compressobj()
    for block in _unpacked_blocks(source, size):
        yield packer.compress(_edited(block, edit, 0))
    yield packer.flush()


def plain_blocks(source: BinaryIO, size: int, start: int = 0) -> Iterator[bytes]:
    """Yield a file's content in blocks of whole lines, unpacked if need be. Raises `CannotUnpack`."""
    if is_packed(source):
        return _unpacked_blocks(source, size)
    source.seek(start)
    return _blocks(source)


def is_packed(source: BinaryIO) -> bool:
    return _head(source).startswith(_ZSTD)


def is_in_lines(source: BinaryIO) -> bool:
    """Return whether a file is plain text, which can be read from the start of any line."""
    head = _head(source)
    return not (head.startswith(_ZSTD) or _BINARY.search(head))


def _head(source: BinaryIO) -> bytes:
    source.seek(0)
    head = source.read(512)
    source.seek(0)
    return head


def _blocks(source: BinaryIO) -> Iterator[bytes]:
    """Cut only between lines, and never inside a private key. Protobuf can only be read whole."""
    block = source.read(_BLOCK)
    if _BINARY.search(block, 0, 512) and not block.startswith((b"SQLite format", *_IMAGES)):
        block += source.read(_LARGEST_MESSAGE)
    while block:
        block += source.readline(_LARGEST_RECORD)
        if _KEY_START in block[-_LONGEST_KEY:]:
            block += source.read(_LONGEST_KEY) + source.readline(_LARGEST_RECORD)
        yield block
        block = source.read(_BLOCK)


def _unpacked_blocks(source: BinaryIO, size: int) -> Iterator[bytes]:
    allowance = most_unpacked(size)
    try:
        unpacked = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True, closefd=False)
        for block in _blocks(io.BufferedReader(unpacked)):  # type: ignore[arg-type, type-var, unused-ignore]
            allowance -= len(block)
            if allowance < 0:
                raise CannotUnpack
            yield block
    except zstandard.ZstdError as error:
        raise CannotUnpack from error


def _edited(data: bytes, edit: Edit, depth: int) -> bytes:
    if len(data) < _SHORTEST or data.startswith(_IMAGES):
        return data
    if depth >= _DEEPEST:
        return edit(data)
    if encoding := _UTF16.get(data[:2]):
        even = len(data) // 2 * 2
        text = data[:even].decode(encoding, "surrogatepass").encode("utf-8", "surrogatepass")
        edited = _edited(text, edit, depth + 1).decode("utf-8", "surrogatepass")
        return edited.encode(encoding, "surrogatepass") + data[even:]
    if message := _as_message(data):
        return b"".join(_edited_field(field, edit, depth) for field in message.fields)
    return _with_encoded_runs_edited(edit(data), edit, depth)


def _as_message(data: bytes) -> protobuf.Record | None:
    """Parse protobuf. A string's length, and the tag after it, can look like letters of that string."""
    if data.startswith(b"\n") or _BINARY.search(data, 0, 512):
        message = protobuf.Record(data)
        return message if message.is_whole else None
    return None


def _edited_field(field: protobuf.Field, edit: Edit, depth: int) -> bytes:
    if not isinstance(field.value, bytes):
        return field.wire
    return field.wire[: len(field.wire) - len(field.value)] + _edited(field.value, edit, depth + 1)


def _with_encoded_runs_edited(data: bytes, edit: Edit, depth: int) -> bytes:
    pieces, position = [], 0
    for run in _ENCODED.finditer(without_escapes(data).translate(_CLASSES)):
        pieces += [data[position : run.start()], _edited_run(data[run.start() : run.end()], edit, depth)]
        position = run.end()
    return b"".join([*pieces, data[position:]])


def _edited_run(run: bytes, edit: Edit, depth: int) -> bytes:
    """Edit a long word if it is hex or base64 of text or protobuf. Hashes and ciphertext are neither."""
    try:
        plain, is_hex = binascii.unhexlify(run), True
    except binascii.Error:
        if len(run) % 4 == 1:
            return run
        plain, is_hex = base64.b64decode(run.translate(_FROM_URL_SAFE) + b"=="), False
    if not _is_text(plain) and not _as_message(plain):
        return run
    edited = _edited(plain, edit, depth + 1)
    if edited == plain:
        return run
    if is_hex:
        return binascii.hexlify(edited).upper() if run.isupper() else binascii.hexlify(edited)
    encoded = base64.b64encode(edited)[: len(run)]
    return encoded.translate(_TO_URL_SAFE) if b"-" in run or b"_" in run else encoded


def _is_text(data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data[:512])
    except UnicodeDecodeError:
        return False
    return True
