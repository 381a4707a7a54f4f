import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backup_tool.system import json_stream
from backup_tool.system.json_stream import Elements, Flaw

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=4), VALUES, VALUES, st.integers(1, 9), st.sampled_from([None, 1]))
def test_blocks_may_end_anywhere(items, before, after, block, indent):
    data = json.dumps({"a": before, "list": items, "z": after}, indent=indent).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_BLOCK", block)
        elements = Elements(io.BytesIO(data), "list")
        assert list(elements) == [item for item in items if isinstance(item, dict)]
    assert (elements.head, elements.damage) == ({"a": before, "z": after}, None)


@pytest.mark.parametrize(
    ("data", "values", "damage"),
    [
        (rb'[{"a":"\ud83d"},{"a":"\udc00"},{"a":100000000000000000000}]', ["\ud83d", "\udc00", 10**20], None),
        (b'[{"a":"\xff"}]', ["\ufffd"], None),
        (b" \r\n", [], Flaw.EMPTY),
        (b'{"other":[{"a":1}]}', [], Flaw.NO_LIST),
        (b'[{"a":1}]]', [1], Flaw.NOT_JSON),
        (b'[{"a":1},{"a":', [1], Flaw.NOT_JSON),
        (b'[{"a":1}{"a":2}]', [1], Flaw.NOT_JSON),
        pytest.param(b"[" * 200_000, [], Flaw.NOT_JSON, id="deep"),
    ],
)
def test_what_is_read_of_odd_documents(data, values, damage):
    elements = Elements(io.BytesIO(data), "list")
    assert ([element["a"] for element in elements], elements.damage) == (values, damage)


def test_it_reads_no_further_than_it_is_asked():
    stream = io.BytesIO(json.dumps([{"a": "x" * 1000}] * 2000).encode())
    elements = iter(Elements(stream))
    next(elements)
    assert stream.tell() < 200_000
