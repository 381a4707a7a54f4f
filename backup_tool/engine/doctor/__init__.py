"""`doctor`: finding the chats that are hidden or in danger, with or without a snapshot, and fixing that."""
