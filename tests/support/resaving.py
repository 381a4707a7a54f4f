"""Saves a home's JSON files again as editors, shells and formatters do. What they say stays the same."""

import codecs
import json
import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

import apsw

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
_INDIA = timezone(timedelta(hours=5, minutes=30))


@dataclass(frozen=True)
class Way:
    mark: bytes = b""
    encoding: str = "utf-8"
    line_end: str = "\n"
    last_line_end: bool = True
    blank_lines: bool = False
    indent: int | None = None
    sort_keys: bool = False
    escapes: bool = False
    local_times: bool = False

    def save(self, values, is_lines):
        indent = None if is_lines else self.indent
        values = map(_in_local_time, values) if self.local_times else values
        lines = [
            json.dumps(value, indent=indent, sort_keys=self.sort_keys, ensure_ascii=self.escapes)
            for value in values
        ]
        text = "\n".join(f"\n{line}\n \t" if self.blank_lines else line for line in lines)
        text = (text + "\n" * self.last_line_end).replace("\n", self.line_end)
        return self.mark + text.encode(self.encoding)


POWERSHELL = Way(codecs.BOM_UTF8, line_end="\r\n", indent=4, local_times=True)
WAYS = {
    "powershell": POWERSHELL,
    "formatter": Way(indent=2, sort_keys=True, escapes=True, blank_lines=True),
    "notepad": Way(codecs.BOM_UTF8, line_end="\r\n", last_line_end=False),
}
ALL_AT_ONCE = replace(POWERSHELL, last_line_end=False, blank_lines=True, sort_keys=True)
UTF_16 = {
    "little-endian": Way(codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    "big-endian": Way(codecs.BOM_UTF16_BE, "utf-16-be"),
}
"""What `>` in Windows PowerShell writes, and its twin. No app reads them."""


def resave(folder, way):
    """Every JSON and JSON Lines file below a folder, and the JSON in its databases. They keep their times."""
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        data, status = path.read_bytes(), path.stat()
        if data.startswith(b"SQLite format 3"):
            _reformat_cells(path, way)
        else:
            _resave_file(path, data, way)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _resave_file(path, data, way):
    is_lines = path.suffix in (".jsonl", ".ndjson")
    if way.mark == codecs.BOM_UTF8 and any(map(path.match, (".gemini/tmp/*/chats/*", "rollout-*"))):
        way = replace(way, mark=b"")  # to Gemini CLI and Codex it is damage
    with suppress(ValueError):
        lines = re.split("\r?\n", data.decode(json.detect_encoding(data)))
        texts = filter(str.strip, lines) if is_lines else ["".join(lines)]
        path.write_bytes(way.save([json.loads(text) for text in texts], is_lines))


def _reformat_cells(path, way):
    """As a database browser does, which leaves the encoding alone."""
    way = replace(way, mark=b"", encoding="utf-8")
    with closing(apsw.Connection(str(path))) as database:
        database.pragma("synchronous", "OFF")
        database.create_scalar_function("resaved", lambda text: way.save([json.loads(text)], False).decode())
        query = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
        for table, column in database.execute(f"{query} WHERE t.type = 'table'").fetchall():
            cell = f'"{column}"'
            is_object = f"typeof({cell}) = 'text' AND {cell} LIKE '{{%' AND json_valid({cell})"
            database.execute(f'UPDATE "{table}" SET {cell} = resaved({cell}) WHERE {is_object}')


def _in_local_time(value):
    if isinstance(value, dict):
        return {name: _in_local_time(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_in_local_time(item) for item in value]
    if isinstance(value, str) and _ISO_TIME.fullmatch(value):
        return datetime.fromisoformat(value).astimezone(_INDIA).isoformat(" ")
    return value
