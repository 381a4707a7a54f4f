"""Splits a chat into pages of a fixed size, for an assistant with a limited context."""

from dataclasses import dataclass

from backup_tool.library.export.formats import compact
from backup_tool.library.transcript import Transcript


@dataclass(frozen=True)
class TextPage:
    """One page of a chat."""

    text: str
    following: tuple[int, int] | None
    """The message, and the offset in it, at which the next page starts."""


def read_page(transcript: Transcript, size: int, message: int = 1, offset: int = 0) -> TextPage:
    """Return at most `size` characters. A message is split only if it does not fit on a page by itself."""
    text = ""
    for each in transcript:
        if transcript.number < message or not (body := compact(each)):
            continue
        start = offset if transcript.number == message else 0
        rest = f"[{transcript.number}] {body}"[start:]
        if len(text) + len(rest) > size:
            if text:
                return TextPage(text, (transcript.number, 0))
            return TextPage(rest[:size], (transcript.number, start + size))
        text += rest
    return TextPage(text, None)
