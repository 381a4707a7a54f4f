"""JSON as other programs really write it: with a BOM, half an emoji, or bytes that are not UTF-8."""

import codecs
import json
from typing import Any

import orjson

Json = dict[str, Any]


def loads(data: bytes | str) -> Any:
    """Parse for reading. Raises `ValueError`. Very large integers may come back as floats."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _parse(data if isinstance(data, str) else decode(data))


def loads_exactly(data: bytes) -> Any:
    """Parse for editing and writing back, so refuse what would not survive that."""
    return _parse(data.decode(encoding_of(data)))


def parse_object(data: bytes | str | None) -> Json | None:
    """The object in `data`, or None if it holds anything else."""
    try:
        value = loads(data) if data else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    """Compact UTF-8. A lone surrogate, as in an undecodable file name, becomes a `\\u` escape."""
    try:
        return orjson.dumps(value)
    except TypeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def encoding_of(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace")


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
