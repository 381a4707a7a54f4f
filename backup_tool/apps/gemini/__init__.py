"""Gemini CLI, which keeps each project's chats in a folder below `~/.gemini/tmp`."""
