"""`doctor`: finds the chats that are hidden or in danger, with or without a snapshot, and fixes that."""
