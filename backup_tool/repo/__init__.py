"""The repository: packs, manifests and the lock. Knows bytes, and nothing about chats."""
