from hypothesis import given
from hypothesis import strategies as st

from backup_tool.toolkit.protobuf import Record, byte_fields, encode

FIELDS = st.lists(st.tuples(st.integers(1, 2**29 - 1), st.binary(max_size=300)), max_size=5)


@given(FIELDS)
def test_what_is_written_is_read_back(fields):
    data = b"".join(encode(*field) for field in fields)
    assert list(byte_fields(data)) == fields
    assert Record(data).is_whole
    assert not fields or not Record(data[:-1]).is_whole


@given(st.binary(max_size=40))
def test_any_bytes_give_the_fields_that_they_start_with(data):
    record = Record(data)
    wire = b"".join(field.wire for field in record.fields)
    assert data.startswith(wire)
    assert record.is_whole == (wire == data)


def test_nested_values_and_absent_ones():
    record = Record(bytes.fromhex("089601 1a08 0a02c3a9 12020801 25 00000000"))
    assert (record.integer(1), record.text(3, 1), record.child(3, 2).integer(1)) == (150, "é", 1)
    assert (record.text(1), record.integer(3), record.text(9, 9), record.instant(4)) == ("", 0, "", None)
