"""Takes some chats' entries out of a document that lists many, and puts them into another version of it.

A document is JSON or protobuf, and either may be wrapped in a JSON string or in base64.
"""

import base64
import binascii
import re
from typing import Any

from backup_tool.engine.privacy.owners import LONGEST_NAME, Owners, Whose
from backup_tool.system import jsontext
from backup_tool.toolkit.protobuf import Record, byte_fields

_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")


def looks_like_json(data: bytes) -> bool:
    return bool(_JSON_START.match(data))


def is_message(data: bytes) -> bool:
    return Record(data).is_whole


def without_entries(data: bytes, owners: Owners) -> bytes | None:
    """Return a document less the entries that go. None means that all of it goes.

    Broken JSON that names one of the chats goes whole, since nobody can tell where that entry ends.
    """
    if not looks_like_json(data):
        text = data.decode("latin-1")
        if not _BASE64.fullmatch(text):
            return _split_message(data, owners)[0] if is_message(data) else data
        kept = _without(text, owners)
        return data if kept is text else str(kept).encode()
    try:
        value = _parsed(data)
        whose = owners.of_fields(value) if isinstance(value, dict) else Whose.UNKNOWN
        kept = _without(value, owners) if whose is Whose.UNKNOWN else value
    except (ValueError, RecursionError):
        return None if owners.are_named_in(data) else data
    if whose is Whose.GOES:
        return None
    return data if kept is value else jsontext.dumps(kept)


def with_entries_of(current: bytes, data: bytes | None, owners: Owners) -> bytes | None:
    """Return a document in which the entries of the chats that go are those that `current` has.

    `data` is None for a document that is to be removed. Where the two cannot be joined, `current` wins.
    """
    rest = without_entries(data, owners) if data else data
    current_rest = without_entries(current, owners)
    if current_rest == current:
        return rest
    if current_rest in (None, rest):
        return current
    if looks_like_json(current):
        try:
            return jsontext.dumps(_joined(_parsed(rest) if rest else None, _parsed(current), owners))
        except (ValueError, RecursionError):
            return current
    if _BASE64.fullmatch(text := current.decode("latin-1")):
        return str(_joined((rest or b"").decode("latin-1"), text, owners)).encode()
    return (rest or b"") + _split_message(current, owners)[1]


def _parsed(data: bytes) -> Any:
    return jsontext.loads_exactly(data.decode("utf-8", "replace").encode())


def _without(value: Any, owners: Owners) -> Any:
    """Return a JSON value less the entries that go: the very same object if it has none."""
    if isinstance(value, dict):
        members = {}
        for name, member in value.items():
            if (whose := _whose_member(name, member, owners)) is not Whose.GOES:
                members[name] = member if whose is Whose.STAYS else _without(member, owners)
        is_same = len(members) == len(value) and all(members[name] is value[name] for name in value)
        return value if is_same else members
    if isinstance(value, list):
        entries = []
        for entry in value:
            if (whose := owners.of_entry(entry)) is not Whose.GOES:
                entries.append(entry if whose is Whose.STAYS else _without(entry, owners))
        is_same = len(entries) == len(value) and all(a is b for a, b in zip(entries, value, strict=True))
        return value if is_same else entries
    if isinstance(value, str) and value[:1] in ("{", "["):
        data = value.encode("utf-8", "backslashreplace")
        kept = without_entries(data, owners)
        return value if kept is data else (kept or b"").decode()
    if isinstance(value, str) and (message := _message_in_base64(value)):
        kept, taken = _split_message(message, owners)
        return base64.b64encode(kept).decode() if taken else value
    return value


def _whose_member(name: str, member: Any, owners: Owners) -> Whose:
    whose = owners.of_name(name)
    if whose is Whose.UNKNOWN and isinstance(member, dict):
        whose = owners.of_fields(member)
    return Whose.GOES if whose is Whose.UNKNOWN and name in owners.projects else whose


def _joined(target: Any, current: Any, owners: Owners) -> Any:
    """Return a JSON value that lacks the entries that go, with those of `current` added to it."""
    rest = _without(current, owners)
    if rest is current:
        return target
    if target is None and isinstance(current, dict):  # it keeps what describes it, such as its version
        target = {name: member for name, member in rest.items() if not isinstance(member, dict | list)}
    elif target is None:
        target = type(current)()
    if rest == target or type(target) is not type(current):
        return current
    if isinstance(current, dict):
        members = dict(target)
        for name, member in current.items():
            if name not in rest:
                members[name] = member
            elif rest[name] is not member:
                members[name] = _joined(target.get(name), member, owners)
        return members
    if isinstance(current, list):
        return _joined_list(list(target), current, owners)
    if message := _message_in_base64(current):
        return base64.b64encode(_message_in_base64(target) + _split_message(message, owners)[1]).decode()
    now, other = (text.encode("utf-8", "backslashreplace") for text in (current, target))
    return (with_entries_of(now, other, owners) or b"").decode()


def _joined_list(entries: list[Any], current: list[Any], owners: Owners) -> list[Any]:
    for position, entry in enumerate(current):
        whose = owners.of_entry(entry)
        if whose is Whose.GOES:
            entries.insert(position, entry)
        elif whose is Whose.UNKNOWN and (rest := _without(entry, owners)) is not entry:
            if rest in entries:
                entries[entries.index(rest)] = entry
            else:
                entries.insert(position, entry)
    return entries


def _message_in_base64(text: str) -> bytes:
    """Return the protobuf message of which a text is the base64, or nothing if it is none."""
    try:
        data = base64.b64decode(text) if _BASE64.fullmatch(text) else b""
    except binascii.Error:
        return b""
    return data if is_message(data) else b""


def _split_message(data: bytes, owners: Owners) -> tuple[bytes, bytes]:
    """Return the fields of a protobuf message that stay, and those that go."""
    if (whose := _whose_message(data, owners)) is not Whose.UNKNOWN:
        return (b"", data) if whose is Whose.GOES else (data, b"")
    kept, taken = [], []
    for field in Record(data).fields:
        if isinstance(field.value, bytes) and _whose_message(field.value, owners) is Whose.GOES:
            taken.append(field.wire)
        else:
            kept.append(field.wire)
    return (b"".join(kept), b"".join(taken)) if taken else (data, b"")


def _whose_message(data: bytes, owners: Owners) -> Whose:
    """Judge a message by the first of its own strings that is a chat's id."""
    for _, payload in byte_fields(data):
        if len(payload) <= LONGEST_NAME:
            whose = owners.of_ids([payload.decode("utf-8", "replace")])
            if whose is not Whose.UNKNOWN:
                return whose
    return Whose.UNKNOWN
