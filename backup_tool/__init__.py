"""chatbak: snapshots of AI coding chats. `Chatbak` is the entry point."""

from typing import TYPE_CHECKING

from backup_tool.errors import ChatbakError
from backup_tool.progress import Progress

if TYPE_CHECKING:
    from backup_tool.api import Chatbak

__all__ = ["Chatbak", "ChatbakError", "Progress", "__version__"]
__version__ = "0.1.0.dev0"


def __getattr__(name: str) -> object:
    if name == "Chatbak":  # loaded on first use, so that `chatbak --help` starts quickly
        from backup_tool.api import Chatbak

        return Chatbak
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
