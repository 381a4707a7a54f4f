"""Builds, as streams, the transcripts that a restore writes when a saved file will not do as it is."""

import codecs
from collections.abc import Container, Iterator

from backup_tool.apps.claude_code.layout import TranscriptFile
from backup_tool.apps.claude_code.transcript import CUSTOM_TITLE
from backup_tool.model.changes import Generated
from backup_tool.model.refill import is_remainder
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at, value_at

_PLACES_OF_WORDS = (("message", "content"), ("content",), ("attachment",))


def with_title(saved: TranscriptFile, chat_id: str, title: str) -> Generated:
    """Return a transcript as it is, followed by a record that names it."""
    record = jsontext.dumps({"type": CUSTOM_TITLE, "customTitle": title, "sessionId": chat_id})

    def blocks() -> Iterator[bytes]:
        last = b"\n"
        with saved.tree.open(saved.path) as stream:
            for last in jsontext.utf8_lines(stream, jsonl.MAX_LINE):
                yield last
        if not last.endswith(b"\n"):
            yield b"\n"
        yield record + b"\n"

    return Generated.streamed(blocks)


def with_saved_messages(
    live: TranscriptFile, saved: TranscriptFile, message_ids: Container[str]
) -> Generated | None:
    """Return the transcript on disk with the saved lines of these messages in place of what is left of them.

    A line with different text stays, since that may be an edit. The result is None if every line stays.
    """
    offsets: dict[str, int] = {}
    with saved.tree.open(saved.path) as stream:
        position = 0
        while line := stream.readline(jsonl.MAX_LINE):
            if (name := _id_in(line)) in message_ids:
                offsets.setdefault(name, position)
            position += len(line)

    def choices() -> Iterator[tuple[bytes, bytes]]:
        with live.tree.open(live.path) as now, saved.tree.open(saved.path) as then:
            for line in jsontext.utf8_lines(now, jsonl.MAX_LINE):
                chosen = line
                if (name := _id_in(line)) in offsets:
                    then.seek(offsets[name])
                    earlier = next(jsonl.lines(then)).removesuffix(b"\n") + b"\n"
                    if is_remainder(_words_in(line), _words_in(earlier)):
                        chosen = earlier
                yield line, chosen

    if all(line == chosen for line, chosen in choices()):
        return None
    return Generated.streamed(lambda: (chosen for _, chosen in choices()))


def in_utf8(live: TranscriptFile) -> Generated | None:
    """Convert a transcript that an editor saved as UTF-16, which the client cannot open. Else return None."""

    def blocks() -> Iterator[bytes]:
        with live.tree.open(live.path) as stream:
            text = codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), "utf-16")
            yield from codecs.iterencode(text, "utf-8")

    with live.tree.open(live.path) as stream:
        if stream.read(2) not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return None
    try:
        return Generated.streamed(blocks)
    except UnicodeError:
        return None


def _words_in(line: bytes) -> Json:
    record = jsontext.parse_object(line)
    return {"/".join(path): value_at(record, *path) for path in _PLACES_OF_WORDS}


def _id_in(line: bytes) -> str:
    return text_at(jsontext.parse_object(line), "uuid")
