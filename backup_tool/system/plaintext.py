"""Makes text from other programs safe to print."""

import json
import re
from typing import Any

# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[^\x00-\x7e]+")


def json_text(value: Any) -> str:
    """Return indented JSON in ASCII, so that it is the same in every locale."""
    # Half an emoji is legal in JSON, but strict parsers refuse the whole document for it.
    text = _SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False, indent=1))
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))
