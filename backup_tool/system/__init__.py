"""The operating system and SQLite. Knows nothing about repositories or chats."""
