"""Converts typed records (dataclasses, named tuples and msgspec structs) to and from parsed JSON.

The JSON text itself goes through `jsontext`, because msgspec's own parser refuses the lone surrogates that
stand for undecodable bytes in a file name. Its converter keeps them.
"""

from typing import Annotated, Any, TypeVar

import msgspec

Record = TypeVar("Record")
Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class InvalidRecord(ValueError):
    """JSON does not fit its record type. The message names the field."""


def decode(kind: type[Record], fields: object) -> Record:
    """Return parsed JSON as a record. Unknown fields are ignored, and absent ones take their defaults."""
    try:
        return msgspec.convert(fields, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRecord(str(error)) from error


def encode(record: object, *, sort: bool = False) -> Any:
    """Return a record as JSON values, with bytes in base64. `sort` puts its sets and dicts in order."""
    return msgspec.to_builtins(record, order="deterministic" if sort else None)
