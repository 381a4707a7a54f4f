"""How Cursor stores chats. These modules read and build its records, and plan no changes."""
