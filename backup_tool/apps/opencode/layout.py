"""The names of OpenCode's folders, and which of them a chat is in."""

from backup_tool.model.chat import Chat

STORAGE = "storage"

DATA_ROLE, DATABASE_ROLE = "data", "db"


def is_session(chat: Chat) -> bool:
    """Say whether a chat is in one of OpenCode's stores, for an app that has others too."""
    return "/" not in chat.store.path or is_in_files(chat)


def is_in_files(chat: Chat) -> bool:
    return chat.store.path.startswith(f"{STORAGE}/")
