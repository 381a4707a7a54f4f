"""Renders a transcript as one HTML file that runs nothing and fetches nothing."""

from collections.abc import Iterable, Iterator
from functools import cache
from html import escape
from typing import TYPE_CHECKING
from urllib.parse import quote

from backup_tool.library.entry import Entry
from backup_tool.library.export.formats import SPEAKERS, facts_of, local_time, title_of, tool_sections, turns
from backup_tool.library.markup import caption, parse_whole
from backup_tool.library.transcript import Transcript
from backup_tool.model.message import Message
from backup_tool.system.plaintext import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Everything is escaped. The policy is a second line of defence.
_HEAD = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
body, pre { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; }
dd { margin: 0; }
dl, time, summary, footer { font-size: .85rem; opacity: .75; font-weight: normal; }
body > h2 { font-size: 1rem; margin: 1.5rem 0 .5rem; padding-top: 1rem; border-top: 1px solid #8884; }
pre, .plain { white-space: pre-wrap; }
pre, .user { background: #8882; border-radius: 6px; padding: .6rem .8rem; }
.user { background: #38f2; }
code, pre { font: .85rem/1.4 ui-monospace, monospace; }
summary { cursor: pointer; }
table { border-collapse: collapse; }
td, th { border: 1px solid #8884; padding: .2rem .6rem; text-align: left; }
footer { margin-top: 2rem; }
</style>
"""
CONTENTS_MARK = "<!-- chatbak's list of chats -->\n"
"""The first line of the contents page. It tells a later export that the page may be replaced."""


def as_html(transcript: Transcript) -> Iterator[str]:
    title = _text(title_of(transcript.entry))
    yield f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n"
    facts = (f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in facts_of(transcript.entry))
    yield f"<dl>{''.join(facts)}</dl>\n"
    for message, starts_turn in turns(transcript):
        if starts_turn:
            yield f"<h2>{SPEAKERS[message.role]} <time>{local_time(message.time)}</time></h2>\n"
        if message.thinking:
            yield _folded("Thinking", message.thinking)
        if message.text:
            yield _body(message)
        yield from (_folded(*section) for section in tool_sections(message))
    yield f"<footer>{transcript.cuts}</footer>\n"


def contents(files: Iterable[tuple[Entry, str]]) -> Iterator[str]:
    """Render the contents page, which links to the files beside it."""
    yield f"{CONTENTS_MARK}{_HEAD}<title>Chats</title>\n<h1>Chats</h1>\n"
    yield "<table><tr><th>Chat</th><th>Tool</th><th>Project</th><th>Updated</th></tr>\n"
    for entry, name in files:
        link = f'<a href="./{quote(name)}">{_text(title_of(entry))}</a>'
        cells = (link, entry.chat.tool, _text(entry.chat.project or ""), local_time(entry.time))
        yield f"<tr><td>{'</td><td>'.join(cells)}</td></tr>\n"
    yield "</table>\n"


def _body(message: Message) -> str:
    markdown = _markdown()
    if message.role == "assistant" and (tokens := parse_whole(markdown, printable(message.text))):
        for token in tokens:
            if token.type == "fence" and caption(token.info):
                token.content = f"{caption(token.info)}\n\n{token.content}"
        return f'<div dir="auto">{markdown.renderer.render(tokens, markdown.options, {})}</div>\n'
    return f'<div dir="auto" class="plain {message.role}">{_text(message.text)}</div>\n'


def _folded(heading: str, text: str) -> str:
    return f"<details><summary>{_text(heading)}</summary><pre>{_text(text)}</pre></details>\n"


def _text(text: str) -> str:
    return escape(printable(text))


@cache
def _markdown() -> "MarkdownIt":
    """Return a parser that leaves tags, links and images as plain text."""
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return markdown.disable(["image", "link", "autolink", "reference", "entity"])
