"""Renders Markdown as styled lines.

Textual's own Markdown makes a widget of each paragraph, which is too slow for a long chat.
HTML stays text, and a link is shown with its address and opens nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from textual.content import Content
from textual.highlight import highlight

from backup_tool.library.markup import caption, parse_whole
from backup_tool.system.plaintext import printable
from backup_tool.tui.text import QUIET, plain

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_BLANK, _NARROWEST = Content(""), 10


def markdown_lines(text: str, width: int) -> list[Content]:
    with suppress(RecursionError):  # emphasis can be nested without end
        if tokens := parse_whole(_PARSER, printable(text)):
            return list(_blocks(SyntaxTreeNode(tokens).children, width))
    return wrapped(plain(text), width)


def wrapped(content: Content, width: int) -> list[Content]:
    return content.wrap(max(width, _NARROWEST))


def _blocks(nodes: Sequence[SyntaxTreeNode], width: int, *, spaced: bool = True) -> Iterator[Content]:
    for number, node in enumerate(nodes):
        if number and spaced:
            yield _BLANK
        yield from _block(node, width)


def _block(node: SyntaxTreeNode, width: int) -> Iterator[Content]:
    match node.type:
        case "heading":
            yield from wrapped(_inline(node).stylize("bold $text-primary"), width)
        case "fence" | "code_block":
            yield from _code(node, width)
        case "blockquote":
            yield from (plain("▌ ", QUIET) + row for row in _blocks(node.children, width - 2))
        case "bullet_list" | "ordered_list":
            for item in node.children:
                bullet = f"{item.info}. " if item.info else "• "
                rows = list(_blocks(item.children, width - len(bullet), spaced=False)) or [_BLANK]
                yield plain(bullet) + rows[0]
                yield from (row.pad_left(len(bullet)) for row in rows[1:])
        case "table":
            yield from _table(node, width)
        case "hr":
            yield plain("─" * width, QUIET)
        case _:
            yield from wrapped(_inline(node), width)


def _code(node: SyntaxTreeNode, width: int) -> Iterator[Content]:
    if place := caption(node.info):
        yield from wrapped(plain(place, QUIET), width)
    language = next(iter(node.info.split()), "text")
    code = highlight(plain(node.content.rstrip("\n")).plain, language=language)
    for source_line in code.split(allow_blank=True):
        for row in source_line.fold(max(width - 1, _NARROWEST)):
            yield row.pad_left(1).truncate(width, pad=True).stylize_before("on $panel")


def _table(node: SyntaxTreeNode, width: int) -> Iterator[Content]:
    rows = [[_inline(cell) for cell in row.children] for part in node.children for row in part.children]
    sizes = [max(cell.cell_length for cell in column) for column in zip_longest(*rows, fillvalue=_BLANK)]
    for number, row in enumerate(rows):
        cells = (cell.truncate(size, pad=True) for cell, size in zip(row, sizes, strict=False))
        joined = plain(" │ ", QUIET).join(cells)
        yield from wrapped(joined if number else joined.stylize("bold"), width)


def _inline(node: SyntaxTreeNode) -> Content:
    if node.type in ("softbreak", "hardbreak"):
        return Content("\n")
    if node.type in ("text", "code_inline"):
        return plain(node.content, "$text-accent" if node.type == "code_inline" else "")
    content = _BLANK.join(map(_inline, node.children))
    if style := _STYLES.get(node.type):
        content = content.stylize(style)
    address = node.attrs.get("href") or node.attrs.get("src")
    return content + plain(f" ({address})", QUIET) if address and address != content.plain else content
