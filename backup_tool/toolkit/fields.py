"""Picking values out of JSON in which any field can be absent or of another type."""

from typing import Any

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json


def value_at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


# These repeat the loop of `value_at`, as a first snapshot calls them millions of times.
def text_at(value: Any, *path: str) -> str:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def object_at(value: Any, *path: str) -> Json:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def list_at(value: Any, *path: str) -> list[Any]:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, list) else []


def objects_at(value: Any, *path: str) -> list[Json]:
    return [item for item in list_at(value, *path) if isinstance(item, dict)]


def texts_at(value: Any, *path: str) -> list[str]:
    return [item for item in list_at(value, *path) if isinstance(item, str)]


def count_at(value: Any, *path: str) -> int:
    found = value_at(value, *path)
    if type(found) is float and found.is_integer():  # JSON does not tell 12 from 12.0
        found = int(found)
    return found if type(found) is int and found > 0 else 0


def amount_at(value: Any, *path: str) -> float:
    found = value_at(value, *path)
    return float(found) if type(found) in (int, float) and 0 < found < 1e12 else 0.0


def as_identity(value: Any) -> str:
    """Return a text that tells a JSON value from others, however its file is formatted."""
    try:
        return value if isinstance(value, str) else jsontext.canonical(value)
    except RecursionError:
        return ""


def as_text(value: Any) -> str:
    """Return any JSON value as text for a person to read."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return jsontext.dumps(value).decode()
    except RecursionError:
        return "(nested too deeply to show)"
