"""Read-only access to the files and chats on the disk and in a snapshot."""
