"""The repository: packs, manifests and the lock. It stores bytes, and knows nothing about chats."""
