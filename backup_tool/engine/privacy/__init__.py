"""Keeping chats and secrets out of the repository, and taking them out. See docs/privacy.md."""
