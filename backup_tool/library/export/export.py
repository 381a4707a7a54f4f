"""Writing chats to files."""

import filecmp
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from xxhash import xxh3_64_hexdigest

from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry, in_order
from backup_tool.library.export import formats, page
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
_FORMATS_BY_SUFFIX = {suffix: form for form, suffix in _SUFFIXES.items()}
_CONTENTS = "chats.html"
_TITLE_IN_NAME = 40


@dataclass
class Export:
    """What an export wrote, and what it could not."""

    files: list[tuple[Entry, Path]] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    """Files that were there with other content, and were left as they are."""
    cuts: Cuts = field(default_factory=Cuts)
    size: int = 0
    contents: Path | None = None
    """For several chats as HTML, the page that lists them."""

    @property
    def partial(self) -> bool:
        return bool(self.failed or self.kept)

    def to_json(self) -> Json:
        return {
            "chats": [entry.to_json() | {"path": str(path)} for entry, path in self.files],
            "failed": [str(entry.chat.key) for entry in self.failed],
            "kept": list(map(str, self.kept)),
            "cut": self.cuts.to_json(),
            "bytes": self.size,
            "contents": self.contents and str(self.contents),
        }


def render(transcript: Transcript, form: Format) -> Iterator[str]:
    """Return the chat in one of the formats, a piece at a time. All but JSON mask secrets by default."""
    if _known(form) != "json":
        transcript.mask_definite_secrets()
    return _WRITERS[form](transcript)


def export(
    library: Library, entries: Sequence[Entry], to: Path, form: Format | None, trim: Trim, *, overwrite: bool
) -> Export:
    """Write each chat into the folder `to`, or one chat to `to` itself if that has a format's suffix."""
    implied = None if to.is_dir() else _FORMATS_BY_SUFFIX.get(to.suffix.lower())
    if implied and len(entries) > 1:
        raise BadUsage(f"{len(entries):,} chats cannot go into the one file {to}.", "Name a folder.")
    form, result = _known(form or implied or "markdown"), Export()
    if implied:
        library.warn_of_newer_messages(entries)
    else:
        entries = [*entries, *library.continued_on_disk(entries)]
    paths: dict[str, tuple[Entry, Path]] = {}
    for entry in library.in_reading_order(entries, "Exporting"):
        with library.skip_if_unreadable(entry):
            transcript = Transcript(entry, library.messages(entry), trim)
            pieces = render(transcript, form)  # first, as it masks the title that names the file
            path = to if implied else to / (file_name(transcript.entry) + _SUFFIXES[form])
            library.context.reserve.require(path, 0)
            if _write(path, pieces, result, overwrite=overwrite):
                result.cuts += transcript.cuts
            paths[entry.name] = transcript.entry, path
    placed = [paths[entry.name] for entry in in_order(entries, "newest") if entry.name in paths]
    result.failed = [entry for entry in entries if entry.name not in paths]
    if form == "html" and len(placed) > 1:
        path, pieces = to / _CONTENTS, page.contents((entry, path.name) for entry, path in placed)
        if _write(path, pieces, result, overwrite=overwrite or _is_contents(path)):
            result.contents = path
    kept = set(result.kept)
    result.files = [(entry, path) for entry, path in placed if path not in kept]
    return result


def _known(form: Format) -> Format:
    if form not in _WRITERS:
        raise BadUsage(f"There is no format called `{form}`.", f"The formats are: {', '.join(_WRITERS)}.")
    return form


def file_name(entry: Entry) -> str:
    """Return a safe and unique name: the date, the tool, the words of the title, and a hash."""
    title = "-".join(re.findall(r"[^\W_]+", entry.chat.title.lower()))[:_TITLE_IN_NAME].strip("-")
    day = formats.local_time(entry.chat.created or entry.time)[:10] or "undated"
    return "-".join(filter(None, (day, entry.chat.tool, title, xxh3_64_hexdigest(entry.name.encode())[:12])))


def _is_contents(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(page.CONTENTS_MARK)) == page.CONTENTS_MARK.encode()
    return False


def _write(path: Path, pieces: Iterable[str], result: Export, *, overwrite: bool) -> bool:
    """Write a file, and say whether it was put in place.

    Other content is replaced only with `overwrite`, as an earlier export may be the last copy of messages.
    """
    durable.make_folders(path.parent)
    with durable.NewFile(durable.staging_path(path)) as file:
        for piece in pieces:
            file.write(piece.encode())
        file.finish()
        if path.exists() and not (overwrite or filecmp.cmp(file.path, path, shallow=False)):
            file.discard()
            result.kept.append(path)
            return False
        durable.rename(file.path, path)
    result.size += file.size
    return True
