"""How Antigravity stores chats. It is closed source, so all of this is from other tools' descriptions."""
