"""A chat in pages of a fixed size, for a reader with a small memory."""

from dataclasses import dataclass

from backup_tool.library.export.formats import compact
from backup_tool.library.transcript import Transcript


@dataclass(frozen=True)
class Page:
    text: str
    following: tuple[int, int] | None
    """The message, and the offset in it, at which the next page starts."""


def read_page(transcript: Transcript, size: int, message: int = 1, offset: int = 0) -> Page:
    """At most `size` characters. A message is split only if it does not fit on a page by itself."""
    text = ""
    for each in transcript:
        if transcript.number < message or not (body := compact(each)):
            continue
        start = offset if transcript.number == message else 0
        rest = f"[{transcript.number}] {body}"[start:]
        if len(text) + len(rest) > size:
            return (
                Page(text, (transcript.number, 0))
                if text
                else Page(rest[:size], (transcript.number, start + size))
            )
        text += rest
    return Page(text, None)
