"""Masking stored records, in each encoding that an app uses."""

import base64
import io
import json
import random

import pytest
import zstandard

from backup_tool.engine.privacy.encodings import CannotUnpack
from backup_tool.engine.privacy.masking import SecretMasker, fingerprint
from backup_tool.library.secrets.scan import secrets_in
from backup_tool.sqlite.rows import Text
from backup_tool.system.secret_scanner import filler
from tests.support.cursor import field
from tests.support.secrets import ANTHROPIC, GITHUB, KEY_LINES, PRIVATE_KEY

SECRET = ANTHROPIC.encode()


def in_json(data):
    return json.dumps({"a": "line\n" + data.decode()}).encode()


def in_protobuf(data):
    """The length before the key, and the tag after it, are both letters."""
    return field(1, field(1, data) + field(12, b"next"))


ENCODINGS = {
    "plain": lambda data: data,
    "JSON in JSON": lambda data: in_json(in_json(data)),
    "protobuf": in_protobuf,
    "hex": lambda data: in_json(data).hex().encode(),
    "upper hex of protobuf": lambda data: in_protobuf(data).hex().upper().encode(),
    "base64 in JSON": lambda data: in_json(base64.b64encode(b"x " + data)),
    "base64 of protobuf": lambda data: (
        b"~" + base64.urlsafe_b64encode(in_protobuf(data) + field(2, b"\xff" * 9))
    ),
    "UTF-16": lambda data: in_json(data).decode().encode("utf-16"),
    "zstd": lambda data: zstandard.compress(in_json(data)),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_secret_is_found_and_masked_in_place(encode):
    record, expected = encode(SECRET), encode(filler(len(SECRET)))
    assert [match.value for match in secrets_in([record])] == [SECRET]
    known = fingerprint(SECRET, "salt")
    for masker in (
        SecretMasker([SECRET]),
        SecretMasker(chooses=lambda m: fingerprint(m.value, "salt") == known),
    ):
        assert masker.record(record) == expected
        assert masker.record(encode(GITHUB.encode())) == encode(GITHUB.encode())
    assert secrets_in([expected]) == []


def test_a_known_value_is_masked_when_cut_short_or_escaped_but_not_in_another_key():
    value, other = "pässword/of-some-length".encode(), SECRET[:20] + b"X" * 30
    masker = SecretMasker([SECRET, value])
    assert masker.record(SECRET[:30] + b"... " + other) == filler(30) + b"... " + other
    assert json.loads(masker.record(json.dumps(value.decode()).encode())).strip("*~") == ""


def test_the_json_around_a_private_key_stays():
    record = json.dumps({"lines": PRIVATE_KEY.splitlines(), "text": PRIVATE_KEY}).encode()
    found = json.loads(SecretMasker(chooses=lambda _: True).record(record))
    assert (
        found["lines"][1:-1]
        == found["text"].splitlines()[1:-1]
        == [filler(len(k)).decode() for k in KEY_LINES]
    )


def test_a_row_keeps_its_storage_classes():
    row = SecretMasker([SECRET]).row({"text": Text(SECRET), "blob": SECRET, "number": 1, "none": None})
    assert row == {"text": filler(108), "blob": filler(108), "number": 1, "none": None}
    assert (type(row["text"]), type(row["blob"])) == (Text, bytes)


def test_a_large_file_is_masked_across_its_blocks():
    data = b"x\n" * (2**19 - 40) + PRIVATE_KEY.encode() + b"\ny\n" * 9000
    masked = b"".join(SecretMasker(chooses=lambda _: True).file(io.BytesIO(data)))
    assert (len(masked), [line for line in KEY_LINES if line.encode() in masked]) == (len(data), [])


def test_other_bytes_never_change():
    masker, chance = SecretMasker([SECRET], lambda _: True), random.Random(0)
    for size in range(0, 3000, 37):
        for start in (b"", b"\n", b"\xff\xfe", b"\xfe\xff"):
            noise = start + chance.randbytes(size)
            for record in (noise, base64.b64encode(noise), noise.hex().encode()):
                assert masker.record(record) == record


def test_a_bomb_is_refused():
    with pytest.raises(CannotUnpack):
        SecretMasker().record(zstandard.compress(b"a\n" * (8 << 20)))
