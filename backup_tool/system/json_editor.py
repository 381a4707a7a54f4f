"""Changes values in a JSON text that a person wrote, and keeps every other character of it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Keys = Sequence[str | int]
"""The way from the document to a value: names of members, and positions in lists."""

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s\ufeff,:]*")
_LINE_END = re.compile(r"\r\n?|\n")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Item:
    """Where a member or an element is in the text. A member starts at its name."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonEditor:
    """Holds a JSON text, which may have a BOM and comments. Raises `ValueError` if it is invalid."""

    def __init__(self, text: str) -> None:
        self._newline = found[0] if (found := _LINE_END.search(text)) else "\n"
        self._load(text)
        indented = re.search(r'^([ \t]+)"', self._code, re.MULTILINE)
        self._indent = indented[1] if indented else "  "

    @property
    def has_comments(self) -> bool:
        return self._code != self.text

    def get(self, keys: Keys, default: Any = None) -> Any:
        value = self.value
        try:
            for key in keys:
                value = value[key]
        except (LookupError, TypeError):
            return default
        return value

    def set(self, keys: Keys, value: Any) -> None:
        """Replace a value or add it, with any objects that lead to it. A list grows at its end."""
        start, end = self._span(())
        for depth, key in enumerate(keys):
            if self._code[start] != ("{" if isinstance(key, str) else "["):
                raise ValueError(f"`{'.'.join(map(str, keys[:depth]))}` has an unexpected type")
            if (item := self._find(start, key)) is None:
                for inner in reversed(keys[depth + 1 :]):
                    value = {inner: value} if isinstance(inner, str) else [value]
                return self._append(start, end - 1, key, value)
            start, end = item.value_start, item.end
        return self._load(self.text[:start] + json.dumps(value, ensure_ascii=False) + self.text[end:])

    def remove(self, keys: Keys) -> None:
        """Remove a value, with the objects and lists that held nothing else."""
        opening, end = self._span(keys[:-1])
        items, item = self._items(opening), self._find(opening, keys[-1])
        assert item
        text, start = self.text, len(self.text[: item.start].rstrip())
        if "//" in self._line_up_to(start) and self._code[start - 1] == " ":
            start = start if text[item.end :].lstrip(" \t,")[0] in "\r\n" else item.start  # it ends a comment
        if len(items) > 1:
            comma = self._code.index(",", items[-2].end if item == items[-1] else item.end)
            cuts = sorted([(start, item.end), (comma, comma + 1)])
            self._load(text[: cuts[0][0]] + text[cuts[0][1] : cuts[1][0]] + text[cuts[1][1] :])
        elif (text[opening + 1 : start] + text[item.end : end - 1]).strip():  # a comment stays
            self._load(text[:start] + text[item.end :])
        elif len(keys) > 1 and not self._hides_another(keys[:-1]):
            self.remove(keys[:-1])
        else:
            self._load(text[: opening + 1] + text[end - 1 :])

    def _hides_another(self, keys: Keys) -> bool:
        """Say whether an earlier member has the same name, and would count if this one were gone."""
        return sum(item.key == keys[-1] for item in self._items(self._span(keys[:-1])[0])) > 1

    def _load(self, text: str) -> None:
        # With its comments blanked out, the text is plain JSON in which each position stays the same.
        code = _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)
        self.value: Any = json.loads(code.removeprefix("\ufeff"))
        self.text, self._code = text, code

    def _append(self, opening: int, closing: int, key: str | int, value: Any) -> None:
        text, items = self.text, self._items(opening)
        name = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        position = len(text[:closing].rstrip())
        has_lines = _LINE_END.search(text, opening, closing)
        if has_lines or (not items and _LINE_END.search(text)):
            margin = self._margin(items[-1].start) if items else self._margin(opening) + self._indent
            lines = (name + json.dumps(value, indent=self._indent, ensure_ascii=False)).split("\n")
            new = "".join(self._newline + margin + line for line in lines)
            if not has_lines:
                new += self._newline + self._margin(opening)
        else:
            new = (" " if items else "") + name + json.dumps(value, ensure_ascii=False)
        text = text[:position] + new + text[position:]
        self._load(f"{text[: items[-1].end]},{text[items[-1].end :]}" if items else text)

    def _margin(self, position: int) -> str:
        line = self._line_up_to(position)
        return line.removesuffix(line.lstrip(" \t"))

    def _line_up_to(self, position: int) -> str:
        return _LINE_END.split(self.text[:position])[-1]

    def _span(self, keys: Keys) -> tuple[int, int]:
        start, end = self._skip(0), len(self._code.rstrip())
        for key in keys:
            item = self._find(start, key)
            assert item
            start, end = item.value_start, item.end
        return start, end

    def _find(self, opening: int, key: str | int) -> _Item | None:
        """Return an item of the object or list that opens here. Of two with one name, the last counts."""
        return {item.key: item for item in self._items(opening)}.get(key)

    def _items(self, opening: int) -> list[_Item]:
        items, start = list[_Item](), self._skip(opening + 1)
        while self._code[start] not in "]}":
            key, value_start = len(items), start
            if self._code[opening] == "{":
                key, after_name = _DECODER.raw_decode(self._code, start)
                value_start = self._skip(after_name)
            items.append(_Item(key, start, value_start, _DECODER.raw_decode(self._code, value_start)[1]))
            start = self._skip(items[-1].end)
        return items

    def _skip(self, position: int) -> int:
        found = _BETWEEN_VALUES.match(self._code, position)
        assert found
        return found.end()
