"""The graph of shared, content-addressed blobs that Cursor needs to continue a chat."""

import base64
import binascii
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator

from backup_tool.apps.cursor.model_messages import read_model_message
from backup_tool.model.chat import ContentIds, Message
from backup_tool.system import jsontext
from backup_tool.toolkit.protobuf import byte_fields

Fetch = Callable[[str], bytes | None]
"""Takes a blob's id in hex."""

_MASK = b"*~*~"
_ID_SIZE = 32
_MAX_NESTING = 32
_MESSAGES, _TURNS, _ARCHIVES = 1, 8, (11, 13)  # fields of the State message
_HEX_ID = re.compile(rb"\b[0-9a-f]{64}\b")
_ENCODED_STATE = re.compile(rb"~[A-Za-z0-9+/_=-]+|\b(?:[0-9a-f]{2}){34,}\b")


def decode_state(text: str) -> bytes:
    """A `conversationState`: a tilde and base64, or hex."""
    try:
        if text.startswith("~"):
            return base64.urlsafe_b64decode(text[1:].replace("+", "-").replace("/", "_") + "==")
        return bytes.fromhex(text)
    except (ValueError, binascii.Error):
        return b""


def is_intact(blob_id: str, data: bytes) -> bool:
    """Say whether a blob has the content that its id is the hash of, apart from masked secrets."""
    return hashlib.sha256(data).hexdigest() == blob_id or _MASK in data


def required_ids(state: bytes) -> list[str]:
    """The blobs whose absence is certainly damage. Healthy databases lack some of the others."""
    return _ids_in(state, _MESSAGES, _TURNS)


def possible_ids(data: bytes, nesting: int = 0) -> Iterator[str]:
    """Everything that may be a reference. Cursor's schema keeps growing, so this over-collects."""
    for _, payload in byte_fields(data):
        if len(payload) == _ID_SIZE:
            yield payload.hex()
        elif len(payload) > _ID_SIZE and nesting < _MAX_NESTING:
            yield from possible_ids(payload, nesting + 1)


def possible_ids_in_any_encoding(data: bytes) -> Iterator[str]:
    """For rows that hold a state, or the id of one, in an encoding that is not documented."""
    yield from possible_ids(data)
    yield from (match.decode() for match in _HEX_ID.findall(data))
    for encoded in _ENCODED_STATE.findall(data):
        yield from possible_ids(decode_state(encoded.decode()))


def message_ids(state: bytes, fetch: Fetch) -> list[str]:
    """The blobs that hold a chat's messages in order, those since summarized first."""
    archives = (fetch(archive) or b"" for archive in _ids_in(state, *_ARCHIVES))
    current = _ids_in(state, _MESSAGES)
    summarized = dict.fromkeys(blob for archive in archives for blob in _ids_in(archive, _MESSAGES))
    still_current = set(current)
    return [blob for blob in summarized if blob not in still_current] + current


def read_messages(blob_ids: Iterable[str], fetch: Fetch) -> Iterator[Message]:
    ids = ContentIds()
    for blob_id in blob_ids:
        record = jsontext.parse_object(fetch(blob_id))
        if record and (
            message := read_model_message(record.get("role"), record.get("content"), ids.next(blob_id))
        ):
            yield message


def _ids_in(data: bytes, *numbers: int) -> list[str]:
    return [
        payload.hex()
        for number, payload in byte_fields(data)
        if number in numbers and len(payload) == _ID_SIZE
    ]
