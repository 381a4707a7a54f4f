"""Stored ids are digests of JSON, so neither its size nor a change of library may alter a byte."""

import pytest

from backup_tool.system import jsontext

AS_READ_AND_AS_WRITTEN = [
    (b"[1.0,-0.0,1e-7,0.00001,1e15]", b"[1.0,-0.0,1e-7,0.00001,1000000000000000.0]"),
    (b'{"a":[1e21,-1.5e300]}', b'{"a":[1e+21,-1.5e+300]}'),
    (b"[18446744073709551615,-9223372036854775808]", b"[18446744073709551615,-9223372036854775808]"),
    (b"[18446744073709551616,-9223372036854775809]", b"[1.8446744073709552e+19,-9.223372036854776e+18]"),
    (b'["\\ud83d",1e-7,18446744073709551616]', b'["\\ud83d",1e-07,18446744073709551616]'),
    (b'["1e21 \\u00e9\\u007f\\u001f",true,null]', '["1e21 é\x7f\\u001f",true,null]'.encode()),
]


@pytest.fixture(autouse=True, params=["small", "huge"])
def size(request, monkeypatch):
    if request.param == "huge":
        monkeypatch.setattr(jsontext, "_LARGEST_FOR_ORJSON", 0)


@pytest.mark.parametrize(("read", "written"), AS_READ_AND_AS_WRITTEN)
def test_spelling(read, written):
    value = jsontext.loads(read)
    assert jsontext.dumps(value) == written
    assert jsontext.canonical(value).encode("utf-8", "backslashreplace") == written


def test_members_keep_their_order_unless_they_are_sorted():
    value = {"🙂": 1, "\uffff": 2, "b": {"z": 1, "A": 2}}
    assert jsontext.dumps(value).decode() == '{"🙂":1,"\uffff":2,"b":{"z":1,"A":2}}'
    assert jsontext.canonical(value) == '{"b":{"A":2,"z":1},"\uffff":2,"🙂":1}'
    assert jsontext.dumps({1: 2, None: 3}) == b'{"1":2,"null":3}'


def test_a_value_that_is_edited_keeps_a_very_large_integer():
    data = b"[123456789012345678901234567890]"
    assert jsontext.dumps(jsontext.loads_exactly(data)) == data
