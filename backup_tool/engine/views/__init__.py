"""The live disk, a snapshot and the catalogue, as read-only trees of files and chats."""
