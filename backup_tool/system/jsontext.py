"""Parses JSON as other programs really write it: with a BOM, half an emoji, or bytes that are not UTF-8.

The apps read their files as UTF-8 and nothing else. To guess another encoding would be to call a file
healthy that its app cannot open.
"""

import codecs
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import msgspec
import orjson

Json = dict[str, Any]
ENCODING = "utf-8-sig"
_LARGEST_FOR_ORJSON = 8 << 20
"""It reserves twelve times a text's size, and crashes if it cannot. So msgspec takes the larger ones."""


def loads(data: bytes | str) -> Any:
    """Parse for reading. Raises `ValueError`. Very large integers may come back as floats."""
    try:
        if len(data) <= _LARGEST_FOR_ORJSON:
            return orjson.loads(data)
        return _with_numbers(msgspec.json.decode(data), lambda number: orjson.loads(repr(number)))
    except (ValueError, RecursionError):
        # Both refuse a BOM, and the escape that JavaScript writes for half an emoji. json accepts that
        # escape, but takes nearly three times as long, so it comes second.
        return _parse(data if isinstance(data, str) else decode(data))


def loads_exactly(data: bytes) -> Any:
    """Parse for editing and writing back, so refuse what would not survive that."""
    return _parse(data.decode(ENCODING))


def edited(data: bytes, edit: Callable[[Json], bool]) -> bytes | None:
    """Return the object in `data` after `edit`, or None if there is none or `edit` reports no change."""
    try:
        # Bytes that are not UTF-8, as from a Windows code page, are written back as escapes.
        value = _parse(data.decode(ENCODING, "surrogateescape"))
        return dumps(value) if isinstance(value, dict) and edit(value) else None
    except (ValueError, RecursionError):
        return None


def parse_object(data: bytes | str | None) -> Json | None:
    """Return the object in `data`, or None if it holds anything else."""
    try:
        value = loads(data) if data else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def partial_parser(members: type) -> Callable[[bytes], Json | None]:
    """Return a quicker `parse_object` that may leave out whatever the `TypedDict` does not name."""
    decoder: msgspec.json.Decoder[Json] = msgspec.json.Decoder(members)

    def parse(data: bytes) -> Json | None:
        try:
            return decoder.decode(data)
        except (ValueError, RecursionError):
            return parse_object(data)

    return parse


def dumps(value: Any) -> bytes:
    """Return compact UTF-8. A lone surrogate, as in an undecodable file name, is written as an escape."""
    try:
        return _encode(value, sort=False)
    except (TypeError, ValueError):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def canonical(value: Any) -> str:
    """Return the same text for equal values, in whatever order their members were saved."""
    try:
        return _encode(value, sort=True).decode()
    except (TypeError, ValueError):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def decode(data: bytes) -> str:
    return data.decode(ENCODING, "replace")


def utf8_lines(stream: BinaryIO, limit: int) -> Iterator[bytes]:
    """Yield a file's lines, without its BOM. A line over the limit comes in pieces.

    Only LF ends a line, as JSON strings may hold other line breaks.
    """
    if first := stream.readline(limit).removeprefix(codecs.BOM_UTF8):
        yield first
    yield from iter(partial(stream.readline, limit), b"")


def utf16_as_utf8(stream: BinaryIO, errors: str) -> Iterator[bytes]:
    """Yield the blocks of a file that an editor saved as UTF-16, converted to what the apps can read."""
    text = codecs.iterdecode(iter(partial(stream.read, 1 << 20), b""), "utf-16", errors)
    return codecs.iterencode(text, "utf-8")


def strings_in(value: Any) -> Iterator[str]:
    """Yield the strings in a parsed value, however deep and in no set order, but not its members' names."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item


def _encode(value: Any, *, sort: bool) -> bytes:
    if len(msgspec.json.encode(value)) <= _LARGEST_FOR_ORJSON:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)
    spelled = _with_numbers(value, lambda number: msgspec.Raw(orjson.dumps(number)))
    return msgspec.json.encode(spelled, order="sorted" if sort else None)


def _with_numbers(value: Any, convert: Callable[[float], object]) -> Any:
    """Convert the very large numbers, on which the libraries differ. Stored ids were made with orjson."""
    if isinstance(value, dict):
        return {name: _with_numbers(member, convert) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item, convert) for item in value]
    return convert(value) if isinstance(value, int | float) and abs(value) >= 1e16 else value


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
