"""The operating system and plain data formats. This package knows nothing about repositories or chats."""
