"""All text from a chat or a path goes through here, so that it never acts as markup or control codes."""

from typing import TYPE_CHECKING

from textual.content import Content

from backup_tool.errors import ChatbakError
from backup_tool.system.plaintext import printable
from backup_tool.wording import one_line, when

if TYPE_CHECKING:
    from backup_tool.repo.manifest import Manifest

BAD, GOOD, WARNING, QUIET = "bold $text-error", "bold $text-success", "$text-warning", "$foreground 65%"
NEWLINE = Content("\n")


def plain(text: str, style: str = "") -> Content:
    content = Content(printable(text).expandtabs(4))
    return content.stylize(style) if style else content


def line(text: str, style: str = "") -> Content:
    return plain(one_line(text), style)


def columns(width: int, *cells: tuple[Content, int | None]) -> Content:
    """Cut or pad each cell to its width. The cell with None gets the rest, and one with 0 is hidden."""
    shown = [(content, size) for content, size in cells if size != 0]
    rest = max(1, width - sum(size + 1 for _, size in shown if size))
    return Content(" ").join(
        content.truncate(size or rest, ellipsis=True, pad=True) for content, size in shown
    )


def failure(error: ChatbakError) -> Content:
    return plain(error.message, BAD) + plain(f"\n{error.hint.strip()}".rstrip())


def moment(snapshot: "Manifest | None") -> str:
    return when(snapshot.created) if snapshot else "now"


def name_of(snapshot: "Manifest | None") -> str:
    """Return the name by which the API knows a snapshot, or the disk."""
    return snapshot.id if snapshot else "now"
