"""Writing chats to files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from xxhash import xxh3_64_hexdigest

from backup_tool.errors import BadUsage
from backup_tool.library import formats, page
from backup_tool.library.entry import Entry, in_order
from backup_tool.library.library import Library
from backup_tool.library.transcript import Cuts, Transcript, Trim
from backup_tool.system import durable
from backup_tool.system.jsontext import Json

Format = Literal["markdown", "json", "text", "html"]
_WRITERS: dict[Format, Callable[[Transcript], Iterator[str]]] = {
    "markdown": formats.as_markdown,
    "json": formats.as_json,
    "text": formats.as_text,
    "html": page.as_html,
}
_SUFFIXES: dict[Format, str] = {"markdown": ".md", "json": ".json", "text": ".txt", "html": ".html"}
_CONTENTS = "chats.html"
_TITLE_IN_NAME = 40
_BLOCK = 1 << 20


@dataclass
class Export:
    files: list[tuple[Entry, Path]] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    cuts: Cuts = field(default_factory=Cuts)
    size: int = 0
    contents: Path | None = None
    """For several chats as HTML, the page that lists them."""

    def to_json(self) -> Json:
        return {
            "chats": [entry.to_json() | {"path": str(path)} for entry, path in self.files],
            "failed": [str(entry.chat.key) for entry in self.failed],
            "cut": self.cuts.to_json(),
            "bytes": self.size,
            "contents": self.contents and str(self.contents),
        }


def render(transcript: Transcript, form: Format) -> Iterator[str]:
    """The chat in one of the formats, a piece at a time."""
    return _WRITERS[_known(form)](transcript)


def export(library: Library, entries: Sequence[Entry], to: Path, form: Format | None, trim: Trim) -> Export:
    """`to` is a folder, unless it ends like a file of one of the formats."""
    implied = (
        None if to.is_dir() else next((f for f, end in _SUFFIXES.items() if to.suffix.lower() == end), None)
    )
    if implied and len(entries) > 1:
        raise BadUsage(f"{len(entries):,} chats cannot go into the one file {to}.", "Name a folder.")
    form, result = _known(form or implied or "markdown"), Export()
    paths: dict[str, tuple[Entry, Path]] = {}
    for entry in library.one_by_one(entries, "Exporting"):
        with library.passing_over(entry):
            transcript = Transcript(entry, library.messages(entry), trim)
            path = to if implied else to / (_file_name(transcript.entry) + _SUFFIXES[form])
            library.context.reserve.require(path, 0)
            result.size += _write(path, render(transcript, form))
            result.cuts += transcript.cuts
            paths[entry.name] = transcript.entry, path
    result.files = [paths[entry.name] for entry in in_order(entries, "newest") if entry.name in paths]
    result.failed = [entry for entry in entries if entry.name not in paths]
    if form == "html" and len(result.files) > 1:
        result.contents = to / _CONTENTS
        result.size += _write(result.contents, page.contents((e, path.name) for e, path in result.files))
    return result


def _known(form: Format) -> Format:
    if form not in _WRITERS:
        raise BadUsage(f"There is no format called `{form}`.", f"The formats are: {', '.join(_WRITERS)}.")
    return form


def _file_name(entry: Entry) -> str:
    """Only letters and digits of the title get in, and the end is this chat's alone."""
    title = "-".join(re.findall(r"[^\W_]+", entry.chat.title.lower()))[:_TITLE_IN_NAME].strip("-")
    day = formats.local_time(entry.chat.created or entry.time)[:10] or "undated"
    return "-".join(filter(None, (day, entry.chat.tool, title, xxh3_64_hexdigest(entry.name.encode())[:12])))


def _write(path: Path, pieces: Iterable[str]) -> int:
    durable.make_folders(path.parent)
    with durable.NewFile(durable.staging_path(path)) as file:
        block = bytearray()
        for piece in pieces:
            block += piece.encode()
            if len(block) >= _BLOCK:
                file.write(bytes(block))
                block.clear()
        file.write(bytes(block))
        file.finish()
        durable.rename(file.path, path)
    return file.size
