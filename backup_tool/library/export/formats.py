"""Renders a transcript as Markdown, JSON or compact text, a piece at a time."""

import re
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from backup_tool.apps.registry import APPS
from backup_tool.library.entry import Entry
from backup_tool.library.markup import parse_whole, without_colours
from backup_tool.library.transcript import Transcript
from backup_tool.model.message import Message
from backup_tool.model.new_chat import Exchange
from backup_tool.system.plaintext import json_text, printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

SPEAKERS = {"user": "You", "assistant": "Assistant", "tool": "Tool", "system": "System"}


def title_of(entry: Entry) -> str:
    return printable(" ".join(entry.chat.title.split())) or "(untitled)"


def local_time(ms: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(ms / 1000)) if ms else ""


def facts_of(entry: Entry) -> list[tuple[str, str]]:
    """Return the names and values that head an exported chat."""
    chat, saved = entry.chat, entry.snapshot
    facts = {
        "App": APPS[chat.tool].title,
        "Id": chat.id,
        "Project": chat.project,
        "Started": local_time(chat.created),
        "Updated": local_time(chat.updated),
        "Nickname": entry.nickname,
        "Tags": ", ".join(entry.tags),
        "Lost": entry.loss,
        "From snapshot": f"{saved.short_id}, {local_time(saved.created)}" if saved else "",
        "Version": "what the disk has now" if entry.standing == "remainder" else "",
        "Incomplete": chat.damage,
    }
    return [(name, printable(" ".join(value.split()))) for name, value in facts.items() if value]


def tool_sections(message: Message) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each tool call and result."""
    for call in message.tools:
        name = " ".join(call.name.split())
        if call.input or not call.output:
            yield f"Tool call: {name}".rstrip(": "), call.input
        if call.output:
            yield f"Tool result: {name}".rstrip(": "), without_colours(call.output)


def turns(transcript: Transcript) -> Iterator[tuple[Message, bool]]:
    """Yield each message that has content, and whether it starts a turn. A tool's result starts none."""
    last = None
    for message in transcript:
        if message.text or message.thinking or message.tools:
            role = "assistant" if message.role == "tool" and last == "assistant" else message.role
            yield message, role != last or role == "user"
            last = role


def as_json(transcript: Transcript, warnings: Iterable[str] = ()) -> Iterator[str]:
    yield f'{{"format": 1, "chat": {json_text(transcript.entry.to_json())},\n"messages": ['
    for number, message in enumerate(transcript):
        yield ("," if number else "") + json_text(message.to_json())
    yield f'],\n"cut": {json_text(transcript.cuts.to_json())},\n"warnings": {json_text(list(warnings))}}}\n'


def as_text(transcript: Transcript) -> Iterator[str]:
    yield f"{title_of(transcript.entry)}\n"
    yield " | ".join(f"{name}: {value}" for name, value in facts_of(transcript.entry)) + "\n\n"
    yield from map(compact, transcript)
    if cuts := str(transcript.cuts):
        yield f"\n{cuts}\n"


def compact(message: Message) -> str:
    """Return a message as plain text. Later lines are indented, so none can pass for another speaker."""
    parts = [("Thinking", message.thinking), (SPEAKERS[message.role], message.text)]
    said = [(heading, text) for heading, text in parts if text]
    lines = (f"{heading}: {text.strip()}" for heading, text in (*said, *tool_sections(message)))
    return "".join(re.sub(r"\n+", "\n  ", printable(line)) + "\n" for line in lines)


def as_markdown(transcript: Transcript) -> Iterator[str]:
    yield f"# {_escaped(title_of(transcript.entry))}\n\n"
    yield "".join(f"- {name}: {_escaped(value)}\n" for name, value in facts_of(transcript.entry))
    for message, starts_turn in turns(transcript):
        if starts_turn:
            sent = f" ({local_time(message.time)})" if message.time else ""
            yield f"\n## {SPEAKERS[message.role]}{sent}\n"
        if message.thinking:
            yield f"\n**Thinking**\n\n{_fenced(message.thinking)}\n"
        if text := printable(message.text):
            yield f"\n{text if _is_inert(text) else _fenced(text)}\n"
        for heading, body in tool_sections(message):
            yield f"\n**{_escaped(heading)}**\n\n{_fenced(body)}\n"
    if cuts := str(transcript.cuts):
        yield f"\n---\n\n{cuts}\n"


def as_handover(entry: Entry, exchanges: Iterable[Exchange]) -> Iterator[str]:
    """Render a chat as Markdown for a model to take up."""
    yield f"# {_escaped(title_of(entry))}\n\nThis is our chat so far. Read it, and go on from its end.\n"
    for exchange in exchanges:
        for speaker, text in zip(("User", "Assistant"), exchange, strict=True):
            yield f"\n## {speaker}\n\n{_fenced(text)}\n"  # so no text can pass for another speaker's


def _escaped(line: str) -> str:
    return re.sub(r"[\\`*\[\]<>&~$#|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(line))


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{printable(text).rstrip()}\n{fence}"


def _is_inert(text: str) -> bool:
    """Say whether Markdown is safe as it is: it runs, fetches and hides nothing, and closes its fences."""
    if not any(sign in text for sign in ("<", "![", "```", "~~~", "]:")):
        return True
    found: dict[str, object] = {}
    if (blocks := parse_whole(_parser(), f"{text}\n\n---", found)) is None:
        return False
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    is_closed = blocks[-1].type == "hr"
    return is_closed and not found.get("references") and not kinds & {"html_block", "html_inline", "image"}


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable("table")
