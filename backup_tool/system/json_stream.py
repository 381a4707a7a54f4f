"""Reads a JSON document that is mostly one long array, an element at a time.

The standard library parses each element. Streaming parsers built on yajl reject half an emoji and
integers over 64 bits, which JavaScript writes, so they would call a healthy chat damaged.
"""

import io
import json
import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, BinaryIO

from backup_tool.system import jsontext
from backup_tool.system.jsonl import MAX_LINE
from backup_tool.system.jsontext import Json

BLOCK = 1 << 16
"""How many characters are read at a time."""
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder()


class Flaw(Enum):
    """What is wrong with a document. Each value ends a sentence that starts with the file's name."""

    NOT_JSON = "is not valid JSON"
    EMPTY = "is empty"
    NO_LIST = "holds no list"


class Elements:
    """Iterates over the objects in an array, as far as the document is valid.

    The array is the document itself, or its `member`.
    """

    def __init__(self, stream: BinaryIO, member: str | None = None) -> None:
        self._stream, self._member = stream, member
        self._text, self._position = "", 0
        self.head: Json = {}
        """The document's other members, as far as it has been read."""
        self.damage: Flaw | None = None

    def __iter__(self) -> Iterator[Json]:
        with io.TextIOWrapper(self._stream, jsontext.ENCODING, "replace", newline="") as self._source:
            try:
                yield from (element for element in self._document() if isinstance(element, dict))
            except (ValueError, RecursionError):
                self.damage = Flaw.NOT_JSON

    def _document(self) -> Iterator[Any]:
        if not self._peek():
            self.damage = Flaw.EMPTY
        elif self._peek() == "[":
            yield from (self._value() for _ in self._items("[", "]"))
        else:
            self.damage = Flaw.NO_LIST
            for _ in self._items("{", "}"):
                name = str(self._value())
                self._expect(":")
                if name == self._member and self._peek() == "[":
                    self.damage = None
                    yield from (self._value() for _ in self._items("[", "]"))
                else:
                    self.head[name] = self._value()
        self._expect("")

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        """Pause before each item of an array or an object, for the caller to read it."""
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._expect(",")
                yield
        self._expect(closing)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except ValueError:
                if not self._read_more():
                    raise
            else:
                # A number near the end of a block may go on in the next one.
                if end + len("e+") < len(self._text) or not self._read_more():
                    self._position = end
                    return value

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise ValueError(f"expected {mark!r}")
        self._position += len(mark)

    def _peek(self) -> str:
        """Return the next character that is not blank, or nothing at the end."""
        while not (match := _NOT_BLANK.search(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = match.start()
        return match[0]

    def _read_more(self) -> bool:
        pending = len(self._text) - self._position
        block = self._source.read(max(BLOCK, pending)) if pending < MAX_LINE else ""
        if block:
            self._text, self._position = self._text[self._position :] + block, 0
        return bool(block)
