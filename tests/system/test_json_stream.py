import io
import json

import pytest

from backup_tool.system.json_stream import BLOCK, Elements, Flaw


@pytest.mark.parametrize("indent", [None, 1])
def test_a_block_may_end_anywhere(indent):
    items = [
        {"t": 1.5e300, "text": 'é\U0001f600"\\]'},
        12345,
        -1.5e-07,
        "]",
        None,
        [{}],
        {"n": [True, {}]},
        {},
    ]
    head = {"a": -1.25e-07, "b": {"list": [False]}, "z": 1024}
    text = json.dumps({"a": head["a"], "list": items} | head, indent=indent)
    for cut in range(len(text) + 1):
        elements = Elements(io.BytesIO((" " * (BLOCK - cut) + text).encode()), "list")
        assert list(elements) == [item for item in items if isinstance(item, dict)]
        assert (elements.head, elements.damage) == (head, None)


def test_an_element_may_be_many_blocks_long():
    items = [{"text": "é" * 5 * BLOCK}, {"after": 1}]
    assert list(Elements(io.BytesIO(json.dumps(items, ensure_ascii=False).encode()))) == items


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
