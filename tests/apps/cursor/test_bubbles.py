"""A bubble that is parsed only in part gives the facts that it gives when parsed whole."""

import json

import pytest

from backup_tool.apps.cursor.formats.bubbles import facts_of, parse_for_facts
from backup_tool.system.jsontext import parse_object

WHOLE = json.dumps({"type": 1, "text": "words", "unread": "padding"}).encode()
BUBBLES = [
    *({"type": 1, name: "words"} for name in ("text", "rawText", "richText", "initText")),
    {"type": "user", "delegate": {"a": "words"}, "timingInfo": {"clientRpcSendTime": 1_780_000_000_000}},
    {"type": 1, "isSimulatedMsg": True, "createdAt": "2026-01-07T02:06:00.000Z"},
    {"capabilityType": 22, "thinking": {"text": "hm"}},
    *({"toolFormerData": {name: None, "result": "out"}} for name in ("name", "tool", "toolCallId", "status")),
    {"toolFormerData": "of another type", "text": "half an emoji: \ud83d"},
    [],
]
DAMAGED = [WHOLE[:-4], WHOLE + b"\0", *(WHOLE.replace(b"dd", bad) for bad in (b"\0\0", b"\xff", b"\\x"))]


@pytest.mark.parametrize("raw", [*(json.dumps(bubble).encode() for bubble in BUBBLES), *DAMAGED, b""])
def test_the_facts_are_the_same(raw):
    assert facts_of(parse_for_facts(raw)) == facts_of(parse_object(raw))
