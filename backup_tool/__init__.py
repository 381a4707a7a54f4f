"""chatbak: snapshots of AI coding chats. `Chatbak` is the entry point."""

from importlib import import_module
from typing import TYPE_CHECKING

from backup_tool.errors import ChatbakError
from backup_tool.progress import Progress

if TYPE_CHECKING:
    from backup_tool.api import Chatbak
    from backup_tool.library.entry import Entry, fold_subagents
    from backup_tool.library.export.export import render
    from backup_tool.library.search.search import Hit
    from backup_tool.library.transcript import Transcript, Trim
    from backup_tool.model.chat import Chat
    from backup_tool.model.message import Message, ToolCall

__all__ = [
    "Chat",
    "Chatbak",
    "ChatbakError",
    "Entry",
    "Hit",
    "Message",
    "Progress",
    "ToolCall",
    "Transcript",
    "Trim",
    "__version__",
    "fold_subagents",
    "render",
]
__version__ = "0.2.0"

# Loaded on first use, so that `chatbak --help` starts quickly.
_HOMES = {
    "api": ("Chatbak",),
    "model.chat": ("Chat",),
    "model.message": ("Message", "ToolCall"),
    "library.entry": ("Entry", "fold_subagents"),
    "library.export.export": ("render",),
    "library.search.search": ("Hit",),
    "library.transcript": ("Transcript", "Trim"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
