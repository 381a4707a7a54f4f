"""Reads and writes the repository's small JSON files. Each carries a format version and a checksum."""

import json
import re
from pathlib import Path

import msgspec
from blake3 import blake3

from backup_tool.errors import NewerFormat, RepositoryDamaged
from backup_tool.system import durable, jsontext, records
from backup_tool.system.jsontext import Json
from backup_tool.system.records import InvalidRecord, Record
from backup_tool.system.sharing import describe_refusal

_IN_FORMAT_2 = re.compile(r"(^|/)((snapshots|undo)/[0-9a-f]{16}|provenance|schedule)\.json$")
"""Release 0.1.0 knows only format 1, and must refuse these.

It would prune text, store erased chats, and crash on the schedule's timing.
"""


def write_document(path: Path, fields: Json, staging: Path | None = None) -> None:
    """Write a document atomically and durably, building it in `staging` if that is given."""
    body = {"format": _newest_format(path.as_posix()), **fields}
    data = json.dumps(body | {"checksum": _checksum(body)}, indent=1).encode() + b"\n"
    durable.make_folders(path.parent)
    durable.write_file(path, data, staged=staging and staging / path.name)


def read_document(path: Path, name: str = "") -> Json:
    """Read and check a document. `name` is its path in a repository, if it is not there yet."""
    try:
        fields = jsontext.parse_object(data := path.read_bytes())
    except OSError as error:
        raise RepositoryDamaged(f"Cannot read {path}: {describe_refusal(error)}.") from error
    if fields is None:
        raise RepositoryDamaged(f"{path} is damaged: it is not a JSON object.")
    version, checksum = fields.get("format"), fields.pop("checksum", None)
    # One flipped bit makes a 1 into a 3, and that must not lock the user out of the whole repository.
    newest = _newest_format(name or path.as_posix())
    in_known_formats = (_checksum(fields | {"format": known}) for known in range(1, newest + 1))
    if isinstance(version, int) and version > newest and checksum not in in_known_formats:
        raise NewerFormat(path, version, newest)
    is_plain = b"NaN" not in data and b"Infinity" not in data  # the quick way takes these for null
    if not (is_plain and checksum == _quick_checksum(fields)) and checksum != _checksum(fields):
        raise RepositoryDamaged(f"{path} is damaged: its checksum is wrong.")
    return fields


def write_record(path: Path, record: object, staging: Path | None = None) -> None:
    """Write a typed record as a document, with its sets and dicts sorted."""
    write_document(path, records.encode(record, sort=True), staging)


def read_record(kind: type[Record], path: Path) -> Record:
    """Return the typed record in a document. Raise `RepositoryDamaged` if it is absent or invalid."""
    try:
        return records.decode(kind, read_document(path))
    except InvalidRecord as error:
        raise RepositoryDamaged(f"{path} is damaged: {error}.") from error


def _newest_format(name: str) -> int:
    return 2 if _IN_FORMAT_2.search(name) else 1


def _quick_checksum(fields: Json) -> str:
    """Work like `_checksum` in a fifth of the time, but only for a document in ASCII and without floats."""
    try:
        return blake3(msgspec.json.encode(fields, order="sorted")).hexdigest()
    except (RecursionError, ValueError):
        return "not for this document"


def _checksum(fields: Json) -> str:
    try:
        return blake3(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    except RecursionError:
        return "nested more deeply than any document"
