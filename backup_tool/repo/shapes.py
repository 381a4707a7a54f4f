"""Checking that parsed JSON has the members and types that its format asks for."""

from typing import Any

COUNT = range(1 << 63)


class WrongShape(ValueError):
    """Its text is the name of the member that is absent or wrong."""


def require_shape(value: Any, shape: Any, name: str = "the top") -> None:
    """A shape is one of these.

    - A type, a set of the allowed values, or a range of integers.
    - `[shape]` for a list, and `(shape, None)` for what may be null or absent.
    - A dict of the members' shapes, beyond which others are allowed. `{str: shape}` is for all members.
    """
    if isinstance(shape, tuple):
        return None if value is None else require_shape(value, shape[0], name)
    if not _is_of_kind(value, shape):
        raise WrongShape(repr(name))
    if isinstance(shape, list):
        for item in value:
            require_shape(item, shape[0], name)
    elif isinstance(shape, dict):
        for member, inner in (dict.fromkeys(value, shape[str]) if str in shape else shape).items():
            require_shape(value.get(member), inner, member)
    return None


def _is_of_kind(value: Any, shape: Any) -> bool:
    if isinstance(shape, range):
        return type(value) is int and value in shape
    if isinstance(shape, set):
        return type(value) in (str, int) and value in shape
    return type(value) is (shape if isinstance(shape, type) else type(shape))
