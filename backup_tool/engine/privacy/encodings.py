"""Finds the text inside a stored record, however the app has encoded it, and encodes it again.

The encodings are zstd, UTF-16, protobuf, hex and base64, in any nesting. An edit keeps the length of what it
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
"""Takes decoded bytes, and returns bytes of the same length."""

ZSTD = zstandard.FRAME_HEADER
STEP_BACK = 1 << 16
"""A secret that was half written, however it is encoded, starts within this many bytes."""
_IMAGES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
PACKED = (ZSTD, *_UTF16)
"""A record that starts so has to be decoded before it can be searched."""
_SHORTEST_TEXT = 8
_MOST_LAYERS, _MOST_GUESSED_LAYERS = 40, 4
_BLOCK, _LARGEST_MESSAGE, _LARGEST_RECORD = 1 << 20, 32 << 20, 256 << 20
_KEY_START, _LONGEST_KEY = b"-----BEGIN ", 16 << 10
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SHORTEST_ENCODED, _LONGEST_ESCAPE = 40, 40
_WORD_OR_SPACE = bytes(ord("w") if byte in WORD_BYTES else ord(" ") for byte in range(256))
_NOT_HEX = bytes(byte for byte in range(256) if byte not in b"0123456789abcdefABCDEF")
_FROM_URL_SAFE, _TO_URL_SAFE = bytes.maketrans(b"-_", b"+/"), bytes.maketrans(b"+/", b"-_")


class CannotUnpack(Exception):
    """Compressed data is damaged or unpacks out of all proportion, so nobody can say what it holds."""

    def __init__(self) -> None:
        super().__init__("it holds compressed data that does not unpack")


def edit_record(data: bytes, edit: Edit) -> bytes:
    """Return a cell or a block of a file with `edit` applied to all the text in it. Raises `CannotUnpack`."""
    if not data.startswith(ZSTD):
        return _edited(data, edit, 0)
    plain = b"".join(_unpacked_blocks(io.BytesIO(data)))
    edited = _edited(plain, edit, 0)
    return data if edited == plain else zstandard.compress(edited)


def edit_file(source: BinaryIO, edit: Edit) -> Iterator[bytes]:
    """Yield a file's edited bytes, a block at a time. Raises `CannotUnpack`."""
    if not _head(source).startswith(ZSTD):
        yield from (edit_record(block, edit) for block in _blocks(source))
        return
    packer = zstandard.ZstdCompressor().compressobj()
    for block in _unpacked_blocks(source):
        yield packer.compress(_edited(block, edit, 0))
    yield packer.flush()


def texts_in(record: bytes) -> list[bytes]:
    """Return each text that `edit_record` would edit. Raises `CannotUnpack`."""
    texts: list[bytes] = []

    def note(plain: bytes) -> bytes:
        texts.append(plain)
        return plain

    edit_record(record, note)
    return texts


def possible_readings(data: bytes, depth: int = 0) -> Iterator[bytes]:
    """Yield some bytes, and all that the hex and base64 in them could stand for.

    This is much faster than `texts_in`, and the bytes may start and end anywhere. Most of it is noise.
    """
    yield data
    words = [data[start:end] for start, end in _long_words(data)] if depth < _MOST_GUESSED_LAYERS else []
    if not words:
        return
    letters = b"".join(words).translate(_FROM_URL_SAFE)
    for shift in range(4):
        padding = b"A" * (-(len(letters) - shift) % 4)
        yield from possible_readings(binascii.a2b_base64(letters[shift:] + padding), depth + 1)
    digits = letters.translate(None, _NOT_HEX)
    for shift in range(2):
        pairs = max(len(digits) - shift, 0) // 2
        yield from possible_readings(binascii.unhexlify(digits[shift : shift + 2 * pairs]), depth + 1)


def plain_blocks(source: BinaryIO, start: int = 0) -> Iterator[bytes]:
    """Yield a file's content in blocks of whole lines, unpacked if need be. Raises `CannotUnpack`.

    Only a file that `is_in_lines` may be given a `start`.
    """
    if not start and _head(source).startswith(ZSTD):
        return _unpacked_blocks(source)
    source.seek(start)
    return _blocks(source)


def is_in_lines(source: BinaryIO) -> bool:
    """Say whether a file is plain text, which can be read from the start of any line."""
    head = _head(source)
    return not (head.startswith(ZSTD) or _BINARY.search(head))


def _head(source: BinaryIO) -> bytes:
    source.seek(0)
    head = source.read(512)
    source.seek(0)
    return head


def _blocks(source: BinaryIO) -> Iterator[bytes]:
    """Yield blocks that end between lines, and never inside a private key. Protobuf comes as one block."""
    block = source.read(_BLOCK)
    if _BINARY.search(block, 0, 512) and not block.startswith((b"SQLite format", *_IMAGES)):
        block += source.read(_LARGEST_MESSAGE)
    while block:
        block += source.readline(_LARGEST_RECORD)
        if _KEY_START in block[-_LONGEST_KEY:]:
            block += source.read(_LONGEST_KEY) + source.readline(_LARGEST_RECORD)
        yield block
        block = source.read(_BLOCK)


def _unpacked_blocks(source: BinaryIO) -> Iterator[bytes]:
    allowance = most_unpacked(source.seek(0, io.SEEK_END))
    source.seek(0)
    try:
        plain = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True, closefd=False)
        for block in _blocks(io.BufferedReader(plain)):  # type: ignore[arg-type, type-var, unused-ignore]
            allowance -= len(block)
            if allowance < 0:
                raise CannotUnpack
            yield block
    except zstandard.ZstdError as error:
        raise CannotUnpack from error


def _edited(data: bytes, edit: Edit, depth: int) -> bytes:
    if len(data) < _SHORTEST_TEXT or data.startswith(_IMAGES):
        return data
    if depth >= _MOST_LAYERS:
        return edit(data)
    if encoding := _UTF16.get(data[:2]):
        even = len(data) // 2 * 2
        text = data[:even].decode(encoding, "surrogatepass").encode("utf-8", "surrogatepass")
        edited = _edited(text, edit, depth + 1).decode("utf-8", "surrogatepass")
        return edited.encode(encoding, "surrogatepass") + data[even:]
    if message := _as_message(data):
        return b"".join(_edited_field(field, edit, depth) for field in message.fields)
    return _with_long_words_edited(edit(data), edit, depth)


def _as_message(data: bytes) -> protobuf.Record | None:
    """Return the data as a protobuf message, if it is one.

    It has to be parsed, since a string's length, and the tag after it, can look like letters of that string.
    """
    if data.startswith(b"\n") or _BINARY.search(data, 0, 512):
        message = protobuf.Record(data)
        return message if message.is_whole else None
    return None


def _edited_field(field: protobuf.Field, edit: Edit, depth: int) -> bytes:
    if not isinstance(field.value, bytes):
        return field.wire
    return field.wire[: len(field.wire) - len(field.value)] + _edited(field.value, edit, depth + 1)


def _long_words(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield where each word starts and ends that is long enough to be hex or base64 of a secret."""
    classes, end = data.translate(_WORD_OR_SPACE), 0  # many times faster than a pattern
    while (start := classes.find(b"w" * _SHORTEST_ENCODED, end)) >= 0:
        end = classes.find(b" ", start + _SHORTEST_ENCODED)
        if end < 0:
            end = len(data)
        yield start, end


def _with_long_words_edited(data: bytes, edit: Edit, depth: int) -> bytes:
    pieces, position = [], 0
    for word_start, end in _long_words(data):
        start = _after_escape(data, word_start)
        if end - start >= _SHORTEST_ENCODED:
            pieces += [data[position:start], _edited_word(data[start:end], edit, depth)]
            position = end
    return b"".join([*pieces, data[position:]])


def _after_escape(data: bytes, start: int) -> int:
    """Return where a word really starts, if its first letters end an escape such as `\\n` or a colour."""
    if start == 0 or data[start - 1] not in b"\\[;":
        return start
    before = min(start, _LONGEST_ESCAPE)
    head = without_escapes(data[start - before : start + _LONGEST_ESCAPE])[before:]
    return start + len(head) - len(head.lstrip(b"\n"))


def _edited_word(word: bytes, edit: Edit, depth: int) -> bytes:
    """Edit a long word if it is hex or base64 of text or protobuf. Hashes and ciphertext are neither."""
    try:
        plain, is_hex = binascii.unhexlify(word), True
    except binascii.Error:
        if len(word) % 4 == 1:
            return word
        plain, is_hex = base64.b64decode(word.translate(_FROM_URL_SAFE) + b"=="), False
    if not _is_text(plain) and not _as_message(plain):
        return word
    edited = _edited(plain, edit, depth + 1)
    if edited == plain:
        return word
    if is_hex:
        return binascii.hexlify(edited).upper() if word.isupper() else binascii.hexlify(edited)
    encoded = base64.b64encode(edited)[: len(word)]
    return encoded.translate(_TO_URL_SAFE) if b"-" in word or b"_" in word else encoded


def _is_text(data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data[:512])
    except UnicodeDecodeError:
        return False
    return True
