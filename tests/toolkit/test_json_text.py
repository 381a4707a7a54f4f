"""The readers that all apps share, on values and files as other programs spell them."""

import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backup_tool.model.mover import edited_lines
from backup_tool.model.view import Overlap
from backup_tool.system.times import parse_instant, to_iso
from backup_tool.toolkit.fields import as_identity, count_at
from tests.support.resaving import WAYS


@pytest.mark.parametrize(
    "spelling",
    [
        *(1781011212345, 1781011212.345, "1781011212345", " 1781011212.345 "),
        *("2026-06-09T13:20:12.345Z", "2026-06-09t13:20:12.345z", "2026-06-09 13:20:12,345"),
        *("2026-06-09T18:50:12.3450000+05:30", "2026-06-09T09:20:12.345-0400"),
        "2026-06-09 13:20:12.345000000+00:00",
    ],
)
def test_one_instant_in_many_spellings(spelling):
    assert to_iso(parse_instant(spelling)) == "2026-06-09T13:20:12.345Z"


@pytest.mark.parametrize("value", ["06/09/2026", "", "n/a", True, 0, -1, float("nan"), 9e10, "0001-01-01"])
def test_what_is_no_instant_is_not_guessed(value):
    assert parse_instant(value) is None


def test_an_early_date_is_not_taken_for_seconds():
    assert parse_instant("1970-01-02T00:00:00Z") == 86_400_000


def test_a_whole_number_may_have_a_point():
    assert [count_at(value) for value in (12, 12.0, 12.5, float("inf"), True)] == [12, 12, 0, 0, 0]


@pytest.mark.parametrize("odd", ["é", "\ud83d", 2**70])
def test_identity_ignores_the_order_of_members(odd):
    assert as_identity({"a": odd, "b": 1}) == as_identity({"b": 1, "a": odd}) != as_identity({"a": odd})


def rename(record):
    return "cwd" in record and not record.update(cwd="/new")


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_edited_lines_have_no_bom(way):
    data = way.save([{"cwd": "/old"}, {"text": "\u010a\u2028"}], True)
    lines = [new for _, new in edited_lines(io.BytesIO(data), rename) if new.strip()]
    assert lines[0].strip() == b'{"cwd":"/new"}'
    assert lines[1].decode().strip() in ('{"text": "\u010a\u2028"}', '{"text": "\\u010a\\u2028"}')


def test_a_line_in_a_windows_code_page_is_edited_and_loses_no_letter():
    ((_, new),) = edited_lines(io.BytesIO('{"cwd":"/old","text":"é"}\r\n'.encode("cp1252")), rename)
    assert new == b'{"cwd":"/new","text":"\\udce9"}\r\n'


@given(st.binary(max_size=6), st.binary(max_size=3), st.binary(max_size=3))
def test_the_overlap_of_two_streams(start, first, second):
    live, saved = start + first, start + second
    with mock.patch("backup_tool.model.view._BLOCK", 3):
        overlap = Overlap.of(io.BytesIO(live), io.BytesIO(saved))
    length = max(n for n in range(min(len(live), len(saved)) + 1) if live[:n] == saved[:n])
    assert overlap == (length, live.startswith(saved), saved.startswith(live))
