"""Keeping chats and secrets out of the repository, and taking them out. See docs/guides/privacy.md."""
